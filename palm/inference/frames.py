"""Answers as the rows of a pandas frame, which can be compared with the user's own columns."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from palm.data.row import Row
from palm.datasets.codec import Codec
from palm.inference.records import Record, flat
from palm.readers.reader import Reader
from palm.targets.spelling import spell_label
from palm.targets.target import Prediction


def frame_records(
    answered: Iterable[tuple[Row, Mapping[str, Prediction]]], codecs: Collection[Codec]
) -> list[Record]:
    """A head's cells are None where a text that it reads is missing."""
    readers = {head: codec.reader for codec in codecs for head in codec.targets}
    values = {
        head: _label_values(getattr(target, "labels", None) or ())
        for codec in codecs
        for head, target in codec.targets.items()
    }
    records = []
    for row, answer in answered:
        record: Record = {}
        for head, fields in answer.items():
            cells = flat({head: _with_values(fields, values[head])})
            record |= dict.fromkeys(cells) if _lacks_text(row, readers[head]) else cells
        records.append(record)
    return records


def _label_values(labels: Sequence[str]) -> dict[str, Any]:
    """The number or truth value that each label spells, if all of them spell one."""
    try:
        values = {label: json.loads(label) for label in labels}
    except (TypeError, ValueError):
        return {}
    kinds = {type(value) for value in values.values()}
    is_exact = all(spell_label(value) == label for label, value in values.items())
    return values if is_exact and (kinds <= {int, float} or kinds == {bool}) else {}


def _with_values(fields: Prediction, values: Mapping[str, Any]) -> Prediction:
    typed = dict(fields)
    for key in fields.keys() & {"label", "labels", "tags"} if values else ():
        given = fields[key]
        typed[key] = values.get(given) if key == "label" else [*map(values.get, given)]
    return typed


def _lacks_text(row: Row, reader: Reader) -> bool:
    named = {"text": reader.text or "text", "text_pair": reader.joined_pair}
    columns = (row.column(name) or row.column(key) for key, name in named.items() if name)
    cells = (row[column] for column in columns if column)
    return any(cell is None or (isinstance(cell, float) and math.isnan(cell)) for cell in cells)
