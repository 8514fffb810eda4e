"""brat's standoff files: `NAME.txt` holds a document, and `NAME.ann` its annotations."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import palm

ENTITY = re.compile(r"T\S*\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t(.*)")


class Brat(palm.Reader):
    """Reads a folder, or one document of it, as a row for each document.

    The columns are `name`, `text` and, where there is an .ann file, `entities` for a tag head.
    """

    def rows(self, source: palm.Source, **_: Any) -> Iterator[palm.Row]:
        source.unit = "document"
        for number, file in enumerate(documents(Path(source.name)), 1):
            row = palm.Row({"name": file.stem, "text": read(file)}, source, number)
            if file.with_suffix(".ann").exists():
                row["entities"] = list(entities(file.with_suffix(".ann"), row))
            yield row


def documents(path: Path) -> list[Path]:
    found = path.rglob("*") if path.is_dir() else [path]
    files = sorted({file.with_suffix(".txt") for file in found if file.suffix in (".txt", ".ann")})
    if not files:
        raise palm.PalmError(f"{path} is neither a brat .txt or .ann file nor a folder of them.")
    return files


def read(file: Path) -> str:
    # As bytes, since offsets count the carriage returns that reading as text would drop.
    try:
        return file.read_bytes().decode("utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise palm.PalmError(f"{file} cannot be read as UTF-8 text: {error}.") from error


def entities(file: Path, row: palm.Row) -> Iterator[dict[str, Any]]:
    annotations = palm.Source(str(file))
    for number, line in enumerate(read(file).removeprefix("\ufeff").split("\n"), 1):
        if not line.startswith("T"):
            if line.strip():
                row.note("annotations other than entities, left out")
            continue
        if not (entity := ENTITY.fullmatch(line)):
            raise annotations.error("write an entity as `T1<tab>Label 0 5<tab>its text`.", number)
        label, offsets, quoted = entity.groups()
        pieces = [tuple(map(int, piece.split())) for piece in offsets.split(";")]
        covered = " ".join(row["text"][start:end] for start, end in pieces)
        if covered.split() != quoted.split():
            raise annotations.error(
                f"the text at {offsets} is {covered!r}, not {quoted.strip()!r}. Mend the offsets, "
                "or undo what changed the .txt file, such as new line endings.",
                number,
            )
        if len(pieces) > 1:
            row.note("entities in several pieces, read as one entity for each piece")
        yield from ({"label": label, "start": start, "end": end} for start, end in pieces)
