"""What is searched when no range is given: rates, length and shares, around the job's own."""

from optuna.distributions import FloatDistribution, IntDistribution

from palm.config.schema import Job
from palm.datasets.mixing import counts_epochs
from palm.tools.tune.ranges import Interval, Range
from palm.training.callbacks.callback import Training

_RATES, _LENGTHS, _SHARES = 4, 2, 3
"""How many times lower or higher each may be."""


def usual_space(job: Job, trainer: Training) -> tuple[dict[str, Range], dict[str, float]]:
    """The ranges, and the job's own value in each. `trainer` is that of the job as it stands."""
    centres = {key: (rate, _RATES) for key, rate in _rates(trainer).items()}
    centres |= {key: (length, _LENGTHS) for key, length in _lengths(job, trainer).items()}
    centres |= {key: (share, _SHARES) for key, share in _shares(job, trainer).items()}
    ranges: dict[str, Range] = {key: _around(key, *centre) for key, centre in centres.items()}
    return ranges, {key: value for key, (value, _) in centres.items()}


def _rates(trainer: Training) -> dict[str, float]:
    """Of the parts that are not frozen."""
    learning = {
        "head_learning_rate" if name.startswith("heads.") else "learning_rate"
        for name, parameter in trainer.model.named_parameters()
        if not parameter.stop_gradient
    }
    rates = {key: getattr(trainer.settings, key) for key in sorted(learning, reverse=True)}
    return {f"trainer.{key}": rate for key, rate in rates.items() if rate}


def _lengths(job: Job, trainer: Training) -> dict[str, float]:
    settings, options = trainer.settings, {name: trainer.tasks[name].options for name in job.tasks}
    if settings.steps:
        return {"trainer.steps": settings.steps}
    epochs = settings.epochs or 1
    if _counts_epochs(trainer) and (len(options) > 1 or any(o.epochs for o in options.values())):
        # A task's passes over its rows are then also its share.
        # A task that dev cannot speak for would only ever be starved.
        judged = {n: own for n, own in options.items() if own.auxiliary or job.tasks[n].dev}
        return {f"tasks.{name}.epochs": own.epochs or epochs for name, own in judged.items()}
    return {"trainer.epochs": epochs}


def _shares(job: Job, trainer: Training) -> dict[str, float]:
    if _counts_epochs(trainer) or len(job.tasks) == 1:
        return {}
    if trainer.settings.temperature != 1:
        return {"trainer.temperature": trainer.settings.temperature}
    main = next(name for name, task in job.tasks.items() if not task.auxiliary)
    ratios = {name: task.mix_ratio or 1.0 for name, task in job.tasks.items()}
    if not any(task.mix_ratio for task in job.tasks.values()):
        sizes = trainer.recipe.main.plan.epoch_updates
        ratios = {name: float(f"{sizes[name] / sizes[main]:.2g}") for name in job.tasks}
    return {f"tasks.{name}.mix_ratio": ratio for name, ratio in ratios.items() if name != main}


def _counts_epochs(trainer: Training) -> bool:
    return counts_epochs({n: task.options for n, task in trainer.tasks.items()}, trainer.settings)


def _around(key: str, value: float, factor: int) -> Interval:
    if key == "trainer.steps" or (isinstance(value, int) and value >= 2 * factor):
        return IntDistribution(max(int(value) // factor, 1), int(value) * factor, log=True)
    return FloatDistribution(
        float(f"{value / factor:.3g}"), float(f"{value * factor:.3g}"), log=True
    )
