"""Guessing from a sample of rows which columns are text, and which head suits each other one."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from palm.data.row import Row, fold
from palm.job.init.bookkeeping import CLASS_NAME, is_bookkeeping
from palm.job.init.extracting import are_relations, extract_heads
from palm.readers.cells import PAIR_COLUMNS, SECOND_COLUMNS, WORD_COLUMNS
from palm.readers.formats.marks import as_mark
from palm.readers.splitting import is_unspaced
from palm.targets.spelling import shown

_NEGATIVES = ("text_b_neg", "negative")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?")
_LABEL = re.compile(rf"{CLASS_NAME.pattern}|sentiment|target|tags?$|annotation|entit|spans")
_LABELS_ALONE = re.compile(r"(\w+_)?(labels?|tags?)")
_SPAN_STARTS = ("start", "start_offset", "begin")
_SPAN_KINDS = ("label", "labels", "type", "tag", "entity")
_MOST_CLASSES_AMONG_NUMBERS = 20
FIRST_ROWS = 1000
"""How many rows of a file are sampled without a gap."""


def guess_task(
    rows: Sequence[Row],
    annotations: Collection[str] | None = None,
    texts: Mapping[str, str] | None = None,
) -> tuple[dict[str, str], dict[str, dict[str, Any]], list[str]]:
    """The reader's keys, a head for each label column, and the columns that are left out.

    Only `annotations` get heads, if they are known. `texts` are the user's own reader keys.
    """
    values, texts = _values(rows), dict(texts or {})
    for key, name in texts.items():
        if name not in values:
            raise rows[0].missing(name, f"--reader {key}")
    named = {fold(column): column for column in values if values[column]}
    if {"question", "context", "answers"} <= named.keys():
        reader = {"text": named["question"], "text_pair": named["context"]}
        return reader, {named["answers"]: {"type": "span", "label": named["answers"]}}, []
    if {"tokens", "upos"} <= named.keys():
        return {"text": "tokens"}, _treebank_heads(values), []

    columns = [column for column in named.values() if not is_bookkeeping(column, values[column])]
    spanlike = [column for column in columns if _are_spans(values[column])]
    relations = next((column for column in columns if are_relations(column, rows, spanlike)), None)
    columns = [column for column in columns if column != relations]
    wordiest = _wordiest({c: values[c] for c in columns if _is_text(values[c])})
    if not wordiest and "text" not in texts:
        raise rows[0].error("there is no column of text.")
    prose = [c for c in wordiest if _is_prose(values[c]) and _word_count(values[c]) >= 3]
    usual = _first({fold(column): column for column in wordiest}, WORD_COLUMNS)
    # Offsets count the characters of the text, unless there are only words.
    if "text" in named and any(_are_spans(values[column]) for column in columns):
        usual = named["text"]
    text = texts.get("text") or usual or (prose or wordiest)[0]
    if "text" not in texts and _LABELS_ALONE.fullmatch(fold(text)):
        raise rows[0].error(
            f"there is no column of text, as {text!r} seems to hold labels. Add the texts or, if "
            f"it does hold them, add --reader text={text}."
        )
    reader, heads = {"text": text, **texts}, {}
    for column in [column for column in columns if column not in reader.values()]:
        head = _guess_head(values[column], [row for row in rows if row.get(column)], column, text)
        is_annotation = annotations is None or column in annotations
        if head and is_annotation and fold(column) not in (*SECOND_COLUMNS, *_NEGATIVES):
            heads[column] = head | {"label": column}
    arcs = [c for c in heads if fold(c) in ("head", "deprel") and heads[c]["type"] == "tag"]
    spans = [column for column in heads if _are_spans(values[column])]
    heads |= extract_heads(values, spans, relations)
    rest = {fold(c): c for c in wordiest if c != text and c not in heads}
    if annotations is not None:
        rest = {name: column for name, column in rest.items() if column in prose}
    pair = _first(rest, PAIR_COLUMNS) or next((c for c in prose if c in rest.values()), None)
    repeats_text = pair and all(_words(row.get(pair)) == _words(row.get(text)) for row in rows)
    if pair and not repeats_text and not (spans or any(h["type"] == "tag" for h in heads.values())):
        reader.setdefault("text_pair", pair)
        if negative := _first(rest, _NEGATIVES):
            heads = {negative: {"type": "match", "pairwise": True, "label": negative}}
    heads = {c: head for c, head in heads.items() if not _is_free_text(c, head, values[c])} or heads
    if not heads:
        _refuse_labelled(rows, [c for c in columns if c != text], values)
        heads = {"embed": {"type": "embed"}} if "text_pair" in reader else {"mlm": {"type": "mlm"}}
        if "text_pair" in reader and not (texts or usual):
            # The query comes first in a file, and is seldom the wordier.
            reader["text"], reader["text_pair"] = sorted(reader.values(), key=columns.index)
    used = {*heads, *reader.values(), *(head.get("relations") for head in heads.values())}
    if len(arcs) == 2:
        heads = {c: head for c, head in heads.items() if c not in arcs} | {
            "tree": {"type": "parse"}
        }
    return reader, heads, [column for column in values if column not in used]


def guess_marks(rows: Sequence[Row]) -> list[str]:
    """The columns that hold a 0 or 1 for a label each, or the places of a list that does."""
    values = {c: v for c, v in _values(rows).items() if v and not is_bookkeeping(c, v)}
    words = {len(_words(value)) for value in values[_wordiest(values)[0]]} if values else set()
    for cells in values.values():
        lengths = {len(cell) if isinstance(cell, list) else 0 for cell in cells}
        is_row_of_marks = len(lengths) == 1 and lengths != words and min(lengths) > 1
        if is_row_of_marks and all(_are_marks(cell) for cell in cells):
            return list(map(str, range(min(lengths))))
    marks = [column for column, cells in values.items() if _are_marks(cells)]
    has_labels = any(fold(column) in ("label", "labels") for column in values)
    return marks if len(marks) > 1 and not has_labels else []


def name_columns(rows: Sequence[Row]) -> list[str]:
    """Names for those of a table without a header."""
    values = {column: cells for column, cells in _values(rows).items() if cells}
    first, *others = _wordiest(values)
    names = {first: "text"}
    for column in others:
        cells = values[column]
        if _word_count(cells) >= 3 and _is_prose(cells) and "text_pair" not in names.values():
            tags = _guess_head(cells, [row for row in rows if row[column]], column, first)
            names[column] = "tags" if tags else "text_pair"
        elif not _is_prose(cells) and (_variety(cells) < 1 or len(others) == 1):
            count = sum(name.startswith("label") for name in names.values())
            names[column] = f"label_{count + 1}" if count else "label"
    if len(others) == 1:
        names.setdefault(others[0], "label")
    if "text_pair" in names.values():  # In the file's order.
        pair = [column for column in values if names.get(column, "").startswith("text")]
        names |= dict(zip(pair, ("text", "text_pair"), strict=True))
    return [names.get(column, column) for column in rows[0]]


def _values(rows: Sequence[Row]) -> dict[str, list[Any]]:
    return {
        column: [row[column] for row in rows if row.get(column) not in (None, "")]
        for column in {column: None for row in rows for column in row}
    }


def _treebank_heads(values: dict[str, list[Any]]) -> dict[str, dict[str, Any]]:
    """CoNLL-U has `_` in a field that is not annotated."""
    filled = {c for c, cells in values.items() if any(set(_words(cell)) - {"_"} for cell in cells)}
    tree = {"tree": {"type": "parse"}} if {"head", "deprel"} <= filled else {}
    upos = {"upos": {"type": "tag", "label": "upos"}}
    return tree if tree and "upos" not in filled else upos | tree


def _refuse_labelled(rows: Sequence[Row], columns: list[str], values: dict[str, list[Any]]) -> None:
    """Only text without labels is drafted for a language model."""
    for column in columns:
        if _LABEL.search(fold(column)) or any(isinstance(v, list | dict) for v in values[column]):
            raise rows[0].error(
                f"{column!r} seems to hold labels, but no head suits the rows that were sampled, "
                f"such as {shown(values[column][0])}. A head needs two or more labels, in one of "
                "the shapes of docs/data.md."
            )


def _is_text(values: list[Any]) -> bool:
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return any(values) and not any(isinstance(item, dict | list) for item in items)


def _are_marks(values: list[Any]) -> bool:
    """A few cells may be broken, for the reader to name. A 2 is rather a third class."""
    others = [str(value) for value in values if as_mark(value) is None]
    return len(others) <= 0.05 * len(values) and not any(map(_NUMBER.fullmatch, others))


def _are_spans(values: list[Any]) -> bool:
    items = [item for value in values if isinstance(value, list) for item in value]
    return bool(items) and all(
        len(item) == 3
        if isinstance(item, list)
        else isinstance(item, dict)
        and not any(map(item.keys().isdisjoint, (_SPAN_STARTS, _SPAN_KINDS)))
        for item in items
    )


def _wordiest(values: dict[str, list[Any]]) -> list[str]:
    """The columns, the most like a text first. Ids are lone words, and tags are few."""

    def likeness(column: str) -> tuple[bool, int]:
        cells = values[column]
        words = {word for cell in cells for word in _words(cell)}
        return _word_count(cells) > 1.5 or any(map(is_unspaced, words)), sum(map(len, words))

    return sorted(values, key=likeness, reverse=True)


def _guess_head(
    values: list[Any], rows: list[Row], column: str, text: str
) -> dict[str, Any] | None:
    if _are_spans(values):
        return {"type": "tag"}
    if not _is_text(values) and any(isinstance(value, dict | list) for value in values):
        return None
    parts = [part for value in values for part in _words(value)]
    # A few broken rows are for `palm check` to name, and must not change the kind of head.
    aligned = sum(len(_words(row[column])) == len(_words(row.get(text))) for row in rows)
    per_word = aligned >= 0.9 * len(rows)
    if per_word and len(parts) > len(values):
        copy = 2 * sum(_words(row[column]) == _words(row.get(text)) for row in rows) > len(rows)
        return None if copy or len(set(parts)) < 2 else {"type": "tag"}
    if any(isinstance(value, list) for value in values):
        if all(_words(row[column]) == _words(row.get(text)) for row in rows):
            return None
        counts = [len(value) if isinstance(value, list) else 1 for value in values]
        one_each = max(counts) == 1 and fmean(counts) >= 0.9 and len(set(parts)) > 1
        return {"type": "classify" if one_each else "multilabel"}
    distinct = {str(value).strip() for value in values}
    if len(distinct) == 1:  # A long file that is sorted by its labels has the others further on.
        is_sorted = len(values) > FIRST_ROWS and _LABEL.search(fold(column))
        return {"type": "classify"} if is_sorted else None
    if all(_NUMBER.fullmatch(value) for value in distinct):
        whole = all(float(value.replace(",", ".")).is_integer() for value in distinct)
        few = len(distinct) <= _MOST_CLASSES_AMONG_NUMBERS or bool(CLASS_NAME.search(fold(column)))
        return {"type": "classify" if whole and few else "regress"}
    for separator in ",;|":
        names = {name.strip() for value in distinct for name in value.split(separator)}
        count = sum(len(value.split(separator)) for value in distinct)
        tight = count > len(names) and not any(f"{separator} " in value for value in distinct)
        if names != distinct and (len(names) <= len(distinct) or tight) and not _is_prose(values):
            return {"type": "multilabel"} | ({"separator": separator} if separator != "," else {})
    return None if _is_prose(values) else {"type": "classify"}


def _is_free_text(column: str, head: dict[str, Any], values: list[Any]) -> bool:
    """Whether people typed what they liked, as for a place: much of it is met only once."""
    once = sum(count == 1 for count in Counter(map(str, values)).values())
    is_varied = len(values) >= 50 and once > 0.25 * len(values)
    return is_varied and head["type"] == "classify" and not _LABEL.search(fold(column))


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
