"""Prodigy's `db-out`: a row for each decision, whose `answer` says whether its labels hold."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

from palm.data.row import Row
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape, like

_LABELS = ("spans", "relations", "accept", "label")
_MANUAL_VIEWS = ("ner_manual", "spans_manual", "pos_manual", "relations")
_YES_OR_NO_VIEWS = ("ner", "spans", "pos")
UNTYPED = "mention"
"""The label of a word that is the end of a relation without being a span."""

_Span = dict[str, Any]


def _fits(row: Row, options: Options) -> bool:
    marked = not row.keys().isdisjoint(("_task_hash", "_input_hash", "spans", "accept"))
    return marked and row.get("answer") in ("accept", "reject", "ignore")


def _convert(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    """The decisions on one text become one row, as in Prodigy's own training."""
    if options.keep_blank:  # In prediction, each row gets its answer.
        yield from (_merged([row]) for row in rows)
        return
    texts: dict[Hashable, list[Row]] = {}
    for at, row in enumerate(rows):
        key = (str(row["_input_hash"]), str(row.get("text"))) if "_input_hash" in row else at
        texts.setdefault(key, []).append(row)
        _drop_tokens(row)
    yield from map(_merged, texts.values())


def _drop_tokens(row: Row) -> None:
    """Only a manual interface has them, and so they show which kind `blocks` held."""
    if isinstance(tokens := row.get("tokens"), list) and tokens and isinstance(tokens[0], dict):
        del row["tokens"]
        if row.get("_view_id") == "blocks":
            row.setdefault("spans", [])


def _merged(decisions: list[Row]) -> Row:
    _drop_tokens(decisions[0])
    row = like(decisions[0], decisions[0])
    accepted = [one for one in decisions if one.get("answer") == "accept"]
    for one in decisions:
        if one.get("_view_id") in _MANUAL_VIEWS:
            one.setdefault("spans", [])
        if one is not decisions[0]:
            one.note("rows merged with an earlier one of the same `_input_hash`")
        row.update({name: None for name in _LABELS if name in one})
    for one in decisions:
        answer = {"accept": True, "reject": False}.get(str(one.get("answer")))
        if question := _question(one):
            row[question] = row.get(question) if answer is None else answer
        if answer is None or not (answer or question):
            one.note("rows that were rejected, ignored or not answered, left without labels")
    row.coverage = "whole"
    try:
        for one in accepted:
            if "label" in one:
                row["label"] = one["label"]
            if isinstance(one.get("accept"), list):
                row["accept"] = _choices(row["accept"] or [], one)
        _merge_spans(
            row, [one for one in accepted if one.get("spans") is not None and not _question(one)]
        )
    except (AttributeError, KeyError, TypeError):
        raise row.error(
            "Prodigy's `spans` have `start`, `end` and `label`, and its `relations` a `head_span` "
            "and a `child_span`. Export it again, or set `reader.shape: as-written`."
        ) from None
    return row


def _choices(earlier: list[Any], decision: Row) -> list[Any]:
    """The newest decision on an option holds. One that offered others leaves it as it was."""
    offered = [option["id"] for option in decision.get("options") or ()] or earlier
    return [choice for choice in earlier if choice not in offered] + decision["accept"]


def _merge_spans(row: Row, accepted: list[Row]) -> None:
    if not accepted:
        return
    spans = {
        _identity(span): span
        for one in accepted
        for span in one["spans"]
        if span.get("answer", "accept") == "accept"
    }
    if all(map(_is_yes_or_no, accepted)):
        row.coverage = "partial"
    if linked := [one["relations"] for one in accepted if one.get("relations") is not None]:
        links: dict[tuple[Hashable, Hashable, str | None], None] = {}
        for link in chain.from_iterable(linked):
            ends = [_add_end(link[end], spans, row) for end in ("head_span", "child_span")]
            links[ends[0], ends[1], link.get("label")] = None
        places = {identity: at for at, identity in enumerate(spans)}
        row["relations"] = [
            {"head": places[head], "tail": places[tail], "label": label}
            for head, tail, label in links
        ]
    row["spans"] = list(spans.values())


def _add_end(end: _Span, spans: dict[Hashable, _Span], row: Row) -> Hashable:
    if not end.get("label"):
        row.note(f"ends of relations that are no labelled span, called {UNTYPED!r}")
        end = {**end, "label": UNTYPED}
    spans.setdefault(_identity(end), end)
    return _identity(end)


def _identity(span: _Span) -> Hashable:
    return span["start"], span["end"], span["label"]


def _is_yes_or_no(row: Row) -> bool:
    """Whether it asked about one span, and so says nothing of the other words."""
    if "_view_id" in row:
        return row["_view_id"] in _YES_OR_NO_VIEWS and bool(row["spans"])
    return any("score" in span or "answer" in span for span in row["spans"])


def _question(row: Row) -> str | None:
    """The label that a row asks yes or no about. It gets a column, as a no is an answer too."""
    label = row.get("label")
    if not isinstance(label, str) or "accept" in row:
        return None
    # A text that a pattern suggested has the match as a span, only to highlight it.
    if "spans" in row and row.get("_view_id") != "classification":
        return None
    return f"is_{label}" if label in row else label


def _heads(rows: Sequence[Row]) -> set[str]:
    return {"spans", "relations", "accept", *filter(None, map(_question, rows))}


SHAPE = Shape(_fits, _convert, heads=_heads)
