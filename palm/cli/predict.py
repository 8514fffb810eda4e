"""`palm predict`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from palm.cli.options import (
    AllowPlugins,
    BatchSize,
    Device,
    HeadNames,
    KeptColumns,
    ModelFolder,
    ReaderKeys,
    TaskNames,
    choose_heads,
    file_options,
    listed,
)
from palm.cli.terminal import print_answer, say
from palm.errors import PalmError


def predict(
    model: ModelFolder,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Rows to answer; stdin by default.")
    ] = None,
    task: TaskNames = None,
    heads: HeadNames = None,
    keep: KeptColumns = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Write .csv, .tsv, .jsonl or .parquet."),
    ] = None,
    text: Annotated[list[str] | None, typer.Option(help="A text to answer; repeatable.")] = None,
    top_k: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Add each head's N best labels.")
    ] = None,
    reader: ReaderKeys = None,
    batch_size: BatchSize = 32,
    device: Device = None,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Answer each row, in order: as a line of JSON, or into a file."""
    from palm.api import load
    from palm.data.row import Row, Source
    from palm.inference.inputs import as_rows
    from palm.inference.predictor import Answer
    from palm.inference.records import Keeper, flat
    from palm.inference.tables import Destination

    if text and (file or reader):
        raise PalmError("Give either --text or a FILE, not both.")
    options = file_options(reader)
    destination = output and Destination(output, None if text else file or "-")
    predictor = load(model, allow_plugins=allow_plugins, batch_size=batch_size, device=device)
    task = choose_heads(predictor, task, heads)
    answered: Iterable[tuple[Row, Answer]]
    if text:
        rows = as_rows(text, Source("--text", unit="row"))
        answered = zip(rows, predictor.predict(text, task, top_k=top_k), strict=True)
    else:
        answered = predictor.answer_file(file or "-", task, top_k=top_k, **options)
    codecs = [codec for name, codec in predictor.codecs.items() if not task or name in task]
    kept = Keeper(listed(keep), [head for codec in codecs for head in codec.targets])
    shaped = flat if destination and destination.is_table else dict
    records = (kept(row) | shaped(answer) for row, answer in answered)
    if destination:
        say(f"Wrote {destination.write(records):,} rows to {output}.")
    else:
        for record in records:
            print_answer(record)
