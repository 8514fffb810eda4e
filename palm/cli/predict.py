"""`palm predict`."""

from typing import Annotated

import typer

from palm.cli.options import (
    AllowPlugins,
    BatchSize,
    Device,
    ModelFolder,
    ReaderKeys,
    TaskNames,
    file_options,
)
from palm.cli.terminal import print_answer
from palm.errors import PalmError


def predict(
    model: ModelFolder,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Rows to answer; stdin by default.")
    ] = None,
    task: TaskNames = None,
    text: Annotated[list[str] | None, typer.Option(help="A text to answer; repeatable.")] = None,
    top_k: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Add each head's N best labels.")
    ] = None,
    reader: ReaderKeys = None,
    batch_size: BatchSize = 32,
    device: Device = None,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Print one line of JSON for each row, in order."""
    from palm.api import load

    if text and (file or reader):
        raise PalmError("Give either --text or a FILE, not both.")
    options = file_options(reader)
    predictor = load(model, allow_plugins=allow_plugins, batch_size=batch_size, device=device)
    if text:
        answers = iter(predictor.predict(text, task, top_k=top_k))
    else:
        answers = predictor.predict_file(file or "-", task, top_k=top_k, **options)
    for answer in answers:
        print_answer(answer)
