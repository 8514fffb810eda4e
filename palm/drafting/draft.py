"""A first job for some data files."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from palm.data.row import Row, Source, fold
from palm.drafting.columns import guess_task
from palm.errors import PalmError
from palm.readers.formats import read_rows

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The small one was trained for sentence vectors, and is slow to learn tags.
MULTILINGUAL_WORDS = "google-bert/bert-base-multilingual-cased"

_SAMPLE_ROWS = 2000
_SPLIT = re.compile(
    r"train(ing)?|(?<![a-z])(dev(el(opment)?)?|val(id(ation)?)?|test(ing)?)(?![a-z])"
)
_DATA = re.compile(r".*\.(tsv|csv|jsonl?|parquet|conllu?|txt)(\.gz)?")
_NOT_DATA = re.compile(r"(readme|licen[cs]e|labels?|label_map|vocab)\..*")


def draft_job(data: Sequence[Path], folder: Path | None) -> tuple[dict[str, Any], list[str]]:
    """The job, and what the user should know of the guesses in it.

    Its paths are relative to `folder`, where it will be saved, or else absolute.
    """
    tasks: dict[str, Any] = {}
    notes, letters, head_names = [], "", set[str]()
    for files in _group(data):
        if "train" not in files:
            split = next(split for split in ("dev", "test") if split in files)
            files = {"train": files.pop(split), **files}
            notes.append(f"No file is named as training data, so {files['train']} is used for it.")
        rows = _sample(files["train"])
        reader, guessed, unused = guess_task(rows)
        name = _unique(_task_name(files["train"]), set(tasks))
        heads = {}
        for column, head in guessed.items():
            generic = fold(column) in ("label", "labels", "tags", "answers", "score", "text_b_neg")
            head_names.add(head_name := _unique(name if generic else column, head_names))
            heads[head_name] = head
        paths = {
            split: _path(files[split], folder)
            for split in ("train", "dev", "test")
            if split in files
        }
        tasks[name] = {**paths, "reader": reader, "heads": heads}
        letters += "".join(str(row.get(reader["text"])) for row in rows[:200])
        if unused:
            notes.append(f"Task {name!r} leaves out the columns {', '.join(map(repr, unused))}.")
        if "dev" not in files:
            notes.append(f"Task {name!r} has no dev file to score it or to choose the best model.")
    foreign = sum(not c.isascii() for c in letters if c.isalpha()) > 0.01 * len(letters)
    types = {head["type"] for task in tasks.values() for head in task["heads"].values()}
    multilingual = MULTILINGUAL_WORDS if types & {"tag", "span", "mlm"} else MULTILINGUAL
    return {
        "backbone": {"pretrained": multilingual if foreign else ENGLISH},
        "output": f"runs/{next(iter(tasks))}",
        "tasks": tasks,
        "trainer": {"epochs": 3, "batch_size": 32},
    }, notes


def _group(data: Sequence[Path]) -> list[dict[str, Path]]:
    """Files by split, for each task. One task's files lie together and name different splits."""
    by_name: dict[tuple[Path, str], dict[str, Path]] = {}
    for file in _files(data):
        found = list(_SPLIT.finditer(file.name.lower()))
        split = {"tr": "train", "te": "test"}.get(found[-1][0][:2], "dev") if found else "train"
        key = file.parent, _stem(file)
        by_name.setdefault(key if split not in by_name.get(key, {}) else (file, ""), {})[split] = (
            file
        )
    groups: list[dict[str, Path]] = []
    for files in sorted(by_name.values(), key=lambda files: "train" not in files):
        folder = next(iter(files.values())).parent
        beside = [g for g in groups if next(iter(g.values())).parent == folder]
        if len(beside) == 1 and not beside[0].keys() & files.keys():
            beside[0].update(files)
        else:
            groups.append(files)
    return groups


def _files(data: Sequence[Path]) -> Iterator[Path]:
    for path in dict.fromkeys(path.absolute() for path in data):
        if not path.is_dir():
            yield path
            continue
        names = sorted(entry.name for entry in path.iterdir())
        found = [
            n for n in names if _DATA.fullmatch(n.lower()) and not _NOT_DATA.fullmatch(n.lower())
        ]
        if not found:
            raise PalmError(f"{path} holds no data files. Name the files themselves.")
        yield from (path / name for name in found)


def _sample(file: Path) -> list[Row]:
    rows = list(islice(read_rows(Source(str(file))), _SAMPLE_ROWS))
    if not rows:
        raise PalmError(f"{file} has no rows.")
    return rows


def _stem(file: Path) -> str:
    name = file.name.lower().removesuffix(".gz")
    return re.sub(r"[\W_]+", "_", _SPLIT.sub("", Path(name).stem)).strip("_")


def _task_name(file: Path) -> str:
    return _stem(file) or file.parent.name or "task"


def _unique(name: str, taken: set[str]) -> str:
    base = re.sub(r"\W+", "_", name).strip("_") or "head"
    names = (base if number == 1 else f"{base}_{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _path(file: Path, folder: Path | None) -> str:
    return Path(os.path.relpath(file, folder) if folder else file).as_posix()
