"""What a pretrained model's settings say, whichever library wrote them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from palm.errors import PalmError
from palm.hub.locating import locate
from palm.hub.model_files import CONFIGS, MANIFEST, read_json


def read_config(folder: Path) -> dict[str, Any]:
    """The model's settings, from whichever file its format keeps them in, with `model_type` set."""
    path = config_path(folder)
    if path.name == MANIFEST:  # Only `Manifest` reads it.
        return {"model_type": "palm"}
    config = read_json(path)
    # PaddleNLP once nested the encoder's settings in those of the task model around it.
    inner = config.get("init_args")
    if isinstance(inner, list) and inner and isinstance(inner[0], dict):
        config = {**config, **inner[0], "init_class": config.get("init_class")}
    if not config.get("architectures") and config.get("init_class"):
        config["architectures"] = [config["init_class"]]
    if not config.get("model_type"):
        # Settings older than this key name a class, or are BERT's own.
        named = re.match(r"\W*(\w+?)(For[A-Z]|Model)", str(config.get("architectures")))
        config["model_type"] = named[1].lower().replace("xlmr", "xlm-r") if named else "bert"
    return config


def config_path(folder: Path) -> Path:
    for name in CONFIGS:
        if (folder / name).is_file():
            return folder / name
    holders = sorted(str(path.parent) for name in CONFIGS for path in folder.glob(f"*/{name}"))
    raise PalmError(
        f"{folder} is not a model's folder: it has none of {', '.join(CONFIGS)}."
        + (f" Did you mean {holders[0]}?" if holders else "")
    )


def read_labels(source: str | Path) -> list[str]:
    """The labels of a fine-tuned model's head, in the order of its outputs."""
    folder = locate(source, weights=False)
    config = read_config(folder)
    names = config.get("id2label")
    if not names and re.search("(Sequence|Token)Classification", str(config.get("architectures"))):
        # Labels that were never named are left out of the file.
        count = config.get("num_labels") or config.get("num_classes") or 2
        if isinstance(count, int) and 0 < count <= 1_000_000:
            return [f"LABEL_{index}" for index in range(count)]
    if not names:
        raise PalmError(
            f"{source} names no labels (id2label in {config_path(folder).name}). "
            "`init_from` needs a model that was fine-tuned with transformers or PaddleNLP."
        )
    if not isinstance(names, dict) or set(names) != {str(index) for index in range(len(names))}:
        raise PalmError(f"{config_path(folder)}: id2label must map 0, 1, 2, ... to labels.")
    return [str(names[str(index)]) for index in range(len(names))]


def max_length(source: str | Path) -> int | None:
    """The most tokens that another library's model takes at once, if it has a limit."""
    config = read_config(locate(source, weights=False))
    positions = config.get("max_position_embeddings")
    return positions - position_offset(config) if isinstance(positions, int) else None


def position_offset(config: Mapping[str, Any]) -> int:
    """The position of the first token: RoBERTa and MPNet count on from the padding id."""
    if config["model_type"] == "mpnet":
        return 2
    if config["model_type"] not in ("roberta", "xlm-roberta"):
        return 0
    padding = config.get("pad_token_id")
    # PaddleNLP also files Chinese models under RoBERTa, which have BERT's tokens and positions.
    if not padding and ("init_class" in config or "cls_token_id" in config):
        return 0
    return (padding if isinstance(padding, int) else 1) + 1
