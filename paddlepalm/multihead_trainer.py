"""The trainer of several tasks on one backbone."""

# The original subclass changed the signatures of its methods, and scripts rely on that.
# mypy: disable-error-code="override"

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from paddlepalm.bridge.arguments import amount, is_training
from paddlepalm.bridge.declarations import Arrays
from paddlepalm.bridge.feed import Feed
from paddlepalm.trainer import LossHandle, Trainer
from palm.config.schema import TaskOptions
from palm.config.section import validate
from palm.config.settings import Settings
from palm.datasets.mixing import Plan
from palm.errors import PalmError, suggest

TASK_ID = "__task_id"

Readers = Sequence[Any] | Mapping[str, Any]


class MultiHeadTrainer(Trainer):
    """Its members become one scope. Each task gets exactly its quota, in a seeded order."""

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        super().__init__("multi-task")
        self._members = {trainer.name: trainer for trainer in trainers}
        if not trainers or len(self._members) != len(trainers):
            raise PalmError("MultiHeadTrainer takes a list of trainers with different names.")
        self._planned: list[int] = []
        self._reference: Trainer | None = None
        self._position = 0
        self._mixed: Iterator[Arrays] = iter(())
        for trainer in trainers:
            if trainer._session.learning or trainer._session.scope.step:
                raise PalmError(
                    f"The trainer of {trainer.name!r} has an optimizer of its own. Make the "
                    "MultiHeadTrainer first, and call build_backward on that."
                )
            self._session.scope.absorb(trainer._session.scope)
        for trainer in trainers:
            trainer._owner = self._owner_of(trainer)
            for network in trainer._session.networks():
                if network.task == trainer.name:
                    self._session.add(network, trainer._owner)
            trainer._session = self._session

    @property
    def overall_train_steps(self) -> int:
        """The sum of all quotas, which is also the length of the run."""
        return len(self._order())

    @property
    def num_examples(self) -> int:
        return self._sampling_reference.num_examples

    @property
    def num_epochs(self) -> float | None:
        return self._mixed_epochs

    @property
    def steps_pur_epoch(self) -> int:
        return self._sampling_reference.steps_pur_epoch

    @property
    def cur_train_step(self) -> int:
        return self._session.scope.step

    @property
    def cur_train_epoch(self) -> int:
        return self._sampling_reference.cur_train_epoch

    def build_forward(self) -> LossHandle:
        for name in self._members:
            self._session.network(name, training=True)
        return LossHandle("loss")

    def build_predict_forward(self) -> None:
        for name in self._members:
            self._session.network(name, training=False)

    def fit_readers_with_mixratio(
        self, readers: Readers, sampling_reference: str, num_epochs: float, phase: str = "train"
    ) -> Iterator[Arrays]:
        """A task's quota is `num_epochs` × its `mix_ratio` × the reference's steps per epoch."""
        if not is_training(phase):
            raise PalmError("Tasks are mixed for training only. Use merge_inference_readers.")
        reference, epochs = self._member(sampling_reference), amount("num_epochs", num_epochs)
        for task, reader in self._pair(readers):
            if getattr(reader, "_num_epochs", None) is not None:
                raise PalmError(
                    f"Load the data of task {task.name!r} with num_epochs=None: the mix decides "
                    "how often each task is read."
                )
            task._fit(reader, training=True, endless=True)
            task._fitted_at = 0
        size = max(reference.steps_pur_epoch, 1)
        ratios = {name: task.mix_ratio for name, task in self._members.items() if task.mix_ratio}
        if not any(int(round(epochs * ratio * size, 6)) for ratio in ratios.values()):
            raise PalmError("No task would get an update. Raise num_epochs or a mix_ratio.")
        options = {name: TaskOptions(mix_ratio=ratio) for name, ratio in ratios.items()}
        seed = getattr(reference._feeds[True].reader, "seed", None) or 0
        settings = validate(Settings, {"epochs": epochs, "batch_size": 1, "seed": seed})
        plan = Plan(dict.fromkeys(ratios, size), options, settings)
        index = {name: number for number, name in enumerate(self._members)}
        self._planned = [index[plan.task_at(step)] for step in range(plan.steps)]
        self._reference, self._mixed_epochs = reference, num_epochs
        for task in self._tasks:
            task._mixed_epochs = epochs * task.mix_ratio * size / max(task.steps_pur_epoch, 1)
        self._resume()
        self._seek(self.cur_train_step)
        self._mixed = self._mix()
        return self._mixed

    def fit_reader(self, reader: Any, phase: str = "train") -> Iterator[Arrays]:
        raise PalmError(
            "Use fit_readers_with_mixratio or merge_inference_readers for several tasks."
        )

    def get_one_batch(self, phase: str = "train") -> Arrays:
        if not is_training(phase):
            raise PalmError("Take batches for prediction from merge_inference_readers.")
        self._order()
        return next(self._mixed)

    def train_one_step(self, batch: Mapping[str, Any]) -> tuple[Arrays, int]:
        """The outputs, and the index of the task that the batch belongs to."""
        index = int(np.ravel(batch.get(TASK_ID, -1))[0])
        if not 0 <= index < len(self._members):
            raise PalmError(f"A batch needs {TASK_ID!r}, the index of one of the trainers.")
        return self._tasks[index].train_one_step(batch), index

    def train(self, print_steps: int = 5) -> None:
        self._seek(self.cur_train_step)
        left = max(self.overall_train_steps - self.cur_train_step, 0)
        self._train_on(islice(self._mix(), left), print_steps)

    def merge_inference_readers(self, readers: Readers) -> Callable[[str], Iterator[Arrays]]:
        """Gives a function from a task's name to a fresh pass over its batches."""
        for task, reader in self._pair(readers):
            task.fit_reader(reader, phase="predict")

        def batches_of(task_name: str) -> Iterator[Arrays]:
            fitted = self._member(task_name)._feed(training=False)
            return Feed(fitted.reader, fitted.network)

        return batches_of

    def predict_one_batch(self, task_name: str, batch: Mapping[str, Any]) -> Arrays:
        return self._member(task_name).predict_one_batch(batch)

    def predict(self, output_dir: str | Path | None = None, print_steps: int = 1000) -> Any:
        raise PalmError("Call predict on a task's own trainer, or use predict_one_batch here.")

    @property
    def _tasks(self) -> list[Trainer]:
        return list(self._members.values())

    @property
    def _sampling_reference(self) -> Trainer:
        if self._reference is None:
            raise PalmError("Call fit_readers_with_mixratio first.")
        return self._reference

    def _member(self, name: str) -> Trainer:
        if name not in self._members:
            raise PalmError(
                f"There is no task {name!r}. {suggest(name, self._members, noun='tasks')}"
            )
        return self._members[name]

    def _owner_of(self, task: Trainer) -> str:
        for _ in self._members:
            if task._owner == task.name:
                return task.name
            task = self._member(task._owner)
        raise PalmError(f"reuse_head_with goes round in a circle through task {task.name!r}.")

    def _pair(self, readers: Readers) -> list[tuple[Trainer, Any]]:
        if len(readers) != len(self._members):
            raise PalmError(f"Give one reader for each of the tasks {', '.join(self._members)}.")
        if isinstance(readers, Mapping):
            return [(self._member(name), reader) for name, reader in readers.items()]
        return list(zip(self._tasks, readers, strict=True))

    def _order(self) -> list[int]:
        """Each update's task. The last is a target's, so no auxiliary task delays the end."""
        if self._reference is None:
            raise PalmError("Call fit_readers_with_mixratio first.")
        order, tasks = self._planned, self._tasks
        targets = (at for at in reversed(range(len(order))) if not tasks[order[at]]._auxiliary)
        last = next(targets, None)
        if last is None:
            raise PalmError("Only auxiliary tasks would be trained. At least one must be a target.")
        order.append(order.pop(last))
        return order

    def _done_at(self, step: int) -> dict[Trainer, int]:
        order = self._order()
        rounds, rest = divmod(step, len(order))
        whole, part = Counter(order), Counter(order[:rest])
        return {task: rounds * whole[at] + part[at] for at, task in enumerate(self._tasks)}

    def _seek(self, step: int) -> None:
        self._position = step
        for task, done in self._done_at(step).items():
            task._feed(training=True).seek(done)

    def _resume(self) -> None:
        if self._reference is not None:
            self._position = max(self._position, self.cur_train_step)
            for task, done in self._done_at(self.cur_train_step).items():
                task._catch_up(done)

    def _mix(self) -> Iterator[Arrays]:
        while True:
            order = self._order()
            index = order[self._position % len(order)]
            self._position += 1
            yield {**self._tasks[index].get_one_batch(), TASK_ID: np.array([index], np.int64)}

    def _step(self, batch: Arrays) -> tuple[Trainer, Arrays]:
        outputs, index = self.train_one_step(batch)
        return self._tasks[index], outputs

    def _place(self, task: Trainer) -> str:
        return f"global step: {self.cur_train_step}, {task.name}: {super()._place(task)}"
