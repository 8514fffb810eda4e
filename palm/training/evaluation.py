"""Scoring a task in mid-run, by the same path that serves predictions."""

from collections.abc import Sequence
from typing import TypeVar

from palm.attrs import Arrays
from palm.datasets.scoring import Annotated, Scored
from palm.inference.passes import Runtime, run_examples
from palm.inference.predictor import Predictor
from palm.targets.confidence import MOST_DEV_ROWS, DevRow, spread
from palm.training.learner import Learner
from palm.training.recipe import Recipe
from palm.training.task import Task

T = TypeVar("T")


def score_task(
    learner: Learner, recipe: Recipe, task: Task, split: str, most: int | None = None
) -> dict[str, Scored]:
    annotated = task.corpus.held_out[split]
    return score_rows(learner, recipe, task, annotated.sample(most) if most else annotated)


def score_rows(
    learner: Learner, recipe: Recipe, task: Task, annotated: Annotated
) -> dict[str, Scored]:
    """Each worker answers its share of the rows, and all get every answer once."""
    codec, workers = task.codec, learner.workers
    run, batch_size = _runtime(learner, recipe, task)
    predictor = Predictor({task.name: codec}, run, batch_size=batch_size)
    own = annotated.examples[workers.rank :: workers.count]
    with learner.model.mode(training=False):
        shares = workers.gather(predictor.answer([[(codec, example)] for example in own]))
    return annotated.beside(_interleaved(shares), codec)


def dev_outputs(learner: Learner, recipe: Recipe, task: Task) -> dict[str, list[DevRow]]:
    """Each head's annotated dev rows with its raw outputs. All workers get them all."""
    dev, codec, workers = task.corpus.held_out["dev"], task.codec, learner.workers
    chosen = {
        head: spread([at for at, gold in enumerate(golds) if gold is not None], MOST_DEV_ROWS)
        for head, golds in dev.golds.items()
    }
    rows = sorted({at for of_head in chosen.values() for at in of_head})
    own = [(codec, dev.examples[at]) for at in rows[workers.rank :: workers.count]]
    run, batch_size = _runtime(learner, recipe, task)
    with learner.model.mode(training=False):
        shares = workers.gather(run_examples(run, own, batch_size))
    outputs = dict(zip(rows, _interleaved(shares), strict=True))
    return {
        head: [DevRow(dev.golds[head][at], outputs[at][head], dev.examples[at]) for at in of_head]
        for head, of_head in chosen.items()
    }


def _runtime(learner: Learner, recipe: Recipe, task: Task) -> tuple[Runtime, int]:
    """The task's model as a predictor runs it, and its batch size."""
    program = learner.program(task, "predict")

    def run(inputs: Arrays, heads: tuple[str, ...]) -> dict[str, Arrays]:
        return learner.model.to_arrays(program(inputs).outputs)

    return run, recipe.batch_size(task.name)


def _interleaved(shares: Sequence[Sequence[T]]) -> list[T]:
    return [shares[at % len(shares)][at // len(shares)] for at in range(sum(map(len, shares)))]
