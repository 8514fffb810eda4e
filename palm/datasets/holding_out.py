"""Choosing the rows of a training file that serve as dev rows."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from palm.data.row import Row
from palm.datasets.dataset import File, Targets, open_rows
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.readers.reader import Reader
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


def hold_out(
    file: File | Split, reader: Reader, targets: Targets, share: float, columns: Sequence[str]
) -> frozenset[int]:
    """The rows to hold out, counted from 0. They follow from the rows alone, and from no seed.

    Equal texts stay together, each label gives its share, and none gives its last row.
    """
    groups: dict[float, list[int]] = defaultdict(list)
    cells: dict[str, list[frozenset[str]]] = {column: [] for column in columns}
    for index, row in enumerate(open_rows(file, reader, targets)[1]):
        groups[_draw(_texts(row, reader))].append(index)
        for column, seen in cells.items():
            seen.append(frozenset(_names(unpacked(row.value(column)))))
    for column in set(columns) - {target.label for target in targets.values()}:
        if not any(cells[column]):
            raise PalmError(f"{file} has nothing in {column!r}. Take it out of `stratify`.")
    labels = {column: _taken_apart(seen) for column, seen in cells.items()}
    strata = {
        draw: {(c, name) for c, of in labels.items() for row in rows for name in of[row]}
        for draw, rows in groups.items()
    }
    left = Counter(chain.from_iterable(strata.values()))
    total = sum(map(len, groups.values()))
    quota = min(max(round(share * total), 1), total - 1)
    held: list[int] = []
    for draw in _in_turn(strata, left):
        if len(held) + len(groups[draw]) <= quota and all(left[one] > 1 for one in strata[draw]):
            held += groups[draw]
            left.subtract(strata[draw])
    if not held:
        raise PalmError(
            f"{file} has too few different rows for each label to hold any out. "
            "Add rows, or remove `dev`."
        )
    return frozenset(held)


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


def _texts(row: Row, reader: Reader) -> list[list[str]]:
    """Without case or spacing."""
    values = (row.value(column) for column in (reader.text or "text", reader.text_pair) if column)
    texts = (" ".join(map(str, v)) if isinstance(v, list) else str(v) for v in values)
    return [text.casefold().split() for text in texts]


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
