"""`palm predict`."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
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
    Overwrite,
    ReaderKeys,
    TaskNames,
    choose_heads,
    data_files,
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
    overwrite: Overwrite = False,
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
    from palm.inference.records import Keeper, flat, is_answer
    from palm.inference.tables import Destination

    if text and (file or reader):
        raise PalmError("Give either --text or a FILE, not both.")
    if overwrite and not output:
        raise PalmError("--overwrite is for the file of --output. Name one, or remove it.")
    options = file_options(reader)
    predictor = load(model, allow_plugins=allow_plugins, batch_size=batch_size, device=device)
    task = choose_heads(predictor, task, heads)
    answered: Iterator[tuple[Row, Answer]]
    if text:
        rows = as_rows(text, Source("--text", unit="row"))
        answered = zip(rows, predictor.predict(text, task, top_k=top_k), strict=True)
    else:
        answered = predictor.answer_file(file or "-", task, top_k=top_k, **options)
    codecs = [codec for name, codec in predictor.codecs.items() if not task or name in task]
    kept = Keeper(listed(keep), [head for codec in codecs for head in codec.targets])
    if output is None:
        for row, answer in answered:
            print_answer(kept(row) | answer)
        return
    inputs = [*([] if text else [file or "-"]), *data_files(model)]
    first = list(islice(answered, 1))
    is_earlier = partial(is_answer, example=first[0][1] if first else {})
    destination = Destination(output, inputs, overwrite=overwrite, is_earlier=is_earlier)
    shaped = flat if destination.is_table else dict
    count = destination.write(kept(row) | shaped(answer) for row, answer in chain(first, answered))
    say(f"Wrote {count:,} rows to {output}.")
