"""`palm tune`."""

import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len

from palm.cli.options import AsJson, JobFile
from palm.cli.terminal import print_json, print_table, say, stdout
from palm.errors import PalmError, require_extra

if TYPE_CHECKING:
    from palm.tools.report.records import StudySummary

_USUAL_TRIALS = 10


def tune(
    job: JobFile,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=RANGE]...",
            help="LOW..HIGH, as in trainer.learning_rate=1e-5..1e-3; choices, as in "
            "trainer.batch_size=8,16; or one value for all trials. With no range: the rates, the "
            "length and each task's share.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"How many the study should have in all. [default: {_USUAL_TRIALS}]"
        ),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Begin no trial after this long, in place of --trials.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the study in the output folder.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Search for the settings that score best on dev, and keep that job and its model."""
    require_extra("tune", "palm tune", "optuna")
    from palm.tools.tune.ranges import read_search

    if trials and minutes is not None:
        raise PalmError("Give either --trials or --minutes, not both.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise PalmError(f"--minutes should be a number above 0, not {minutes:g}.")
    valid, ranges = read_search(job, arguments or [])
    from palm.cli.progress import Progress
    from palm.tools.tune.search import search

    trials = trials or (None if minutes else _USUAL_TRIALS)
    try:
        study = search(
            valid, ranges, trials=trials, minutes=minutes, overwrite=overwrite, watcher=Progress
        )
    except KeyboardInterrupt as interruption:
        again = "Without --overwrite, the" if overwrite else "The"
        say(f"Stopped. {again} same command goes on from here.", "yellow")
        raise typer.Exit(128 + getattr(interruption, "number", 2)) from None
    print_json(study) if as_json else _print_trials(study)
    _conclude(study, Path(valid.output, "tune"))


def _print_trials(study: "StudySummary") -> None:
    from palm.tools.report.study_cards import rule_in_words, shown, state_of

    keys = [key.removeprefix("trainer.").removeprefix("tasks.") for key in study["ranges"]]
    values = [[shown(one["values"][key]) for key in study["ranges"]] for one in study["trials"]]
    # With spaces to wrap at, so that several fit a terminal.
    names = [key.replace(".", " ").replace("_", " ") for key in keys]
    words = ["pruned", *" ".join(names).split(), *(value for row in values for value in row)]
    # The table narrows its columns alike, the state's too, even until numbers break in two.
    column = max(map(cell_len, words)) + len(" | ")
    if len("| trial | 0.0000 |") + column * (len(names) + 1) > stdout.width:
        names = ["settings"]
        values = [[" ".join(map("{}={}".format, keys, row))] for row in values]
    rows = [
        [one["number"], *row, one["score"], state_of(study, one)]
        for one, row in zip(study["trials"], values, strict=True)
    ]
    print_table(["trial", *names, "score", ""], rows)
    say(f"The score is {rule_in_words(study)}.")


def _conclude(study: "StudySummary", folder: Path) -> None:
    from palm.tools.report.study_cards import verdict

    if all(trial["state"] == "failed" for trial in study["trials"]):
        raise PalmError(
            f"Every trial has failed, the last with: {study['trials'][-1]['error']}\n"
            "Fix the job or the ranges, and start anew with --overwrite."
        )
    say(verdict(study))
    if study["best"]:
        say(f"It is the job with {shlex.join(study['trials'][study['best']]['overrides'])}")
    if study["best"] is None:
        say(f"Wrote {folder / 'report.html'}")
    elif (folder / "model").is_dir():
        say(f"The best job.yaml, its model and report.html are in {folder}")
    else:
        again = shlex.join(["palm", "train", str(folder / "job.yaml")])
        say(f"warning: {folder / 'model'} is gone. To train it again: {again}", "yellow")
