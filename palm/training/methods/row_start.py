"""Showing training rows to the heads that take their first weights from them."""

from palm.training.loop import Loop
from palm.training.methods.head_start import labelled_vectors

_MOST_ROWS, _ROWS_A_LABEL = 4096, 10


def start_from_rows(trainer: Loop) -> None:
    """Every worker draws the same rows."""
    for task in [task for task in trainer.tasks.values() if trainer.plan.quotas[task.name]]:
        for name in [name for name, head in task.heads.items() if head.starts_from_rows]:
            head = task.heads[name]
            most = max(_MOST_ROWS, _ROWS_A_LABEL * len(getattr(head.target, "labels", ())))
            head.start(*labelled_vectors(trainer, task, name, most))
            trainer.workers.align(head)
