"""`palm train`."""

from typing import TYPE_CHECKING, Annotated

import typer

from palm.cli.migrate import is_old_job, train_old_job
from palm.cli.options import JobFile, Overrides
from palm.cli.terminal import print_groups, print_scores, print_table, say
from palm.errors import PalmError

if TYPE_CHECKING:
    from palm.tools.cross_validation import Figures


def train(
    job: JobFile,
    overrides: Overrides = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run in the output folder.")
    ] = False,
    workers: Annotated[int, typer.Option(min=1, help="Processes to train with.")] = 1,
    folds: Annotated[
        int | None,
        typer.Option(min=2, metavar="K", help="Cross-validate, then train on all rows."),
    ] = None,
) -> None:
    """Train a job, evaluate it and save the model."""
    from palm import api
    from palm.cli.progress import Progress
    from palm.job.reading import read_job
    from palm.training.run.signals import Interrupted

    if is_old_job(job):
        if resume or folds or workers > 1:
            raise PalmError(
                f"{job} is a PaddlePALM job. Run `palm migrate` on it to use that option."
            )
        train_old_job(job, overrides or [], overwrite=overwrite)
        return
    valid = read_job(job, overrides or [])
    if workers > 1:
        if folds:
            raise PalmError("Folds are trained in one process. Leave out --workers or --folds.")
        from palm.cli.launch import run_workers

        flags = ["--resume"] * resume + ["--overwrite"] * overwrite
        raise typer.Exit(run_workers(workers, ["train", str(job), *(overrides or []), *flags]))
    from palm.job.running import is_leader

    try:
        with Progress() as progress:
            results = api.train(
                valid, resume=resume, overwrite=overwrite, folds=folds, callbacks=[progress]
            )
    except Interrupted as interruption:
        say(str(interruption), "yellow")
        raise typer.Exit(128 + interruption.number) from None
    if is_leader():
        if figures := results.get("cross_validation"):
            _print_folds(figures)
        baseline = results.get("baseline", {})
        print_scores({"dev": results["dev"], "dev baseline": baseline, "test": results["test"]})
        for split in ("dev", "test"):
            print_groups(results.get(f"{split}_by_group", {}), split)
        for note in results.get("notes", ()):
            say(note)
        say(f"Saved the model of step {results['model_step']:,} in {valid.output}")
        if failed := results.get("at_baseline"):
            say(f"It does not beat the baseline with {', '.join(map(repr, failed))}.", "yellow")


def _print_folds(figures: "Figures") -> None:
    print_table(
        ["head", "rows", "metric", "mean", "std", "lowest", "highest"],
        (
            [
                head,
                figures["rows"][head],
                metric,
                of["mean"],
                of["std"],
                min(of["scores"]),
                max(of["scores"]),
            ]
            for head, metrics in figures["heads"].items()
            for metric, of in metrics.items()
        ),
        f"Cross-validation, {figures['folds']} folds",
    )
    means = {
        head: {
            group: {metric: of["mean"] for metric, of in own.items()}
            for group, own in groups.items()
        }
        for head, groups in figures["by_group"].items()
    }
    print_groups(means, "mean of folds")
