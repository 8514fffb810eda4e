"""`palm predict`."""

from typing import Annotated

import typer

from palm.cli.options import (
    AllowPlugins,
    BatchSize,
    ModelFolder,
    ReaderKeys,
    TaskName,
    file_options,
)
from palm.cli.terminal import print_json
from palm.errors import PalmError


def predict(
    model: ModelFolder,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Rows to answer; stdin by default.")
    ] = None,
    task: TaskName = None,
    text: Annotated[list[str] | None, typer.Option(help="A text to answer; repeatable.")] = None,
    reader: ReaderKeys = None,
    batch_size: BatchSize = 32,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Print one line of JSON for each row, in order."""
    from palm.api import load

    if text and (file or reader):
        raise PalmError("Give either --text or a FILE, not both.")
    options = file_options(reader)
    predictor = load(model, allow_plugins=allow_plugins, batch_size=batch_size)
    if text:
        answers = iter(predictor.predict(text, task))
    else:
        answers = predictor.predict_file(file or "-", task, **options)
    for answer in answers:
        print_json(answer)
