"""Scoring a task in mid-run, by the same path that serves predictions."""

from palm.attrs import Arrays
from palm.inference.predictor import Predictor
from palm.inference.scoring import Scored
from palm.training.learner import Learner
from palm.training.task import Task


def score_task(
    learner: Learner, task: Task, split: str, most: int | None = None
) -> dict[str, Scored]:
    """Each worker answers its share of the rows, and all get every answer once."""
    program, route, workers = learner.program(task, "predict"), task.route, learner.workers

    def run(inputs: Arrays, heads: tuple[str, ...]) -> dict[str, Arrays]:
        return learner.model.to_arrays(program(inputs).outputs)

    batch_size = task.options.batch_size or learner.settings.batch_size
    predictor = Predictor({task.name: route}, run, batch_size=batch_size)
    annotated = task.corpus.held_out[split]
    annotated = annotated.sample(most) if most else annotated
    own = annotated.examples[workers.rank :: workers.count]
    with learner.model.mode(training=False):
        shares = workers.gather(predictor.answer([[(route, example)] for example in own]))
    rows = range(len(annotated.examples))
    return annotated.beside([shares[i % workers.count][i // workers.count] for i in rows], route)
