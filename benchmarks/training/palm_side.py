"""palm's side: a job, run by the real trainer. Its batching is timed too."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.training.cases import CLIP_NORM, GROUPED_BATCHES, LEARNING_RATE, WEIGHT_DECAY, Case
from benchmarks.training.products import product_seconds
from palm.job.building import build_trainer
from palm.job.data import read_data
from palm.job.reading import read_job


class PalmSide:
    """On the side "separate" each head is a task, and a token counts once for them all."""

    def __init__(self, case: Case, data: Path, scratch: Path, side: str) -> None:
        separate = side == "separate"
        task = {"train": str(case.train_file(data, scratch)), "reader": case.reader}
        groups = [{n: head} for n, head in case.heads.items()] if separate else [case.heads]
        self.case, self.passes = case, len(groups)
        steps = GROUPED_BATCHES if "grouped" in case.sides else case.rounds * case.steps
        job = read_job(
            {
                # The same work as the peer's: random heads on one whole encoder.
                "backbone": {"pretrained": case.model},
                "output": str(scratch / "run"),
                "tasks": {
                    f"task{n}": {**task, "heads": heads, "private_layers": 0}
                    for n, heads in enumerate(groups)
                },
                "trainer": {
                    "steps": (case.warm_up + steps) * self.passes,
                    "batch_size": case.batch_size,
                    "learning_rate": LEARNING_RATE,
                    "weight_decay": WEIGHT_DECAY,
                    "decay_words": False,
                    "head_start": "random",
                    "watch_heads": False,
                    "clip_norm": CLIP_NORM,
                    "precision": "bf16" if side == "bf16" else "fp32",
                    "device": "cpu",
                },
            },
            (),
        )
        self.trainer = build_trainer(job, read_data(job))
        if self.trainer.learner.kernels.name != "fused":
            raise SystemExit("The fused kernels did not load, so there is nothing to measure.")
        if side == "palm":
            self._write_batches(scratch / "batches.json")
        self.updates = self.trainer.updates()
        self.counts: list[int] = []

    def train(self, steps: int) -> float:
        self.counts = [update.tokens for update in islice(self.updates, steps * self.passes)]
        return sum(self.counts) / self.passes

    def time_products(self) -> float:
        """Those of the latest round."""
        return product_seconds(self.trainer, self.counts)

    def _write_batches(self, path: Path) -> None:
        """The rows that the trainer is about to draw, in order, for the peer to train on."""
        trainer, rows = self.trainer, []
        (task,) = trainer.tasks.values()
        for update in range(trainer.recipe.main.plan.steps):
            (batch,) = trainer.batches(task, *trainer.recipe.main.plan.rows_at(task.name, update))
            arrays = {"ids": batch.inputs["input_ids"]}
            arrays |= {head: labels["labels"] for head, labels in batch.labels.items()}
            for index, length in enumerate(batch.inputs["attention_mask"].sum(1)):
                rows.append({name: _cut(array[index], length) for name, array in arrays.items()})
        classes = {name: len(head.target.labels) for name, head in task.heads.items()}  # type: ignore[attr-defined]
        path.write_text(json.dumps({"classes": classes, "rows": rows}))


def _cut(values: np.ndarray, length: int) -> Any:
    return (values[:length] if values.ndim else values).tolist()
