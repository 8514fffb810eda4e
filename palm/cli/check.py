"""`palm check`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from palm.cli.options import AsJson, Overrides
from palm.cli.terminal import complain, print_json, print_table, say
from palm.errors import PalmError

if TYPE_CHECKING:
    from palm.tools.check.device import DeviceReport

_SHOWN_SUSPECTS = 20


def check(
    job: Annotated[Path | None, typer.Argument(metavar="[JOB]", help="A YAML job.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    suspects: Annotated[
        bool, typer.Option("--suspects", help="Rank the rows whose labels are probably wrong.")
    ] = False,
    device: Annotated[
        str | None, typer.Option(help="Compare a few updates on this device with the CPU's.")
    ] = None,
) -> None:
    """Audit a job's data, and refuse whatever `train` would. Or prove a device."""
    if job is None and (device is None or suspects):
        raise PalmError("Name a job to check, as in `palm check job.yaml`, or give only --device.")
    found: dict[str, Any] = {}
    if job is not None:
        from palm.job.reading import read_job

        valid = read_job(job, [*(overrides or []), *[f"trainer.device={device}"] * bool(device)])
        from palm.tools.check.audit import audit

        found = audit(valid, suspects=suspects)
        if not as_json:
            _print_audit(found, suspects)
    report = None
    if device is not None:
        from palm.tools.check.device import check_device

        found["device"] = asdict(report := check_device(device))
        if not as_json:
            _print_device(report)
    if as_json:
        print_json(found)
    if report and not report.passed:
        raise typer.Exit(1)


def _print_device(report: "DeviceReport") -> None:
    print_table(
        ["precision", "attention", "gap to the CPU", "allowed", "tokens/s"],
        (
            [
                trial.precision,
                trial.attention,
                "failed" if trial.gap is None else f"{trial.gap:.1e}",
                f"{trial.allowed:g}",
                round(trial.tokens_per_second),
            ]
            for trial in report.trials
        ),
        f"A small encoder on {report.device}",
    )
    for trial in report.trials:
        if trial.error:
            say(f"In {trial.precision}: {trial.error}")
    if report.passed:
        say(f"{report.device} trains as the CPU does. Jobs on it train in {report.precision}.")
    elif report.trials[-1].passed:
        complain(f"{report.device} fails in {report.precision}. Set trainer.precision: fp32.")
    else:
        complain(f"{report.device} does not train as the CPU does. Set trainer.device: cpu.")


def _print_audit(found: dict[str, Any], suspects: bool) -> None:
    _print_tables(found["tasks"])
    if "teachers" in found:
        print_table(["head", "teacher"], map(list, found["teachers"].items()), "Teachers")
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
    return [described[0], described[-1]] if any(counts.values()) else [None, None]
