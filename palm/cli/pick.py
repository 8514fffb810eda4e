"""`palm pick`."""

from pathlib import Path
from typing import Annotated

import typer

from palm.cli.options import (
    AllowPlugins,
    Device,
    HeadNames,
    ReaderKeys,
    data_files,
    file_options,
    listed,
)
from palm.cli.terminal import say


def pick(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The texts; - for stdin.")],
    rows: Annotated[int, typer.Option(min=1, metavar="N", help="How many to pick.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="OUT", help="Write .csv, .tsv, .jsonl or .parquet."),
    ],
    model: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Prefer rows that it is unsure of, and add its guesses."),
    ] = None,
    heads: HeadNames = None,
    text: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that holds the text.")
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Without a model, the column to fill in: `label`."),
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The encoder that compares texts: the model's own, or MiniLM-L6."
        ),
    ] = None,
    reader: ReaderKeys = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT.")] = False,
    device: Device = None,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Write the rows that are most worth labelling, the best first."""
    from palm.inference.tables import Destination

    options = file_options(reader) | ({"text": text} if text else {})
    # An earlier output may hold the user's labels by now, so it is not replaced unasked either.
    inputs = [file, *(data_files(model) if model else ())]
    destination = Destination(output, inputs, overwrite=overwrite)
    from palm.tools.pick import picker

    records = picker.pick(
        file,
        rows,
        model=model,
        heads=listed(heads),
        label=label,
        backbone=backbone,
        device=device,
        allow_plugins=allow_plugins,
        **options,
    )
    say(f"Wrote {destination.write(records):,} rows to {output}, the most useful first.")
    if model:
        say("Copy each guess that is right into its label column. Training reads no guess.")
