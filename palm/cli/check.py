"""`palm check`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from palm.cli.options import AsJson, JobFile, Overrides
from palm.cli.terminal import print_json, print_table, say

_SHOWN_SUSPECTS = 20


def check(
    job: JobFile,
    overrides: Overrides = None,
    as_json: AsJson = False,
    suspects: Annotated[
        bool, typer.Option("--suspects", help="Rank the rows whose labels are probably wrong.")
    ] = False,
) -> None:
    """Audit a job's data, and refuse whatever `train` would."""
    from palm.job.reading import read_job

    valid = read_job(job, overrides or [])
    from palm.tools.check.audit import audit

    found = audit(valid, suspects=suspects)
    if as_json:
        print_json(found)
        return
    _print_tables(found["tasks"])
    if len(found["stages"]) > 1:
        print_table(
            ["stage", "rows", "updates"], ([*one.values()] for one in found["stages"]), "Stages"
        )
    if suspects:
        _print_suspects(**found["suspects"])
    for warning in found["warnings"]:
        say(f"warning: {warning}", "yellow")
    say("The job and its data are in order.")


def _print_tables(tasks: dict[str, Any]) -> None:
    further = [s for s in ("weak", "unlabelled") if any(s in t["rows"] for t in tasks.values())]
    splits = ("train", *further, "dev", "test")
    print_table(
        ["task", *splits, "updates", "passes"],
        (
            [name, *map(task["rows"].get, splits), task["updates"], round(task["passes"], 2)]
            for name, task in tasks.items()
        ),
        "Rows",
        decimals=2,
    )
    print_table(
        [
            "task",
            "batch",
            "encoder's rate",
            "heads' rate",
            "private layers",
            "initialised by a fit",
        ],
        (
            [name, *map(_setting, task["training"].values())]
            for name, task in tasks.items()
            if task["updates"]
        ),
        "Training",
    )
    trained = {name: task for name, task in tasks.items() if "lengths" in task}
    print_table(
        ["task", "median", "95%", "longest", "max_length", "rows over", "unknown %"],
        ([n, *t["lengths"].values(), 100 * t["unknown_token_rate"]] for n, t in trained.items()),
        "Tokens in a training row",
        decimals=2,
    )
    print_table(
        ["head", "rows", "labels", "commonest", "rarest"],
        (
            [name, head["labelled"], len(head["labels"]) or None, *_extremes(head["labels"])]
            for task in tasks.values()
            for name, head in task["heads"].items()
        ),
        "Labels",
    )


def _print_suspects(heads: dict[str, list[dict[str, Any]]], left_out: dict[str, str]) -> None:
    from palm.targets.mistakes import around

    for head, rows in heads.items():
        print_table(
            ["row", "text", "given", "likely", "doubt"],
            (
                [
                    f"{Path(row['file']).name}:{row['line']}",
                    around(row["text"], 0),
                    *(", ".join(row[key]) for key in ("given", "likely")),
                    row["doubt"],
                ]
                for row in rows[:_SHOWN_SUSPECTS]
            ),
            f"Suspects of {head}",
            decimals=2,
        )
        rest = " --json lists them all." * (len(rows) > _SHOWN_SUSPECTS)
        say(f"Head {head!r} has {len(rows):,} suspects.{rest}")
    for head, why in left_out.items():
        say(f"Head {head!r} is not searched for suspects: {why}.")


def _setting(value: Any) -> Any:
    return (
        ", ".join(value)
        if isinstance(value, list)
        else f"{value:g}"
        if isinstance(value, float)
        else value
    )


def _extremes(counts: dict[str, int]) -> list[str | None]:
    described = [f"{label} ({count:,})" for label, count in counts.items()]
    return [described[0], described[-1]] if described else [None, None]
