"""Choosing the rows of a training file that serve as dev rows or folds, and finding leaks."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from palm.data.row import Row
from palm.datasets.dataset import File, Targets, open_rows
from palm.datasets.duplicates import row_key, row_texts
from palm.datasets.scoring import Annotated
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets import Classes, LabelSets, Target
from palm.targets.protocols import PairsLabels, offers
from palm.targets.spelling import is_missing, spell_label, unpacked

Stratum = tuple[str, str]
"""A column and a label in it."""

_SEPARATORS = re.compile(r"[\s,;|]+")


def label_columns(targets: Targets) -> list[str]:
    """The columns by which a split is stratified, unless the task names others."""
    return sorted(
        {label for t in targets.values() if (label := t.label) and offers(t, PairsLabels)}
    )


@dataclass
class _Group:
    """Rows that stay on one side."""

    draw: float
    """Its place in a random order."""
    rows: list[int] = field(default_factory=list)
    size: int = 0
    """How many of the rows count towards the share."""


def hold_out(
    file: File | Split,
    reader: Reader,
    targets: Targets,
    share: float,
    columns: Sequence[str],
    split_by: str | None = None,
    *,
    exact: bool = False,
) -> frozenset[int]:
    """The rows to hold out, counted from 0. They follow from the rows alone, and from no seed.

    Rows with one value of `split_by` stay together, or else near-duplicates do. The share is of
    the labelled rows. Each label in `columns` gives its share, and none gives its last row.

    With `exact`, only equal texts stay together, and no head is asked how its labels are written.
    """
    groups, strata = _group_rows(file, reader, targets, columns, split_by, exact=exact)
    left = Counter(chain.from_iterable(strata.values()))
    total = sum(group.size for group in groups.values())
    quota = min(max(round(share * total), 1), total - 1)
    held: list[int] = []
    for draw in _in_turn(strata, left):
        if groups[draw].size <= quota and all(left[one] > 1 for one in strata[draw]):
            held += groups[draw].rows
            quota -= groups[draw].size
            left.subtract(strata[draw])
    if not held and split_by:
        raise PalmError(
            f"In {file}, each value of {split_by!r} has more rows than `dev` asks for, or has a "
            "label that no other has. Raise `dev`, or remove `split_by`."
        )
    if not held:
        raise PalmError(
            f"{file} has too few different rows for each label to hold any out. "
            "Add rows, or remove `dev`."
        )
    return frozenset(held)


def deal_folds(
    file: File | Split,
    reader: Reader,
    targets: Targets,
    texts: Sequence[set[bytes]],
    columns: Sequence[str],
    split_by: str | None = None,
) -> list[int | None]:
    """Each row's fold, or None if neither it nor its group has a label. Groups are `hold_out`'s.

    `texts` has the `row_key`s of each fold, and gains those of this file. A text that another
    task's file has put into a fold goes there again.
    """
    groups, strata = _group_rows(file, reader, targets, columns, split_by)
    if len(groups) < len(texts):
        what = f"values of {split_by!r}" if split_by else "different labelled rows"
        raise PalmError(
            f"{file} has {len(groups):,} {what}, too few for {len(texts):,} folds. Ask for fewer."
        )
    keys = [row_key(row, reader) for row in open_rows(file, reader, targets)[1]]
    earlier = {key: fold for fold, own in enumerate(texts) for key in own}
    counts = Counter(chain.from_iterable(strata.values()))
    rarest = {
        draw: min(((counts[one], one) for one in own), default=(0, ("", "")))
        for draw, own in strata.items()
    }
    folds: list[int | None] = [None] * len(keys)
    sizes, labels = [0] * len(texts), [Counter[Stratum]() for _ in texts]
    # The largest first, each to the fold with the least of its rarest label, and then of all rows.
    for draw in sorted(groups, key=lambda draw: (-groups[draw].size, rarest[draw], draw)):
        group, (_, label) = groups[draw], rarest[draw]
        placed = {earlier[keys[row]] for row in group.rows if keys[row] in earlier}
        fold = min(sorted(placed) or range(len(texts)), key=lambda f: (labels[f][label], sizes[f]))
        sizes[fold] += group.size
        labels[fold].update(dict.fromkeys(strata[draw], group.size))
        for row in group.rows:
            folds[row] = fold
            texts[fold].add(keys[row])
    return folds


def _group_rows(
    file: File | Split,
    reader: Reader,
    targets: Targets,
    columns: Sequence[str],
    split_by: str | None,
    *,
    exact: bool = False,
) -> tuple[dict[float, _Group], dict[float, set[Stratum]]]:
    """The groups that have labels, and the labels of each, both by the group's `draw`."""
    owners = {} if exact else {target.label: target for target in targets.values()}
    by_key: dict[Hashable, _Group] = {}
    cells: dict[str, list[frozenset[str]]] = {column: [] for column in columns}
    for index, row in enumerate(open_rows(file, reader, targets)[1]):
        value = spell_label(row.value(split_by)) if split_by else None
        draw = _draw(value or [text.casefold().split() for text in row_texts(row, reader)])
        group = by_key.setdefault(value or (draw if exact else row_key(row, reader)), _Group(draw))
        group.draw = min(group.draw, draw)
        group.rows.append(index)
        group.size += exact or has_labels(row, targets)
        for column, seen in cells.items():
            seen.append(frozenset(_names(_cell(row, column, owners.get(column)))))
    if split_by and not any(isinstance(key, str) for key in by_key):
        raise PalmError(f"{file} has nothing in {split_by!r}. Name another column as `split_by`.")
    for column in set(columns) - {target.label for target in targets.values()}:
        if not any(cells[column]):
            raise PalmError(f"{file} has nothing in {column!r}. Take it out of `stratify`.")
    labels = {
        column: seen if isinstance(owners.get(column), Classes | LabelSets) else _taken_apart(seen)
        for column, seen in cells.items()
    }
    # With no labels at all, a teacher gives them, or reading the rows will say what is wrong.
    if not any(group.size for group in by_key.values()):
        for group in by_key.values():
            group.size = len(group.rows)
    groups = {group.draw: group for group in by_key.values() if group.size}
    strata = {
        draw: {(c, name) for c, of in labels.items() for row in group.rows for name in of[row]}
        for draw, group in groups.items()
    }
    return groups, strata


def has_labels(row: Row, targets: Targets) -> bool:
    """Whether the row teaches any head. One that names no column makes labels of the text."""
    return any(
        target.label is None or not is_missing(_cell(row, target.label, target))
        for target in targets.values()
    )


class Leak(NamedTuple):
    """A dev or test row, and the first training row of which it is a near-duplicate."""

    row: Row
    trained: Row


def labelled_by_key(
    wanted: Collection[bytes], rows: Iterable[Row], reader: Reader, targets: Targets
) -> dict[bytes, Row]:
    """The first labelled row for each `row_key` that is wanted. No other row is kept."""
    found: dict[bytes, Row] = {}
    for row in rows if wanted else ():
        if (key := row_key(row, reader)) in wanted and has_labels(row, targets):
            found.setdefault(key, row)
    return found


def without_leaks(annotated: Annotated, leaks: Sequence[Leak]) -> Annotated | None:
    """The other rows; None if that would leave some head with none to be scored on."""
    leaked = {id(leak.row) for leak in leaks}
    kept = [at for at, example in enumerate(annotated.examples) if id(example.row) not in leaked]
    golds = {head: [of_head[at] for at in kept] for head, of_head in annotated.golds.items()}
    rest = Annotated([annotated.examples[at] for at in kept], golds)
    return rest if kept and rest.unlabelled_heads() == annotated.unlabelled_heads() else None


def _in_turn(strata: Mapping[float, set[Stratum]], counts: Counter[Stratum]) -> list[float]:
    """The groups in an order of which any beginning has its share of each one's rarest label."""
    by_rarest = defaultdict(list)
    for draw in sorted(strata):
        by_rarest[min(strata[draw], key=lambda one: (counts[one], one), default=None)].append(draw)
    turns = {
        draw: (rank + _draw(rarest)) / len(draws)
        for rarest, draws in by_rarest.items()
        for rank, draw in enumerate(draws)
    }
    return sorted(turns, key=turns.__getitem__)


def _draw(key: Any) -> float:
    """A number from 0 to 1 that looks random, and is the same on every machine."""
    return int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:8], "big") / 2**64


def _cell(row: Row, column: str, target: Target | None) -> Any:
    """As the head that reads the column takes it, with a set of labels as a list."""
    empty_cells = getattr(target, "empty_cells", None)
    cell = empty_cells.read(row) if empty_cells else unpacked(row.value(column))
    if isinstance(target, LabelSets) and isinstance(cell, str):
        return cell.split(target.separator)
    return cell


def _names(value: Any) -> Iterator[str]:
    """A label, the labels or tags of a list, or the types of its spans."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, Mapping):
            item = [item.get(key) for key in ("entity", "tag", "type", "label") if key in item]
        if isinstance(item, list | tuple):
            item = item[-1] if item else None
        if not is_missing(item) and (name := spell_label(item)):
            yield name


def _taken_apart(cells: list[frozenset[str]]) -> Sequence[Iterable[str]]:
    """Cells such as `joy,pride` as their parts, if the column is many mixtures of a few."""
    parts = {name: _SEPARATORS.split(name) for name in set(chain.from_iterable(cells))}
    if 2 * len(set(chain.from_iterable(parts.values()))) > len(parts):
        return cells
    return [[part for name in cell for part in parts[name]] for cell in cells]
