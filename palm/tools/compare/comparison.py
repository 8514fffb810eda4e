"""Whether training together helped each head, against the same head trained alone."""

import logging
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from palm.config.schema import Job
from palm.errors import PalmError, each_once, filtered
from palm.files.folders import remove, tidy, write_json
from palm.files.locking import sole_writer
from palm.inference.differences import difference, least_margin
from palm.job.reading import JobSource, read_job
from palm.model.opening import open_predictor
from palm.tools.compare import private_layers
from palm.tools.compare.costs import estimate_seconds, measure_costs
from palm.tools.compare.design import Design, design_for
from palm.tools.compare.trials import Trial
from palm.tools.experiments import refuse_workers, without_repeated_messages
from palm.tools.report import write_report
from palm.tools.report.files import FORMAT_VERSION
from palm.training.callbacks.callback import Callback
from palm.training.callbacks.out_of_domain import Rates, firing_rates, judge_rate

log = logging.getLogger(__name__)

MAX_SEEDS = 100


def compare(
    job: JobSource, *overrides: str, seeds: int = 3, ablate: bool = False, mend: bool = False
) -> dict[str, Any]:
    """Train a job and a matched baseline for each head, and give `compare/comparison.json`.

    Runs that are already in `<output>/compare` are used again, unless the job has changed for them.

    Args:
        seeds: How many times to train each model, with seeds from `trainer.seed` up.
        ablate: Also train the job without each auxiliary task in turn.
        mend: Then give hurt tasks more private layers, and write `compare/mended`.
    """
    return run_comparison(read_job(job, overrides), seeds=seeds, ablate=ablate, mend=mend)


def run_comparison(
    job: Job, *, seeds: int, ablate: bool, mend: bool = False, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    if type(seeds) is not int or not 1 <= seeds <= MAX_SEEDS:
        raise PalmError(f"seeds should be a whole number from 1 to {MAX_SEEDS}, not {seeds!r}.")
    refuse_workers("Start `palm compare` without a launcher.")
    with ExitStack() as held:
        held.enter_context(without_repeated_messages())
        held.enter_context(filtered(Design.__module__, each_once()))
        design = design_for(job, seeds=seeds, ablate=ablate)
        design.protect_teachers()
        if mend:
            private_layers.check_possible(design)
        if seeds == 1:
            log.warning("With one seed, the intervals cover the choice of rows but not of seeds.")
        busy = f"Another comparison is writing {design.folder}. Let it end."
        held.enter_context(sole_writer(design.folder, busy))
        tidy(design.folder, ["comparison.json", "timing.json", "report.html"])
        _train(design, callbacks)
        comparison = _summarise(design)
        if mend:
            comparison["mended"] = private_layers.search(design, callbacks)
        write_json(design.folder / "comparison.json", comparison)
        write_report(design.folder)
    return comparison


def _train(design: Design, callbacks: Sequence[Callback]) -> None:
    trials = design.trials()
    pending = [trial for trial in trials if not trial.is_done]
    for trial in trials:
        # A kill may have come between a run's results and its tidying.
        trial.check_inputs() if trial in pending else trial.tidy()
    models = ["the joint model", *(f"{head} alone" for head in design.alone)]
    models += [f"all but {task}" for task in design.without]
    seeds = len(design.joint)
    log.info(
        f"Plan: {', '.join(models)}; {seeds} seed{'s' * (seeds > 1)} each. "
        f"{len(trials)} runs, of which {len(trials) - len(pending)} are done."
    )
    if stale := [trial.name for trial in pending if trial.is_stale]:
        log.warning(
            f"The job or its files have changed. These runs are replaced: {', '.join(stale)}"
        )
    if not pending:
        return
    minutes = estimate_seconds(design.trainer, pending) / 60
    spell = f"about {minutes / 60:.1f} hours" if minutes > 90 else f"about {minutes:.0f} minutes"
    log.info(f"Estimated time: {spell if minutes >= 1.5 else 'a minute or so'}.")
    # They describe runs that are about to change.
    for name in ("comparison.json", "report.html") if stale else ():
        remove(design.folder / name)
    for number, trial in enumerate(pending, 1):
        log.info(f"Run {number} of {len(pending)}: {trial.name}")
        trial.train(callbacks)


def _summarise(design: Design) -> dict[str, Any]:
    heads = {
        head: _judge(design, head, "alone", design.alone[head])
        | {"metric": design.metric(head), "split": split, "rows": design.rows(head, split)}
        for head, split in design.splits.items()
    }
    timing = design.folder / "timing.json"
    return {
        "format_version": FORMAT_VERSION,
        "heads": heads,
        "seeds": len(design.joint),
        "on_other_tasks": _on_other_tasks(design),
        "costs": measure_costs(design.joint, list(design.alone.values()), design.corpora, timing),
        "affinity": _mean_affinity(design.joint) if design.job.trainer.affinity else None,
        "ablations": {
            task: {head: _judge(design, head, "without", trials) for head in design.splits}
            for task, trials in design.without.items()
        },
    }


def _judge(design: Design, head: str, side: str, others: Sequence[Trial]) -> dict[str, Any]:
    metric = design.metric(head)
    joint, other = ([t.scores(head, metric) for t in trials] for trials in (design.joint, others))
    found, lower = difference(joint, other), design.lower_is_better(head)
    least = least_margin(other[0][0], lower, design.rows(head, design.splits[head]))
    found = found._replace(
        low=min(found.low, found.mean - least), high=max(found.high, found.mean + least)
    )
    return {
        "joint": fmean(scores[0] for scores in joint),
        side: fmean(scores[0] for scores in other),
        "difference": found.mean,
        "interval": [found.low, found.high],
        "verdict": found.verdict(lower_is_better=lower),
    }


def _on_other_tasks(design: Design) -> dict[str, dict[str, Any]]:
    """Each head's firing rate on the other tasks' text, in the joint model and alone."""

    def rates(trials: Sequence[Trial], heads: Collection[str]) -> Rates:
        models = (open_predictor(trial.run.path, allow_plugins=True) for trial in trials)
        seeds = [firing_rates(model, heads, design.trainer.tasks) for model in models]
        return {
            head: {task: fmean(seed[head][task] for seed in seeds) for task in by_task}
            for head, by_task in seeds[0].items()
        }

    found = {}
    for head, joint in rates(design.joint, design.splits).items():
        alone = rates(design.alone[head], [head]).get(head, {})
        found[head] = {task: judge_rate(share, alone.get(task)) for task, share in joint.items()}
    return found


def _mean_affinity(trials: Sequence[Trial]) -> dict[str, Any]:
    runs = [trial.record.affinity for trial in trials if trial.record.affinity]

    def mean(row: int, column: int) -> float | None:
        cells = [cell for run in runs if (cell := run.matrix[row][column]) is not None]
        return fmean(cells) if cells else None

    places = range(len(runs[0].heads))
    matrix = [[mean(row, column) for column in places] for row in places]
    return {"heads": runs[0].heads, "matrix": matrix, "probes": sum(run.probes for run in runs)}
