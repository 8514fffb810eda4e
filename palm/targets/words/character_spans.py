"""Entities given by character offsets, and the words that they fall on."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from palm.data.example import Example
from palm.data.row import Row
from palm.targets.schemes import Entity
from palm.targets.spelling import loosely, shown, spell_label, whole_number
from palm.targets.words.offsets import COUNTS, Ruler

_KEYS = (
    ("start", "start_offset", "begin"),
    ("end", "end_offset"),
    ("label", "type", "tag", "entity"),
)


class Span(NamedTuple):
    """As a row gives it."""

    kind: str
    start: int
    end: int
    text: str | None


def span_fields(item: Mapping[str, Any]) -> list[Any]:
    """The start, the end and the label, by whichever names the mapping has for them."""
    fields = [next((item[key] for key in keys if key in item), None) for keys in _KEYS]
    if fields[0] is None and isinstance(place := item.get("pos"), list | tuple):
        return [*place, fields[2]]
    return fields


def read_spans(items: Sequence[Any], row: Row, column: str) -> list[Span]:
    spans = []
    for item in items:
        parts, text = item, None
        if isinstance(item, Mapping):
            text = item.get("text", item.get("name"))
            parts = span_fields(item)
        start = end = kind = None
        if isinstance(parts, list | tuple) and len(parts) == 3:
            start, end, kind = whole_number(parts[0]), whole_number(parts[1]), spell_label(parts[2])
        if start is None or end is None or kind is None or not 0 <= start <= end:
            raise row.error(
                f"{shown(item)} in {column!r} is no span. Write [start, end, label] or a mapping "
                "with those keys; offsets count characters from 0, and the end is exclusive."
            )
        spans.append(
            Span(kind, start, end, text.strip() or None if isinstance(text, str) else None)
        )
    return spans


def find_own_text(span: Span, ruler: Ruler) -> tuple[int, int] | None:
    """Where a span's `text` stands: at its offsets in some count, or else nearest to them."""
    if span.text is None:
        return None
    wanted = loosely(span.text)
    for count in COUNTS:
        place = ruler.place(span.start, span.end, count)
        if place and loosely(ruler.text[slice(*place)]) == wanted:
            return place
    pattern = re.escape(span.text)
    found = [*re.finditer(rf"(?<!\w){pattern}(?!\w)", ruler.text)] or re.finditer(
        pattern, ruler.text
    )
    return min(
        (match.span() for match in found), key=lambda at: abs(at[0] - span.start), default=None
    )


def place_spans(spans: Sequence[Span], ruler: Ruler, count: str, row: Row) -> list[Entity]:
    """In characters. A span's own text wins over its offsets."""
    entities = []
    for span in spans:
        given, own = ruler.place(span.start, span.end, count), find_own_text(span, ruler)
        if own and own != given:
            row.note("spans whose offsets miss their own `text`, moved to it")
        elif span.text and not own:
            row.note("spans whose own `text` is not in the row's, taken by their offsets")
        if not (own or given) and span.start == span.end and "inclusive" not in count:
            raise row.error(
                f"the span from {span.start} to {span.end} is empty. If its end is included, set "
                "the head's `offsets` to `words-inclusive` or `characters-inclusive`."
            )
        if not (own or given or count == "characters"):
            raise row.error(
                f"the span from {span.start} to {span.end} does not fit the text, as this head's "
                f"`offsets` count {count}. Count them so, or give each span its `text`."
            )
        entities.append((span.kind, *(own or given or (span.start, span.end))))
    return entities


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    covered = text[start:end]
    start += len(covered) - len(covered.lstrip())
    return start, start + len(covered.strip())


def find_words(spans: Sequence[Entity], example: Example) -> list[tuple[Entity, Entity]]:
    """Each span as it is scored, by character, and as it is taught, grown to whole words."""
    row, text = example.row, example.text
    starts = [start for start, _ in example.word_offsets]
    ends = [end for _, end in example.word_offsets]
    found, seen = [], set()
    for kind, start, end in spans:
        covered = text[start:end]
        if end > len(text) or not covered.strip():
            raise row.error(
                f"the span from {start} to {end} is blank or runs past the text's {len(text)} "
                "characters. Offsets count characters from 0, or what the head's `offsets` names."
            )
        if covered != covered.strip():
            row.note("spans trimmed of the spaces at their edges")
            start, end = trimmed(text, start, end)
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        if (kind, start, end) in seen:
            row.note("spans given twice, counted once")
        elif first >= last or (starts[first], ends[last - 1]) != (start, end):
            row.note("spans off the edges of words, widened for training and scored as given")
        seen.add((kind, start, end))
        found.append(((kind, start, end), (kind, first, last)))
    return found


def align_spans(spans: Sequence[Entity], example: Example) -> tuple[set[Entity], list[Entity]]:
    """The spans to score against, by character, and those that tags can spell, by word.

    The longer of two that overlap is kept.
    """
    row, words_of = example.row, dict(find_words(spans, example))
    scored, by_word = set(words_of), words_of.values()
    taken = bytearray(len(example.words))
    kept = []
    for kind, first, last in sorted(by_word, key=lambda span: (span[1] - span[2], span[1])):
        if 1 in taken[first:last]:
            row.note("spans that overlap another, left out of training but still scored")
        elif first < last:
            taken[first:last] = b"\1" * (last - first)
            kept.append((kind, first, last))
    return scored, sorted(kept, key=lambda span: span[1])
