"""doccano's CSV, whose labels are joined by `#`. Its JSON and JSON Lines are ordinary rows."""

from collections.abc import Iterator, Sequence

from palm.data.row import Row
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape


def _likely(rows: Sequence[Row]) -> bool:
    cells = {str(row.value("label")) for row in rows}
    joined = [cell.split("#") for cell in cells if "#" in cell]
    shared = any(all(parts) and not cells.isdisjoint(parts) for parts in joined)
    return shared and rows[0].column("id") is not None


def _convert(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    for row in rows:
        if (column := row.column("label")) and isinstance(cell := row[column], str):
            row[column] = cell.split("#") if cell.strip() else []
            if not row[column]:
                row.note("rows with an empty 'label', taken to mean that none applies")
        yield row


SHAPE = Shape(lambda row, _: row.column("label") is not None, _convert, _likely)
