"""The names of numbered labels, from a list that lies beside the data."""

import json
from contextlib import suppress
from pathlib import Path

from palm.readers.formats.huggingface import class_names

_LISTS = ("labels.txt", "label.txt", "classes.txt", "tags.txt", "label_list.txt")
_MAPS = ("label_map.json", "label2id.json", "label.json", "labels.json")


def names_beside(file: Path, column: str | None) -> list[str]:
    """In the order of their numbers, from 0; empty if none are found."""
    for name in ("dataset_info.json", *_MAPS, *_LISTS):
        with suppress(OSError, ValueError, TypeError):
            text = (file.parent / name).read_text("utf-8-sig")
            if names := _parse(name, text, column):
                return names
    return []


def _parse(name: str, text: str, column: str | None) -> list[str]:
    if name in _LISTS:
        return [line.strip() for line in text.splitlines() if line.strip()]
    if name not in _MAPS:
        return class_names(text).get(column or "", [])
    ids = json.loads(text)
    if isinstance(ids, list):
        return list(map(str, ids))
    names = sorted(ids, key=ids.__getitem__)
    return names if [ids[name] for name in names] == list(range(len(names))) else []
