"""A first job for some data files."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from palm.data.row import Row, fold
from palm.errors import PalmError
from palm.job.init.columns import guess_task
from palm.job.init.label_names import names_beside
from palm.job.init.sampling import sample
from palm.job.init.splits import TaskFiles, find_tasks

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The small one was trained for sentence vectors, and is slow to learn tags.
MULTILINGUAL_WORDS = "google-bert/bert-base-multilingual-cased"

_DEV_SHARE = 0.2
_FEWEST_TO_SPARE = 50
_GENERIC = ("label", "labels", "tags", "answers", "score", "text_b_neg", "accept", "cats")


def draft_job(
    data: Sequence[Path], folder: Path | None, reader: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The job, and what the user should know of the guesses in it.

    Its paths are relative to `folder`, where it will be saved, or else absolute. `reader` holds
    keys that say how to read every file.
    """
    tasks: dict[str, Any] = {}
    notes: list[str] = []
    letters, head_names = "", set[str]()
    for files in find_tasks(data, notes):
        name = _unique(files.name, set(tasks))
        task, rows = _draft_task(name, files, reader or {}, notes)
        heads = {}
        for column, head in task["heads"].items():
            head_name = _unique(_head_name(column, name, len(task["heads"])), head_names)
            head_names.add(head_name)
            heads[head_name] = head
        splits: dict[str, Any] = {s: _paths(paths, folder) for s, paths in files.splits.items()}
        if "dev" not in splits:
            if len({str(row.get(task["reader"]["text"])) for row in rows}) >= _FEWEST_TO_SPARE:
                splits["dev"] = _DEV_SHARE
                notes.append(f"Task {name!r} has no dev file, so {_DEV_SHARE:.0%} is held out.")
            else:
                notes.append(f"Task {name!r} has no dev file and no rows to spare, so no score.")
        in_order = {split: splits[split] for split in ("train", "dev", "test") if split in splits}
        tasks[name] = {**in_order, **task, "heads": heads}
        letters += "".join(str(row.get(task["reader"]["text"])) for row in rows[:200])
    foreign = sum(not c.isascii() for c in letters if c.isalpha()) > 0.01 * len(letters)
    types = {head["type"] for task in tasks.values() for head in task["heads"].values()}
    of_words = types & {"tag", "extract", "parse", "span", "mlm"}
    multilingual = MULTILINGUAL_WORDS if of_words else MULTILINGUAL
    return {
        "backbone": {"pretrained": multilingual if foreign else ENGLISH},
        "output": f"runs/{next(iter(tasks))}",
        "tasks": tasks,
    }, notes


def _draft_task(
    name: str, files: TaskFiles, given: Mapping[str, Any], notes: list[str]
) -> tuple[dict[str, Any], list[Row]]:
    file = files.splits["train"][0]
    others = [paths[0] for split, paths in files.splits.items() if split != "train"]
    texts = {key: given[key] for key in ("text", "text_pair") if key in given}
    rows, keys, annotations = sample(file, others, {k: given[k] for k in given if k not in texts})
    reader, heads, unused = guess_task(rows, annotations, texts)
    notes += rows[0].source.warnings()
    if "columns" in keys.keys() - given.keys():
        notes.append(f"{file} has no header, so its columns are named in `reader.columns`.")
    if unused := [column for column in unused if column and column not in keys.get("marks", ())]:
        notes.append(f"Task {name!r} leaves out the columns {', '.join(map(repr, unused))}.")
    if keys.get("marks", [""])[0] == "0":
        notes.append(f"Task {name!r} has labels without names. Put those in `reader.marks`.")
    for column, head in heads.items():
        if head["type"] == "mlm":
            _refuse_labels_apart(file)
            notes.append(
                f"{file} has no labels, so task {name!r} only learns its language (mlm). If each "
                "line starts with one, add --reader shape=label-first. If the name of the file or "
                "its folder is the label, gather the texts in a table with a `label` column."
            )
        elif head["type"] == "embed":
            notes.append(
                f"{file} has pairs and no labels, so task {name!r} learns vectors that bring each "
                "pair together (embed). If they do not belong together, add a label."
            )
        elif head["type"] == "regress" and "text_pair" in reader:
            notes.append(
                f"Task {name!r} reads both texts of a pair at once. For a vector of each text, to "
                "search or cluster by, give its head `type: embed`."
            )
        elif head["type"] in ("classify", "multilabel", "tag"):
            values = [row.get(column) for row in rows]
            _name_numbers(head, values, file, notes)
            if head["type"] == "multilabel" and "marks" not in keys and _one_or_none(values):
                notes.append(
                    f"No row has two labels in {column!r}. If those with none are not yet "
                    "annotated, change the head's type to classify, which skips them."
                )
    return {"reader": reader | keys, "heads": heads}, rows


def _head_name(column: str, task: str, heads: int) -> str:
    """A lone head takes its task's name, unless its column says what it answers."""
    return task if heads == 1 and fold(column) in _GENERIC else column


def _one_or_none(values: list[Any]) -> bool:
    return [] in values and all(len(value) < 2 for value in values if isinstance(value, list))


def _refuse_labels_apart(file: Path) -> None:
    stem = re.sub(r"[_.-]?(texts?|sentences)$", "", file.stem)
    for name in (f"{stem}{mark}label{s}.txt" for mark in "_.-" for s in ("s", "")):
        if (labels := file.with_name(name)).is_file():
            raise PalmError(
                f"The labels of {file} seem to be in {labels.name}. Join each such pair, as with "
                f"`paste {file.name} {labels.name} > {stem}.tsv`, and name the joined files."
            )


def _name_numbers(head: dict[str, Any], values: list[Any], file: Path, notes: list[str]) -> None:
    lists = (value if isinstance(value, list) else [value] for value in values)
    labels = {str(item) for items in lists for item in items if item not in (None, "")}
    if labels == {"-1", "0", "1"}:
        notes.append(f"{file}: -1 is a class. If it means no label, add --reader shape=huggingface")
    if not all(re.fullmatch(r"[0-9]{1,6}", label) for label in labels) or not labels:
        return
    names = names_beside(file, head["label"])
    # A list of the wrong length is another column's, or counts from 1.
    if len(names) == max(map(int, labels)) + 1 and not set(names) & labels:
        head["rename"] = {str(number): name for number, name in enumerate(names)}
    elif head["type"] == "tag":
        notes.append(
            f"The tags in {head['label']!r} are numbers, so no entities can be found or scored. "
            "Give the head their names, as in `rename: {0: O, 1: B-PER, 2: I-PER}`."
        )


def _unique(name: str, taken: set[str]) -> str:
    base = re.sub(r"\W+", "_", name).strip("_") or "head"
    names = (base if number == 1 else f"{base}_{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _paths(files: list[Path], folder: Path | None) -> str | list[str]:
    paths = [Path(os.path.relpath(file, folder) if folder else file).as_posix() for file in files]
    return paths if len(paths) > 1 else paths[0]
