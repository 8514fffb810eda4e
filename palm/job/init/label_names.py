"""The names of labels, from a list that the user gives or that lies beside the data."""

import json
import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

from palm.data.row import Source
from palm.errors import PalmError, suggest
from palm.job.init.heads import Head
from palm.job.init.profile import Profile, is_one_to_one
from palm.readers.formats import read_rows
from palm.readers.formats.huggingface import class_names
from palm.targets.spelling import as_words, is_missing_mark, loosely, shown, spell_label

_LISTS = ("labels.txt", "label.txt", "classes.txt", "tags.txt", "label_list.txt")
_MAPS = ("label_map.json", "label2id.json", "label.json", "labels.json")


class LabelList:
    """The file of `--labels`: a name on each line, or `name: description`."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.descriptions: dict[str, str] = {}
        """By name; empty for a name that has none."""
        for row in read_rows(Source(str(file)), format="text"):
            written, *description = re.split(r":(?:\s+|$)|\t", row["text"].strip(), maxsplit=1)
            if not (name := spell_label(written)) or name in self.descriptions:
                raise row.error(f"{shown(written)} is no new name. Give each label one line.")
            self.descriptions[name] = "".join(description).strip()
        if len(self.descriptions) < 2:
            raise PalmError(f"{file} names one label. Give two or more, each on its own line.")
        self._by_loose_name = {_loose(name): name for name in self.descriptions}

    def for_job(self) -> list[str] | dict[str, str]:
        if not any(self.descriptions.values()):
            return list(self.descriptions)
        return {name: text or as_words(name) for name, text in self.descriptions.items()}

    def share_in(self, column: Profile, head: Head | None) -> float:
        """How much of a column's labels are on the list."""
        labels = labels_in(column, head)
        return sum(bool(self._listed(label)) for label in labels) / max(len(labels), 1)

    def apply(self, head: Head, column: Profile) -> None:
        """List the labels on a column's head, and rename those that its rows spell otherwise."""
        labels, names = set(labels_in(column, head)), list(self.descriptions)
        rename = head.keys.pop("rename", {})
        rename = {mark: None for mark in rename if mark not in self.descriptions}
        # Numbers are places on the list only if they reach both of its ends.
        places = {str(number): name for number, name in enumerate(names)}
        are_places = {"0", str(len(names) - 1)} <= labels <= places.keys()
        for label in sorted(labels - rename.keys() - self.descriptions.keys()):
            rename[label] = self._listed(label) or (places[label] if are_places else None)
            if rename[label] is None and not is_missing_mark(label):
                raise PalmError(
                    f"{shown(label)} in {column.name!r} is not in {self.file}. "
                    f"{suggest(label, names, noun='labels')} Fix its rows, or add it to the list."
                )
        head.keys["labels"] = self.for_job() if head.type == "classify" else names
        head.keys |= {"rename": rename} if rename else {}
        head.why = f"the {len(names):,} labels of {self.file.name!r}"

    def _listed(self, label: str) -> str | None:
        return label if label in self.descriptions else self._by_loose_name.get(_loose(label))


def labels_in(column: Profile, head: Head | None) -> Counter[str]:
    """As the head would read them from the column."""
    cells = column.items or [c for c in column.cells if isinstance(c, bool)]
    counts = Counter(map(spell_label, cells)) if cells else column.counts
    is_joined = head and head.type == "multilabel" and not column.items
    labels = Counter[str]()
    for cell, count in counts.items():
        parts = str(cell).split(head.keys.get("separator", ",")) if head and is_joined else [cell]
        labels.update(dict.fromkeys(filter(None, map(spell_label, parts)), count))
    return labels


def merge_spellings(column: Profile, head: Head) -> None:
    """Rename `billing` to the commoner `Billing`. Short codes, such as `a` and `A`, stay apart."""
    rename, usual, merged = head.keys.get("rename", {}), dict[str, str](), {}
    for label, _ in labels_in(column, head).most_common():
        name = usual.setdefault(loosely(label), label)
        if name != label and len(label) > 2 and label not in rename:
            merged[label] = name
    if merged:
        head.keys["rename"] = rename | merged
        head.why += f", less {len(merged):,} that `rename` joins to another spelling"
        label, name = next(iter(merged.items()))
        head.caution = head.caution or (
            f"Labels that differ only in case or spacing are taken as one, such as {shown(label)} "
            f"and {shown(name)}. To keep them apart, take them out of the head's `rename`."
        )


def _loose(label: str) -> str:
    return loosely(as_words(label))


def names_of_options(column: Profile) -> dict[str, str]:
    """By id, as Prodigy lists them in a row; empty unless ids and names go one to one."""
    options = [row["options"] for row in column.rows if isinstance(row.get("options"), list)]
    pairs = {
        (str(option.get("id")), option["text"])
        for option in chain.from_iterable(options)
        if isinstance(option, dict) and isinstance(option.get("text"), str)
    }
    return dict(sorted(pairs)) if is_one_to_one(pairs) and column.name == "accept" else {}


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
