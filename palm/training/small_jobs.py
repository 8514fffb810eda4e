"""The defaults for the usual job: a few hundred short texts, and heads that start near their goal.

Such a run has about a hundred updates. With less momentum each can be larger, and 0.6 of the
passes reach the same score. The numbers come from `benchmarks.little_data`.
"""

from collections.abc import Mapping

from palm.config.settings import AdamSpec
from palm.heads.head import Start
from palm.training.facts import Facts
from palm.training.task import Task

LITTLE_DATA = 2500
PASSES, RATE = 0.6, 1.75
"""As shares of the usual ones."""
FEWEST_EPOCHS = 2
PATIENCE = 2
OPTIMIZER = AdamSpec(type="adamw", beta1=0.7, beta2=0.99)

_INFORMED = {Start.PROBE, Start.SEMI_SUPERVISED_PROBE, Start.PROBE_IF_LOW_VARIANCE, Start.NAMES}
_MOST_WINDOWS_A_ROW = 1.5
_SHORT_ROW = 24


def small_tasks(starts: Mapping[str, Start], facts: Facts) -> set[str]:
    """One that is added to an earlier model is not, as it may train only some of the layers."""
    return {
        name
        for name, task in facts.trained.items()
        if not (facts.extends or facts.kept)
        and facts.rows[name] < LITTLE_DATA
        and {starts[head] for head in task.heads} <= _INFORMED
        and task.windows_a_row < _MOST_WINDOWS_A_ROW
    }


def least_batch(task: Task) -> int:
    """Under about 200 tokens, an update's fixed costs outweigh its products."""
    return 16 if task.window_lengths.mean() < _SHORT_ROW else 8
