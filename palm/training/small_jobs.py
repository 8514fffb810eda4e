"""The defaults for the usual job: a few hundred short texts, and heads that start near their goal.

Such a run has about a hundred updates. With less momentum, and a rate that is high only in the top
layers, 0.6 of the passes reach the same score. The numbers come from `benchmarks.little_data`.
"""

from collections.abc import Collection, Mapping

from palm.config.settings import AdamSpec
from palm.heads.head import Start
from palm.training.facts import Facts
from palm.training.task import Task

LITTLE_DATA = 2500
PASSES, _RATE = 0.6, 2.5
"""As shares of the usual ones."""
_MOST_RATE = 5e-4
"""An encoder that would need more, as BERT-Tiny and small ModernBERTs do, loses a point or two."""
FEWEST_EPOCHS = 2
OPTIMIZER = AdamSpec(type="adamw", beta1=0.7, beta2=0.99)
EMBEDDINGS_RATE = 0.26
"""As a share of the top layer's."""
PATIENCE = 2

_INFORMED = {Start.PROBE, Start.SEMI_SUPERVISED_PROBE, Start.PROBE_IF_LOW_VARIANCE, Start.NAMES}
_MOST_WINDOWS_A_ROW = 1.5
_SHORT_ROW = 24


def top_rate(usual_rate: float) -> float:
    return float(f"{usual_rate * _RATE:.1e}")


def is_small(starts: Mapping[str, Start], facts: Facts, usual_rate: float) -> bool:
    """A job that changes an earlier model is not, as it may train only some of the layers."""
    if not (facts.trained and facts.depth) or facts.extends or facts.kept:
        return False
    return top_rate(usual_rate) <= _MOST_RATE and all(
        facts.rows[name] + len(task.corpus.weak or ()) < LITTLE_DATA
        and {starts[head] for head in task.heads} <= _INFORMED
        and task.windows_a_row < _MOST_WINDOWS_A_ROW
        for name, task in facts.trained.items()
    )


def least_batch(task: Task) -> int:
    """Under about 200 tokens, an update's fixed costs outweigh its products."""
    return 16 if task.window_lengths.mean() < _SHORT_ROW else 8


def may_stop_early(written: Collection[str], facts: Facts) -> bool:
    """If palm has chosen the length, and dev would show any head that is still improving.

    The mean of several tasks would not. A head with class weights has its start among the
    evaluations, as one with weak labels has their stage, and it takes longer to pass those.
    """
    if {*written} & {"epochs", "steps", "patience", "eval_every", "keep_model", "best_metric"}:
        return False
    return len(facts.trained) == 1 and all(
        task.corpus.has_dev(name)
        and not (task.options.epochs or task.corpus.weak)
        and not getattr(head.target, "class_weights", None)
        for task in facts.trained.values()
        for name, head in task.heads.items()
    )
