"""doccano, which exports a row that nobody has reached just as one that has nothing to label."""

from collections.abc import Iterator, Sequence

from palm.data.row import EmptyRuns, Row
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape

_LABELS = ("label", "labels", "entities", "relations", "cats")
_FIELDS = {*_LABELS, "id", "text", "data", "meta", "annotation_approver"}


def _is_json(row: Row, options: Options) -> bool:
    """Newer exports have `Comments` and any imported columns; older ones just their own fields."""
    own_fields = isinstance(row.get("Comments"), list) or row.keys() <= _FIELDS
    return own_fields and type(row.get("id")) is int and bool(_lists(row))


def _lists(row: Row) -> list[str]:
    return [name for name in map(row.column, _LABELS) if name and isinstance(row[name], list)]


def _without_unreached(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    """Annotators work in order, so a run of empty rows too long for chance was never reached."""
    runs, held = EmptyRuns(), list[Row]()
    for row in rows:
        is_empty = not any(row[name] for name in _lists(row))
        runs.add(is_empty=is_empty)
        row.coverage = "unsure" if is_empty else "whole"
        held.append(row)
        if not is_empty or runs.is_unlikely():
            yield from map(_unlabelled, held) if is_empty else held
            held = []
    yield from map(_unlabelled, held) if runs.is_unlikely(at_end=True) else held


def _unlabelled(row: Row) -> Row:
    row.update(dict.fromkeys(_lists(row)))
    row.note(
        "rows in a long run with no labels, taken as not yet annotated (see the head's `empty`)"
    )
    return row


def _is_likely_csv(rows: Sequence[Row]) -> bool:
    cells = {str(row.value("label")) for row in rows}
    joined = [cell.split("#") for cell in cells if "#" in cell]
    shared = any(all(parts) and not cells.isdisjoint(parts) for parts in joined)
    return shared and rows[0].column("id") is not None


def _read_csv(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    return _without_unreached(map(_split_labels, rows), options)


def _split_labels(row: Row) -> Row:
    if (column := row.column("label")) and isinstance(cell := row[column], str):
        row[column] = cell.split("#") if cell.strip() else []
    return row


JSON = Shape(_is_json, _without_unreached)
CSV = Shape(lambda row, _: row.column("label") is not None, _read_csv, _is_likely_csv)
