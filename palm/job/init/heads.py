"""Which head suits a column, by the shape of its cells."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.job.init.metadata import CLASS_NAMES, REMARK_NAMES, SCORE_NAMES, is_label
from palm.job.init.profile import Profile, nearly_all, unique_share, words
from palm.targets.extractions.overlaps import overlaps_among
from palm.targets.spelling import is_missing_mark, unpacked
from palm.targets.vocabulary import MAX_LEARNED_LABELS
from palm.targets.words.character_spans import read_spans

FURTHER_TEXT = "it is a further text, and no name says that the two are a pair"

_MOST_CLASSES_AMONG_NUMBERS = 20
_SLIPS = 0.01
"""The share of rows that may have overlapping spans, or a second label, by mistake."""
_WORDS_THAT_MAY_BE_CLASSES = ("none", "nil", "unknown", "missing")
_AMOUNT = re.compile(
    r"-?([$€£¥]\s?|[A-Z]{3}\s)-?\d[\d.,]*|-?\d[\d.,\s]*([%$€£¥]|(?<=\s)[^\W\d]{1,3}\.?)"
)
"""A number with a currency or another unit."""
_TAG = re.compile(r"[BIESLU]-.+|[^a-z]+")


@dataclass
class Head:
    type: str
    why: str
    """What in the column speaks for it."""
    keys: dict[str, Any] = field(default_factory=dict)
    """The head's other keys in the job."""
    caution: str | None = None
    """Another reading that the data allows, and the key that chooses it."""


def suit(column: Profile, text: Profile) -> Head | str:
    """The head for a column, or why there is none."""
    if not column.cells:
        return "it is empty"
    if are_spans(column):
        nested = sum(map(_overlap, column.cells)) > max(1, _SLIPS * len(column.cells))
        return Head("extract", "spans that overlap") if nested else Head("tag", "spans")
    if column.is_nested:
        return "it holds nested values that are no spans"
    pairs = [(words(row[column.name]), words(row.get(text.name))) for row in column.rows]
    if 2 * sum(own == of_text for own, of_text in pairs) > len(pairs):
        return "it repeats the text"
    if _are_tags(pairs, as_lists=bool(column.items)):
        return Head("tag", "a tag for each word")
    if column.is_named(REMARK_NAMES) and (column.mean_words > 1.5 or column.items):
        return FURTHER_TEXT
    if any(isinstance(cell, list) for cell in column.cells):
        return _for_lists(column)
    if separator := _separator(column):
        keys = {} if separator == "," else {"separator": separator}
        head = Head("multilabel", f"several labels, divided by {separator!r}", keys)
        return _without_marks(head, column)
    return _for_numbers(column) if column.numbers else _for_names(column)


def are_spans(column: Profile) -> bool:
    """A broken span is for `palm check` to name, and must not change the kind of head."""

    def is_span(item: Any) -> bool:
        return isinstance(item, list | dict) and bool(_spans([item]))

    return nearly_all(map(is_span, column.items))


def are_relations(column: Profile, spans: Sequence[Profile]) -> bool:
    """A list of three could as well be a span, unless its name or its numbers say otherwise."""
    triples = column.key == "relations" or any(
        _indexes(column, other) for other in spans if other is not column
    )
    return bool(column.items) and all(
        "from_id" in item or {"head", "tail"} <= item.keys()
        if isinstance(item, dict)
        else isinstance(item, list) and triples
        for item in column.items
    )


def _indexes(column: Profile, spans: Profile) -> bool:
    """Whether nearly all triples begin with two places in the row's list of `spans`."""
    return nearly_all(
        isinstance(item, list)
        and len(item) == 3
        and all(end in range(len(unpacked(row.get(spans.name)) or ())) for end in item[:2])
        for row, cell in zip(column.rows, column.cells, strict=True)
        if isinstance(cell, list)
        for item in cell
    )


def _spans(cell: Any) -> set[tuple[str, int, int]]:
    with suppress(PalmError):
        items = cell if isinstance(cell, list) else []
        return {span[:3] for span in read_spans(items, Row({}, Source(""), 0), "")}
    return set()


def _overlap(cell: Any) -> bool:
    return bool(overlaps_among(span[1:] for span in _spans(cell)))


def _are_tags(pairs: list[tuple[list[str], list[str]]], *, as_lists: bool) -> bool:
    """`pairs` are each row's cell and text, as words."""
    tags = {tag for own, _ in pairs for tag in own}
    lengths = {len(own) for own, _ in pairs}
    if len(tags) < 2 or lengths == {1} or not nearly_all(len(a) == len(b) for a, b in pairs):
        return False
    if len(tags) > max(50, len({word for _, text in pairs for word in text}) / 2):
        return False  # Such as lemmas.
    # Two texts from templates can be equally long by chance.
    return as_lists or len(lengths) > 2 or nearly_all(map(_TAG.fullmatch, tags))


def _for_lists(column: Profile) -> Head | str:
    lists = [cell if isinstance(cell, list) else [cell] for cell in column.cells]
    labels = Counter(str(item) for cell in lists for item in cell)
    if not labels:
        return "its lists are empty"
    if any(isinstance(item, float) and not item.is_integer() for item in column.items):
        return "it holds lists of numbers"
    if labels.total() >= 50 and unique_share(labels) > (0.9 if is_label(column) else 0.25):
        return "much of it is met only once"
    sizes = Counter(map(len, lists))
    is_single = max(sizes) == 1 and len(labels) > 1
    if is_single and sizes[1] >= 0.9 * len(lists):
        return Head("classify", f"lists of one of {len(labels):,} classes")
    head = Head("multilabel", f"lists of {len(labels):,} labels")
    if is_single and any(row.coverage == "unsure" for row in column.rows):
        head.type = "classify"
        head.caution = (
            "No row has two labels, and its tool writes a row that nobody annotated as one with "
            "none, so those are skipped. If no label applies to them, give the head "
            "`type: multilabel` and `empty: negative`."
        )
    elif max(sizes) == 1 and sizes[0]:
        head.caution = (
            "No row has two labels. If those with none are not yet annotated, change the head's "
            "type to classify, which skips them."
        )
    return head


def _separator(column: Profile) -> str | None:
    """What divides the cells into labels, if the same few parts recur in many mixtures."""
    if column.mostly(_AMOUNT.fullmatch):
        return None
    is_plural = bool(re.search(r"(label|tag|topic|categorie|classe)s$", column.key))
    for mark in ",;|" + " " * is_plural:
        split = {cell: [part.strip() for part in cell.split(mark)] for cell in column.values}
        mixed = [cell for cell, parts in split.items() if len(parts) > 1]
        if sum(column.values[cell] for cell in mixed) <= _SLIPS * column.values.total():
            continue
        # A comma between two numbers is a decimal mark, unless some cell has more of them.
        if column.numbers and not (is_plural or any(map(_lists_numbers, mixed))):
            continue
        uses = Counter(part for parts in split.values() for part in parts if part)
        if sum(len(part.split()) for part in uses) > 3 * len(uses):
            continue  # Clauses of sentences.
        is_tight = mark != " " and not any(f"{mark} " in cell for cell in mixed)
        parts = [part for cell in mixed for part in split[cell] if part]
        recur = 2 * sum(uses[part] > 1 for part in parts) > len(parts)
        are_few = len(uses) <= len(split) or (is_plural and mark != " ")
        if (recur and are_few) or (is_tight and uses.total() > len(uses)):
            return mark
    return None


def _lists_numbers(cell: str) -> bool:
    return bool(re.fullmatch(r"\d+(,\d+){2,}", cell) and not re.fullmatch(r"\d+(,\d{3})+", cell))


def _for_numbers(column: Profile) -> Head | str:
    distinct = len(column.values)
    if distinct < 2:
        return "it has one value only"
    classes = _without_marks(Head("classify", f"{distinct:,} classes, as numbers"), column)
    repeat = column.unique_share < 0.5 and distinct <= MAX_LEARNED_LABELS
    if repeat and column.is_named(rf"{CLASS_NAMES}(_(id|no|num|number|idx|index))?"):
        return classes
    if not all(number.is_integer() for number in column.numbers):
        return Head("regress", "numbers with fractions")
    if distinct <= _MOST_CLASSES_AMONG_NUMBERS:
        return classes
    quantities = Head("regress", f"{distinct:,} different whole numbers")
    if column.is_named(SCORE_NAMES):
        return quantities
    # Codes have one width, and each is used again and again.
    are_codes = len(set(map(len, column.values))) == 1 and column.unique_share < 0.1
    head = classes if repeat and (are_codes or column.is_named(r"label(_id)?")) else quantities
    head.caution = (
        f"Its {distinct:,} whole numbers are taken for "
        + (
            "codes of classes. If they are quantities"
            if head is classes
            else "quantities. If codes"
        )
        + f", set the head's `type: {'regress' if head is classes else 'classify'}`."
    )
    return head


def _for_names(column: Profile) -> Head | str:
    distinct, total = len(column.values), column.values.total()
    head = _without_marks(Head("classify", f"{distinct:,} classes"), column)
    if len(column.counts) < 2:
        return "it has one value only"
    are_amounts = column.mostly(_AMOUNT.fullmatch) and not column.is_named(CLASS_NAMES)
    if distinct > _MOST_CLASSES_AMONG_NUMBERS and are_amounts:
        return "its numbers carry a unit, which must go before a regress head can read them"
    if column.mean_words >= 3 and column.unique_share > (0.8 if is_label(column) else 0.15):
        return FURTHER_TEXT
    too_many = distinct > min(MAX_LEARNED_LABELS, max(50, 0.9 * total))
    is_varied = column.unique_share > (0.25 if total >= 50 else 0.9 if total > 20 else 1)
    return (
        "much of it is met only once" if too_many or (is_varied and not is_label(column)) else head
    )


def _without_marks(head: Head, column: Profile) -> Head:
    """With `rename` dropping N/A and its like, but for those that may well be classes here."""
    names = column.values

    def may_be_class(mark: str) -> bool:
        if not any(map(str.isalnum, mark)):  # A minus beside a plus.
            return not any(letter.isalnum() for name in names for letter in name)
        if mark.casefold() == "na":  # North America beside EU.
            return all(name.isalpha() and len(name) <= 5 and name.isupper() for name in names)
        return mark.casefold() in _WORDS_THAT_MAY_BE_CLASSES and not column.numbers

    marks = [cell for cell in column.counts if is_missing_mark(cell) and not may_be_class(cell)]
    if marks and len(column.counts) - len(marks) >= 2:
        head.keys["rename"] = dict.fromkeys(marks)
        count = sum(column.counts[mark] for mark in marks)
        head.why += f"; `rename` drops marks such as {marks[0]!r}: {count:,}"
    return head
