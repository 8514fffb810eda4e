"""`palm init`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from palm.cli.options import ReaderKeys, file_options
from palm.cli.terminal import say
from palm.errors import PalmError


def init(
    data: Annotated[
        list[Path] | None, typer.Argument(metavar="[DATA]...", help="Data files, or their folders.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the job here, not to stdout.")
    ] = None,
    example: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the example job and its data here.")
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="NAMES", help="The classes: a name, or `name: description`, a line."),
    ] = None,
    unlabelled: Annotated[
        Path | None, typer.Option(metavar="FILE", help="More texts to learn from, without labels.")
    ] = None,
    reader: ReaderKeys = None,
) -> None:
    """Draft a job from data files, or write the example."""
    if bool(data) == bool(example) or (example and (output or reader or labels or unlabelled)):
        raise PalmError("Give either data files or --example DIR.")
    if example:
        from palm.job.init.example import write_example

        job = write_example(example)
        say(f"Wrote a job with a small model-written sample. Next: palm train {job}")
        return
    from palm.files.folders import write_text
    from palm.job.init.draft import draft_job

    if output and output.exists():
        raise PalmError(f"{output} exists and would be replaced. Name another file.")
    folder = output.absolute().parent if output else None
    keys = file_options(reader)
    _, notes, text = draft_job(data or [], folder, keys, labels=labels, unlabelled=unlabelled)
    if output:
        with suppress(OSError):
            output.parent.mkdir(parents=True, exist_ok=True)
        write_text(output, text)
    else:
        sys.stdout.write(text)
    for note in notes:
        say(note)
    if output:
        say(f"Wrote {output}. Next: palm check {output}")
