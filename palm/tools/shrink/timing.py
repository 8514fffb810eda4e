"""How fast a model answers, roughly, to set its smaller forms beside it."""

import math
import time

from palm.inference.predictor import Predictor
from palm.training.trainer import MultiHeadTrainer

_ROWS, _ROUNDS = 64, 3


def rows_a_second(trainer: MultiHeadTrainer) -> float:
    """Of dev rows, each answered by its own task, in the quickest of a few rounds."""
    tasks = [task for task in trainer.tasks.values() if not task.options.auxiliary]
    codecs = {task.name: task.codec for task in tasks}
    work = [
        [(codecs[task.name], example)]
        for task in tasks
        for example in task.corpus.held_out["dev"].examples[:_ROWS]
    ]
    predictor, quickest = Predictor(codecs, trainer.model.predict), math.inf
    for _ in range(_ROUNDS):
        started = time.perf_counter()
        predictor.answer(work)
        quickest = min(quickest, time.perf_counter() - started)
    return len(work) / quickest
