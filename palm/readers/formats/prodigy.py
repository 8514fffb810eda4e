"""Prodigy's `db-out`, where a row's `answer` says whether its labels hold."""

from collections.abc import Iterator, Sequence

from palm.data.row import Row
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape

_LABELS = ("spans", "accept", "label")


def _fits(row: Row, options: Options) -> bool:
    marked = not row.keys().isdisjoint(("_task_hash", "_input_hash", "spans", "accept"))
    return marked and row.get("answer") in ("accept", "reject", "ignore")


def _convert(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    for row in rows:
        answer, question = row.get("answer", "accept"), _question(row)
        if isinstance(tokens := row.get("tokens"), list) and tokens and isinstance(tokens[0], dict):
            del row["tokens"]
        if row.get("_view_id") in ("ner_manual", "spans_manual"):
            row.setdefault("spans", [])
        if question:
            row[question] = {"accept": True, "reject": False}.get(answer)
        if answer != "accept":
            row.update({name: None for name in _LABELS if name in row})
            if not (question and answer == "reject"):
                row.note("rows that were rejected or ignored, left without labels")
        elif row.get("_view_id") == "ner":
            row.note("rows where one entity was accepted, read as if they had no others")
        yield row


def _question(row: Row) -> str | None:
    """The label that a row asks yes or no about. It gets a column, as a no is an answer too."""
    label = row.get("label")
    if not isinstance(label, str) or "spans" in row or "accept" in row:
        return None
    return f"is_{label}" if label in row else label


def _heads(rows: Sequence[Row]) -> set[str]:
    return {"spans", "accept", *filter(None, map(_question, rows))}


SHAPE = Shape(_fits, _convert, heads=_heads)
