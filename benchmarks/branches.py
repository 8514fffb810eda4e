"""Processor time of a bundle for one task and for all, with private layers and without."""

import json
import random
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import palm

_MINILM = {"hidden_size": 384, "layers": 6, "attention_heads": 12}
_TASKS = ["a", "b", "c"]
_WORDS = [f"w{number}" for number in range(100)]
_EXPORTS = {"Paddle": ("paddle", False), "ONNX": ("onnx", False), "ONNX int8": ("onnx", True)}
_ROUNDS = 15


def untrained(folder: Path, texts: list[str], private_layers: int) -> Path:
    vocabulary, rows = folder / "vocab.txt", folder / "rows.jsonl"
    vocabulary.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]))
    lines = [json.dumps({"text": text, "label": at % 2}) for at, text in enumerate(texts)]
    rows.write_text("\n".join(lines))
    task = {"train": str(rows), "private_layers": private_layers}
    run = folder / f"private-{private_layers}"
    job = {
        "backbone": {"tokenizer": str(vocabulary), **_MINILM},
        "tasks": {name: task | {"heads": {name: {"type": "classify"}}} for name in _TASKS},
        "trainer": {"steps": 0, "calibrate": False},
        "output": str(run),
    }
    palm.train(job)
    return run


def measure(folder: Path) -> None:
    draw = random.Random(0)
    texts = [" ".join(draw.choices(_WORDS, k=23)) for _ in range(32)]
    runs = [untrained(folder, texts, count) for count in (0, 2)]
    print("| Bundle | No private layers | One task | All three |\n| --- | ---: | ---: | ---: |")
    for name, (format, int8) in _EXPORTS.items():
        for run in runs:
            palm.export_model(run, run / name, format=format, int8=int8, dev={})
        plain, branched = (palm.load(run / name) for run in runs)
        cases = [(plain, _TASKS), (branched, _TASKS[:1]), (branched, _TASKS)]
        seconds = defaultdict(list)
        for _ in range(_ROUNDS):
            for index, (predictor, tasks) in enumerate(cases):
                start = time.process_time()
                predictor.predict(texts, tasks)
                seconds[index].append(time.process_time() - start)
        medians = [f"{1000 * statistics.median(times):.0f}" for times in seconds.values()]
        print(f"| {name} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
