"""`palm check`."""

from typing import Any

from palm.cli.options import AsJson, JobFile, Overrides
from palm.cli.terminal import print_json, print_table, say


def check(job: JobFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Audit a job's data, and refuse whatever `train` would."""
    from palm.job.reading import read_job

    valid = read_job(job, overrides or [])
    from palm.analysis.audit import audit

    found = audit(valid)
    if as_json:
        print_json(found)
        return
    _print_tables(found["tasks"])
    for warning in found["warnings"]:
        say(f"warning: {warning}", "yellow")
    say("The job and its data are in order.")


def _print_tables(tasks: dict[str, Any]) -> None:
    splits = ("train", "dev", "test")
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
        ["task", "batch", "encoder's rate", "heads' rate", "private layers", "fitted start"],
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
            for task in trained.values()
            for name, head in task["heads"].items()
        ),
        "Labels",
    )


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
