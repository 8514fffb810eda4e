"""`palm evaluate`."""

from typing import Annotated

import typer

from palm.cli.options import (
    AllowPlugins,
    AsJson,
    BatchSize,
    Device,
    ModelFolder,
    ReaderKeys,
    TaskNames,
    file_options,
)
from palm.cli.terminal import print_groups, print_json, print_scores, stderr


def evaluate(
    model: ModelFolder,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Labelled rows; - is stdin.")],
    task: TaskNames = None,
    as_json: AsJson = False,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Score each value apart.")
    ] = None,
    reader: ReaderKeys = None,
    batch_size: BatchSize = 32,
    device: Device = None,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Score a model on a labelled file, by head."""
    from palm.api import load

    options = file_options(reader)
    with stderr.status("Evaluating"):
        predictor = load(model, allow_plugins=allow_plugins, batch_size=batch_size, device=device)
        scored = predictor.score(file, task, keep=[by] if by else [], **options)
    if by:
        groups = {head: of_head.by(by, "--by") for head, of_head in scored.items()}
        print_json(groups) if as_json else print_groups(groups, by)
    else:
        scores = {head: of_head.metrics() for head, of_head in scored.items()}
        print_json(scores) if as_json else print_scores({"score": scores})
