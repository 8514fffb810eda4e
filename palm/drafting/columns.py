"""Guessing from a sample of rows which columns are text, and which head suits each other one."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from palm.data.row import Row, fold
from palm.readers.cells import PAIR_COLUMNS, SECOND_COLUMNS, WORD_COLUMNS

_NEGATIVES = ("text_b_neg", "negative")
_ID = re.compile(r"|(.*_)?(id|idx|index|qid|uid|guid)|unnamed.*")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?")
_CLASS = re.compile(r"label|class|intent|category|topic")
_MOST_CLASSES_AMONG_NUMBERS = 20


def guess_task(rows: Sequence[Row]) -> tuple[dict[str, str], dict[str, dict[str, Any]], list[str]]:
    """The reader's keys, a head for each label column, and the columns that are left out."""
    values = {
        column: [row[column] for row in rows if row.get(column) not in (None, "")]
        for column in {column: None for row in rows for column in row}
    }
    named = {fold(column): column for column in values if values[column]}
    if {"question", "context", "answers"} <= named.keys():
        reader = {"text": named["question"], "text_pair": named["context"]}
        return reader, {named["answers"]: {"type": "span", "label": named["answers"]}}, []
    if {"tokens", "upos"} <= named.keys():
        return {"text": "tokens"}, {"upos": {"type": "tag", "label": "upos"}}, []

    ids = [c for name, c in named.items() if _ID.fullmatch(name) and _variety(values[c]) > 0.9]
    columns = [column for column in named.values() if column not in ids]
    if not columns:
        raise rows[0].error("there is no column of text.")
    wordiest = sorted(columns, key=lambda c: (-_word_count(values[c]), -_size(values[c])))
    prose = [c for c in wordiest if _is_prose(values[c]) and _word_count(values[c]) >= 3]
    text = _first(named, WORD_COLUMNS) or (prose or wordiest)[0]
    reader, heads = {"text": text}, {}
    for column in [column for column in columns if column != text]:
        head = _guess_head(values[column], [row for row in rows if row.get(column)], column, text)
        if head and fold(column) not in (*SECOND_COLUMNS, *_NEGATIVES):
            heads[column] = head | {"label": column}
    rest = {fold(c): c for c in columns if c != text and c not in heads}
    pair = _first(rest, PAIR_COLUMNS) or next((c for c in prose if c in rest.values()), None)
    repeats_text = pair and all(_words(row.get(pair)) == _words(row.get(text)) for row in rows)
    if pair and not repeats_text and not any(head["type"] == "tag" for head in heads.values()):
        reader["text_pair"] = pair
        if negative := _first(rest, _NEGATIVES):
            heads = {negative: {"type": "match", "pairwise": True, "label": negative}}
    if not heads:
        reader, heads = {"text": text}, {"mlm": {"type": "mlm"}}
    return reader, heads, [c for c in values if c not in heads and c not in reader.values()]


def _guess_head(
    values: list[Any], rows: list[Row], column: str, text: str
) -> dict[str, Any] | None:
    if all(isinstance(value, list) for value in values):
        items = [item for value in values for item in value]
        if items and all(isinstance(item, dict | list) for item in items):
            spans = all(len(i) == 3 if isinstance(i, list) else "start" in i for i in items)
            return {"type": "tag"} if spans else None
    if any(isinstance(value, dict) for value in values):
        return None
    if _ID.fullmatch(fold(column)) and not _CLASS.search(fold(column)):
        return None
    parts = [part for value in values for part in _words(value)]
    per_word = all(len(_words(row[column])) == len(_words(row.get(text))) for row in rows)
    if per_word and len(parts) > len(values):
        copy = all(_words(row[column]) == _words(row.get(text)) for row in rows)
        return None if copy else {"type": "tag"}
    if all(isinstance(value, list) for value in values):
        return {"type": "multilabel"}
    distinct = {str(value).strip() for value in values}
    if all(_NUMBER.fullmatch(value) for value in distinct):
        whole = all(float(value.replace(",", ".")).is_integer() for value in distinct)
        few = len(distinct) <= _MOST_CLASSES_AMONG_NUMBERS or bool(_CLASS.search(fold(column)))
        return {"type": "classify" if whole and few else "regress"} if len(distinct) > 1 else None
    for separator in ",;|":
        names = {name.strip() for value in distinct for name in value.split(separator)}
        if names != distinct and len(names) < len(distinct) + 1 and not _is_prose(values):
            return {"type": "multilabel"} | ({"separator": separator} if separator != "," else {})
    return {"type": "classify"} if len(distinct) > 1 and not _is_prose(values) else None


def _is_prose(values: list[Any]) -> bool:
    """Labels repeat, or are a single short word; texts seldom do either."""
    if _word_count(values) >= 3 or _size(values) > 30:
        return _variety(values) > 0.2
    numbers = all(_NUMBER.fullmatch(str(value)) for value in values)
    return _variety(values) > 0.9 and len(values) > 20 and not numbers


def _variety(values: list[Any]) -> float:
    return len({str(value) for value in values}) / len(values)


def _word_count(values: list[Any]) -> float:
    return fmean(len(_words(value)) for value in values)


def _size(values: list[Any]) -> float:
    return fmean(len(" ".join(_words(value))) for value in values)


def _words(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else str(value).split()


def _first(named: dict[str, str], names: Sequence[str]) -> str | None:
    return next((named[name] for name in names if name in named), None)
