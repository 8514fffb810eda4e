"""JSON Lines."""

from collections.abc import Iterator

from palm.data.row import Row, Source
from palm.readers.formats.json_values import as_row, explain, mend_surrogates, parse
from palm.readers.formats.options import Options
from palm.readers.formats.stream import Lines, Text


def read_json_lines(text: Text, source: Source, options: Options) -> Iterator[Row]:
    lines = Lines(text, source)
    for line in lines:
        line = line.strip().lstrip("\ufeff")
        if not line or line.startswith(("//", "#")):
            source.note("comments skipped" if line else "blank rows skipped", lines.number)
            continue
        # Files joined without a final line end have two rows on a line.
        while line:
            try:
                value, end = parse(line)
            except ValueError as error:
                raise source.error(explain(error), lines.number) from None
            row = as_row(value, source, lines.number, options)
            yield mend_surrogates(row) if "\\ud" in line or "\\uD" in line else row
            line = line[end:].lstrip(", \t")
