"""How readily each head answers on the other tasks' text, which no score of its own shows."""

import logging
import math
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, cast

from palm.datasets.codec import Codec
from palm.datasets.rows import sample
from palm.heads.head import Start
from palm.inference.predictor import Predictor
from palm.model.trees import Tree
from palm.targets.protocols import MeasuresFiringRate, offers
from palm.training.callbacks.callback import Callback, Training
from palm.training.merged_stage import as_rows_for
from palm.training.task import Task

log = logging.getLogger(__name__)

Rates = dict[str, dict[str, float]]
"""By head, and by the task whose text it has answered."""

_ROWS = 100
_LEAST_RISE, _STANDARD_ERRORS = 0.05, 3


class OutOfDomain(Callback):
    """Compares each head's firing rate on other tasks' rows with that of a model of its own task.

    That is its lone model if the run has trained one or, for a kept head, the head as it starts.
    """

    def __init__(self) -> None:
        self._alone: Rates = {}

    def on_start(self, trainer: Training) -> None:
        if trainer.step == 0:
            kept = [head for head, start in trainer.recipe.starts.items() if start is Start.KEPT]
            self._alone = _rates(trainer, kept)

    def before_merge(self, trainer: Training) -> None:
        self._alone = _rates(trainer)

    def on_end(self, trainer: Training, results: dict[str, Any]) -> None:
        for head, rates in _rates(trainer).items():
            for other, share in rates.items():
                found = judge_rate(share, self._alone.get(head, {}).get(other))
                results.setdefault("on_other_tasks", {}).setdefault(head, {})[other] = found
                if found["strays"]:
                    task = next(task for task in trainer.tasks.values() if head in task.heads)
                    log.warning(
                        f"Head {head!r} may be unreliable on the text of task {other!r}: there "
                        f"{share:.0%} of {cast(Any, task.heads[head].target).boldness_of}, "
                        f"against {found['alone']:.0%} for its task alone. If it must answer "
                        f"such text, give task {task.name!r} some labelled rows of it."
                    )

    def get_extra_state(self) -> Tree:
        return self._alone

    def set_extra_state(self, state: Tree) -> None:
        self._alone = state


def judge_rate(share: float, alone: float | None) -> dict[str, Any]:
    """`strays` says whether it is over the lone model's beyond noise, if there is such a model."""
    if alone is None:
        return {"share": share, "alone": None, "strays": None}
    noise = _STANDARD_ERRORS * math.sqrt(alone * (1 - alone) / _ROWS)
    return {"share": share, "alone": alone, "strays": share > alone + max(noise, _LEAST_RISE)}


def firing_rates(predictor: Predictor, heads: Collection[str], tasks: Mapping[str, Task]) -> Rates:
    """Of these heads of a model, on some labelled rows of each task that does not train them."""
    texts = {name: own for name, task in tasks.items() if (own := task.corpus.labelled)}
    drawn = cache(lambda name: sample([texts[name]], _ROWS, seed=0))
    rates: Rates = {}
    for name, codec in predictor.codecs.items():
        for head, target in codec.targets.items() if not codec.auxiliary else ():
            if head not in heads or not offers(target, MeasuresFiringRate):
                continue
            own_codec = Codec(codec.reader, {head: codec.targets[head]})
            alone = Predictor({name: own_codec}, predictor.runtime)
            layer = tasks[name].heads[head]
            for other in [other for other in texts if not tasks[other].trains(layer)]:
                rows = list(filter(codec.reader.accepts, as_rows_for(codec.reader, drawn(other))))
                if answers := [answer[head] for answer in alone.answer(alone.encode(rows))]:
                    rates.setdefault(head, {})[other] = target.boldness(answers)
    return rates


def _rates(trainer: Training, heads: Collection[str] | None = None) -> Rates:
    """As the model is now, by default of all the heads that train."""
    tasks = trainer.tasks
    if heads is None:
        heads = [head for name in trainer.recipe.main.feeds for head in tasks[name].heads]
    codecs = {name: task.codec for name, task in tasks.items()}
    return firing_rates(Predictor(codecs, trainer.model.predict), heads, tasks)
