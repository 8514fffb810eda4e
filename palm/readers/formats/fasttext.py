"""fastText: a line's words that start with `__label__` are its labels."""

import re
from collections.abc import Iterator, Sequence

from palm.data.row import Row, Source
from palm.readers.formats.options import Options
from palm.readers.formats.stream import Lines, Text

# fastText's own example puts a comma between the label and the text.
_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?:\s+,(?!\S))?\s*")


def is_fasttext(lines: Sequence[str]) -> bool:
    labelled = [bool(_LABEL.search(line)) for line in lines if line.strip()]
    return bool(labelled) and labelled[0] and 2 * sum(labelled) > len(labelled)


def read_fasttext(text: Text, source: Source, options: Options) -> Iterator[Row]:
    lines = Lines(text, source)
    for line in lines:
        if not (line.strip() or options.keep_blank):
            source.note("blank rows skipped", lines.number)
            continue
        values = {"text": _LABEL.sub("", line).strip(), "label": _LABEL.findall(line) or None}
        yield Row(values, source, lines.number)
