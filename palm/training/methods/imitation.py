"""An encoder learns to give, for every token, the vector that another of its width gives.

This needs no labels and knows no head, so it teaches every kind of task from any text.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from palm.attrs import TOKEN_IDS, Arrays
from palm.backbones.backbone import Backbone, Tensors
from palm.datasets.dataset import Batch
from palm.heads.head import Head, Loss
from palm.heads.layers import TOKEN_VECTORS
from palm.model.model import Model, to_tensors
from palm.runtime import Tensor, paddle
from palm.training.callbacks import Callback
from palm.training.loop import Loop
from palm.training.task import Task

_MOST_REMEMBERED_BYTES = 512 << 20

Key = tuple[str | None, bytes]
"""The task whose private layers a window goes through, if any, and its ids."""


class _Follower(Head):
    """Its loss is the squared distance to the teacher's vectors, as a share of their spread."""

    inputs = {**TOKEN_VECTORS, "mask": TOKEN_IDS}

    def build(self, backbone: Backbone) -> None:
        """It has no layers."""

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        return dict(inputs)

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        real, gaps = outputs["mask"].astype("float32"), outputs["tokens"] - labels["vectors"]
        return Loss(((gaps * gaps).sum(-1) * real).sum() / labels["spread"].sum(), real.sum())


class Imitation(Callback):
    """`teacher` has the student's tasks and tokenizer. It may teach several students in turn."""

    def __init__(self, teacher: Model, weight: float) -> None:
        self.teacher, self.weight = teacher, weight
        self._remembered: dict[Key, np.ndarray] = {}
        self._followers: dict[str, str] = {}
        self._bytes = 0

    @contextmanager
    def teaching(self, student: Loop) -> Iterator[None]:
        """For a while each task has one more head, in both models, which reads as the others do."""
        tasks = {_name(student, task): task for task in student.tasks.values()}
        for name, task in tasks.items():
            self._followers |= dict.fromkeys(task.heads, name)
            task.heads[name] = head = _Follower(weight=self.weight)
            task.losses[name] = head.loss
            for model in (student.model, self.teacher):
                model.heads[name] = head
                if task.name in model.private:
                    model.task_of[name] = task.name
        student.callbacks.append(self)
        try:
            yield
        finally:
            student.callbacks.remove(self)
            for name, task in tasks.items():
                del task.heads[name], task.losses[name]
                for model in (student.model, self.teacher):
                    del model.heads[name]
                    model.task_of.pop(name, None)

    def on_batch(self, trainer: Loop, task: Task, batch: Batch) -> None:
        name, real = _name(trainer, task), batch.inputs["attention_mask"] == 1
        tokens = np.concatenate(self._vectors(batch.inputs, name), dtype=np.float32)
        vectors = np.zeros((*real.shape, tokens.shape[1]), np.float32)
        vectors[real] = tokens
        spread = tokens.var(axis=0).sum(keepdims=True) + np.float32(1e-6)
        batch.labels[name] = {"vectors": vectors, "spread": spread}
        batch.labelled |= {name}

    def predict(self, inputs: Arrays, heads: Sequence[str]) -> dict[str, Arrays]:
        """The teacher's answers for one task, while it teaches. Its vectors are kept on the way."""
        follower = self._followers[heads[0]]
        with self.teacher.mode(training=False), paddle.no_grad():
            outputs = self.teacher(to_tensors(inputs), [*heads, follower])
        self._remember(inputs, follower, outputs.pop(follower)["tokens"].numpy())
        return self.teacher.to_arrays(outputs)

    def _vectors(self, inputs: Arrays, follower: str) -> list[np.ndarray]:
        """Of each window's tokens."""
        keys = self._keys(inputs, follower)
        found = {key: self._remembered[key] for key in keys if key in self._remembered}
        if new := [at for at, key in enumerate(keys) if key not in found]:
            unseen = {name: array[new] for name, array in inputs.items()}
            with self.teacher.mode(training=False), paddle.no_grad():
                given = self.teacher.features(to_tensors(unseen), [follower])[follower]["tokens"]
            found |= self._remember(unseen, follower, given.numpy())
        return [found[key] for key in keys]

    def _remember(self, inputs: Arrays, follower: str, padded: np.ndarray) -> dict[Key, np.ndarray]:
        windows = zip(self._keys(inputs, follower), padded, inputs["attention_mask"], strict=True)
        found = {key: tokens[real == 1].astype(np.float16) for key, tokens, real in windows}
        for key, tokens in found.items():
            if key not in self._remembered and self._bytes < _MOST_REMEMBERED_BYTES:
                self._remembered[key] = tokens
                self._bytes += tokens.nbytes
        return found

    def _keys(self, inputs: Arrays, follower: str) -> list[Key]:
        read = np.stack([inputs["input_ids"], inputs["token_type_ids"]], -1).astype(np.int32)
        windows = zip(read, inputs["attention_mask"], strict=True)
        return [(self.teacher.task_of.get(follower), ids[m == 1].tobytes()) for ids, m in windows]


def _name(trainer: Loop, task: Task) -> str:
    """With a null, so that no job's head has it."""
    return f"imitation\0{list(trainer.tasks).index(task.name)}"
