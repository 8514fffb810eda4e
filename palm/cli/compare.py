"""`palm compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from palm.cli.options import AsJson, JobFile, Overrides
from palm.cli.terminal import print_json, print_table, say


def compare(
    job: JobFile,
    overrides: Overrides = None,
    seeds: Annotated[int, typer.Option(help="How many times to train each model.")] = 3,
    ablate: Annotated[
        bool, typer.Option("--ablate", help="Also leave out each auxiliary task in turn.")
    ] = False,
    mend: Annotated[
        bool, typer.Option("--mend", help="Give hurt tasks private layers until none is hurt.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Tell whether joint training helped each head, against that head trained alone."""
    from palm.job.reading import read_job

    valid = read_job(job, overrides or [])
    from palm.cli.progress import Progress
    from palm.tools.compare.comparison import run_comparison
    from palm.training.run.signals import Interrupted

    try:
        with Progress() as progress:
            found = run_comparison(
                valid, seeds=seeds, ablate=ablate, mend=mend, callbacks=[progress]
            )
    except Interrupted as interruption:
        say("Stopped. The same command goes on from here.", "yellow")
        raise typer.Exit(128 + interruption.number) from None
    if as_json:
        print_json(found)
    else:
        print_comparison(found)
    if mend:
        say(f"The job with those layers, and its model: {Path(valid.output, 'compare', 'mended')}")
    say(f"Wrote {Path(valid.output, 'compare', 'report.html')}")


def print_comparison(found: Mapping[str, Any]) -> None:
    heads, seeds = found["heads"], found["seeds"]
    title = f"Joint training against each head alone, over {seeds} seed{'s' * (seeds > 1)}"
    _print_verdicts(heads, heads, "alone", title)
    on_dev = [head for head, one in heads.items() if one["split"] == "dev"]
    if on_dev:
        say(f"Judged on dev, with the final weights, for want of a test file: {', '.join(on_dev)}")
    for task, ablated in found["ablations"].items():
        _print_verdicts(ablated, heads, "without", f"With and without the task {task}")
    rates = [
        [head, task, one["share"], one["alone"], "too high" * bool(one["strays"])]
        for head, by_task in found["on_other_tasks"].items()
        for task, one in by_task.items()
    ]
    if rates:
        columns = ["head", "on the text of", "joint", "alone", ""]
        print_table(
            columns, rates, "How often a head tags or labels the other tasks' text", decimals=3
        )
    joint, alone = found["costs"]["joint"], found["costs"]["alone"]
    costs = {
        "parameters": "parameters",
        "train_seconds": "seconds to train",
        "predict_seconds": f"seconds for all heads on {joint['predict_rows']} rows",
    }
    rows = [[name, joint[key], alone[key]] for key, name in costs.items()]
    print_table(["", "one model", "a model a head"], rows, "Costs", decimals=2)
    if found["affinity"]:
        names, matrix = found["affinity"]["heads"], found["affinity"]["matrix"]
        rows = [[name, *row] for name, row in zip(names, matrix, strict=True)]
        print_table(["", *names], rows, "Affinity (only a hint)", decimals=2)
    if "mended" in found:
        _print_private_layers(found["mended"])


def _print_private_layers(mended: Mapping[str, Any]) -> None:
    rows = [
        [head, one["alone"], one["mended"], "hurt" * one["hurt"]]
        for head, one in mended["heads"].items()
    ]
    print_table(["head", "alone", "mended", ""], rows, "With private layers, on dev", decimals=3)
    print_table(["task", "private layers"], mended["private_layers"].items())
    costs = {"parameters": "parameters", "predict_seconds": "seconds for all heads"}
    rows = [
        [name, *(side[key] for side in mended["costs"].values())] for key, name in costs.items()
    ]
    print_table(["", *mended["costs"]], rows, "What the layers cost", decimals=2)


def _print_verdicts(
    judged: Mapping[str, Any], heads: Mapping[str, Any], side: str, title: str
) -> None:
    rows = [
        [
            f"{head} {heads[head]['metric']}",
            one["joint"],
            one[side],
            "{:+.3f} +/- {:.3f}".format(one["difference"], one["interval"][1] - one["difference"]),
            one["verdict"],
        ]
        for head, one in judged.items()
    ]
    print_table(["head", "joint", side, "difference, 95%", "verdict"], rows, title, decimals=3)
