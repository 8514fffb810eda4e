"""`palm evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from palm.cli.options import (
    AllowPlugins,
    AsJson,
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
from palm.cli.terminal import print_groups, print_json, print_scores, print_table, say, stderr
from palm.errors import PalmError

if TYPE_CHECKING:
    from palm.datasets.scoring import Scored


def evaluate(
    model: ModelFolder,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Labelled rows; - is stdin.")],
    task: TaskNames = None,
    heads: HeadNames = None,
    as_json: AsJson = False,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Score each value apart.")
    ] = None,
    labels: Annotated[
        bool, typer.Option("--labels", help="Add precision and recall by label.")
    ] = False,
    mistakes: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="Write the wrong rows: .csv, .tsv, .jsonl, .parquet."),
    ] = None,
    overwrite: Overwrite = False,
    keep: KeptColumns = None,
    reader: ReaderKeys = None,
    batch_size: BatchSize = 32,
    device: Device = None,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Score a model on a labelled file, by head."""
    from palm.api import load
    from palm.inference.records import MISTAKE_COLUMNS, is_mistake, mistake_records
    from palm.inference.tables import Destination

    if (keep or overwrite) and not mistakes:
        flag = "--keep" if keep else "--overwrite"
        raise PalmError(f"{flag} is for the file of --mistakes. Name one, or remove it.")
    if labels and by:
        raise PalmError("Give either --labels or --by, not both.")
    options = file_options(reader)
    destination = mistakes and Destination(
        mistakes, [file, *data_files(model)], overwrite=overwrite, is_earlier=is_mistake
    )
    with stderr.status("Evaluating"):
        predictor = load(model, allow_plugins=allow_plugins, batch_size=batch_size, device=device)
        task, columns = choose_heads(predictor, task, heads), [by] if by else []
        scored = predictor.score(file, task, keep=columns, mistakes=bool(mistakes), **options)
    if destination:
        count = destination.write(mistake_records(scored, listed(keep)), MISTAKE_COLUMNS)
        say(f"Wrote {count:,} mistakes to {mistakes}.")
    if by:
        groups = {head: of_head.by(by, "--by") for head, of_head in scored.items()}
        print_json(groups) if as_json else print_groups(groups, by)
    else:
        scores = {head: of_head.metrics() for head, of_head in scored.items()}
        _print(scores, _by_label(scored) if labels else {}, as_json)


def _by_label(scored: dict[str, "Scored"]) -> dict[str, list[dict[str, Any]]]:
    from palm.datasets.scoring import label_scores
    from palm.targets.protocols import PairsLabels, offers

    found = {}
    for head, of_head in scored.items():
        if offers(of_head.target, PairsLabels):
            found[head] = label_scores(of_head.label_pairs())
        else:
            say(f"Head {head!r} has no labels to be scored one by one.")
    return found


def _print(scores: dict[str, Any], labels: dict[str, list[dict[str, Any]]], as_json: bool) -> None:
    if as_json:
        print_json(scores | {head: scores[head] | {"labels": of} for head, of in labels.items()})
        return
    print_scores({"score": scores})
    columns = ["label", "support", "precision", "recall", "f1"]
    for head, rows in labels.items():
        print_table(columns, ([row[column] for column in columns] for row in rows), head)
