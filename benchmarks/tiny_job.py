"""A job that runs in milliseconds a step and has every kind of state that palm keeps."""

import re
from pathlib import Path
from typing import Any

import yaml

from palm.job.init.example import write_example


def tiny_job(folder: Path, **trainer: Any) -> dict[str, Any]:
    """The example's two tasks and a masked language model, on a small random encoder."""
    job = yaml.safe_load(write_example(folder).read_text(encoding="utf-8"))
    text = " ".join(path.read_text(encoding="utf-8") for path in folder.glob("*.train.*"))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(re.findall("[a-z]+", text)))]
    (folder / "vocab.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
    for task in job["tasks"].values():
        task |= {split: str(folder / task[split]) for split in ("train", "dev", "test")}
    job["tasks"]["words"] = {
        "train": job["tasks"]["feedback"]["train"],
        "reader": {"text": "text"},
        "auxiliary": True,
        "heads": {"mlm": {"type": "mlm"}},
    }
    sizes = {"hidden_size": 64, "layers": 2, "attention_heads": 2, "dropout": 0.1}
    return job | {
        "backbone": {"tokenizer": str(folder / "vocab.txt"), **sizes},
        "output": str(folder / "run"),
        "trainer": {"batch_size": 8, "learning_rate": 2e-3, "average": {"type": "ema"}, **trainer},
    }
