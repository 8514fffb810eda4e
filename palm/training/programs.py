"""The train, eval and predict graphs of a task's heads, all over the same live parameters."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple, cast
from unittest.mock import patch

import numpy as np

from palm.attrs import BATCH, TOKENS, Arrays, Attr, Attrs
from palm.backbones.backbone import Tensors
from palm.errors import PalmError
from palm.heads import Loss
from palm.heads.cosine import of_pairs
from palm.heads.distillation import count_with_soft_labels, vector_loss, with_soft_labels
from palm.heads.head import stated_counts
from palm.model.model import Model, to_tensors
from palm.model.state import leaving_no_trace
from palm.runtime import Tensor, forget_failed_trace, nn, paddle
from palm.supervision.sources import TOKEN_VECTORS
from palm.targets.pooling import WindowPooling
from palm.targets.protocols import LearnsSoftLabels
from palm.training.long_texts import FROM_LATER, of_whole_texts
from palm.training.task import Task

Mode = Literal["train", "eval", "predict"]


class Result(NamedTuple):
    """Losses and values are named `head`, or `head.name` where the head gives several."""

    outputs: dict[str, dict[str, Tensor]]
    losses: dict[str, Loss]
    values: dict[str, Tensor]
    later_windows: dict[str, Tensor]
    """By head, what long texts' later windows add to its output. It takes a gradient."""


class Program:
    """Train gives losses, with dropout; eval, losses and outputs; predict, outputs alone.

    A static program is compiled at its first call, for any batch size and length.
    """

    def __init__(
        self, model: Model, task: Task, mode: Mode, heads: tuple[str, ...], *, static: bool
    ) -> None:
        if mode not in ("train", "eval", "predict"):
            raise PalmError(f"There is no program {mode!r}; there are train, eval and predict.")
        self.model, self.task, self.mode, self.static = model, task, mode, static
        self._taught, self.heads = heads, tuple(head for head in heads if head != TOKEN_VECTORS)
        self._graph = _Graph(model, task, mode, heads)
        self._compiled: dict[tuple[str, ...], Callable[..., Any]] = {}
        """By the labels that it takes, which are more where there is a teacher."""

    @property
    def inputs(self) -> Attrs:
        return self.task.corpus.reader.outputs

    @property
    def labels(self) -> dict[str, Attrs]:
        heads = () if self.mode == "predict" else self.heads
        return {head: self.task.heads[head].target.label_attrs for head in heads}

    @property
    def outputs(self) -> dict[str, Attrs]:
        heads = () if self.mode == "train" else self.heads
        return {head: self.task.heads[head].target.output_attrs for head in heads}

    @property
    def losses(self) -> list[str]:
        rows = self.task.corpus.labelled or self.task.corpus.unlabelled
        if self.mode == "predict" or rows is None:
            return []
        batch = rows.dataset.batches(np.arange(1), limit=1, seed=0, epoch=0)[0]
        return list(self.counts(batch.inputs, batch.labels))

    @property
    def parameters(self) -> dict[str, Tensor]:
        return self.model.parameters_of(self.heads)

    def __call__(self, inputs: Arrays, labels: Mapping[str, Arrays] | None = None) -> Result:
        taught = () if self.mode == "predict" else self._taught
        arguments = to_tensors(inputs), {head: to_tensors((labels or {})[head]) for head in taught}
        later = {head: own[FROM_LATER] for head, own in arguments[1].items() if FROM_LATER in own}
        for constants in later.values():
            constants.stop_gradient = False
        training = self.mode == "train"
        with self.model.mode(training=training), nullcontext() if training else paddle.no_grad():
            is_whole = self.model.gradient_cache is None
            graph = self._compile(*arguments) if self.static and is_whole else self._graph
            outputs, *parts = graph(*arguments)
            late = self._graph.measure(outputs, *arguments, self._graph.eager)
        sums, counts, values = (early | rest for early, rest in zip(parts, late, strict=True))
        return Result(
            {} if training else outputs,
            {name: Loss(sums[name], counts[name]) for name in sums},
            values,
            later,
        )

    def counts(self, inputs: Arrays, labels: Mapping[str, Arrays]) -> dict[str, float]:
        """Each loss's count, without the backbone's pass: counts follow from the labels alone."""
        counts: dict[str, float] = {}
        for head in self.heads:
            layer, own = self.task.heads[head], labels[head]
            stated = stated_counts(layer, {**inputs, **own})
            if stated is None:
                counts |= self._counts_by_running(inputs, head, own)
            elif isinstance(stated, Mapping):
                counts |= {f"{head}.{name}": count for name, count in stated.items()}
            elif "teacher" in own:
                form = cast(LearnsSoftLabels, layer.target).teaching.form
                counts[head] = count_with_soft_labels(stated, form, own)
            else:
                counts[head] = stated
        if TOKEN_VECTORS in self._taught:
            counts[TOKEN_VECTORS] = float(inputs["attention_mask"].sum())
        return counts

    def _counts_by_running(self, inputs: Arrays, head: str, labels: Arrays) -> dict[str, float]:
        """For a plug-in that does not state them: its loss, on blank features."""
        given = to_tensors(inputs)
        sizes = dict(zip((BATCH, TOKENS), inputs["attention_mask"].shape, strict=True))
        backbone = self.model.backbone
        table = (backbone.options().get("vocab_size", 1), backbone.hidden_size)
        blank = {
            name: paddle.zeros(
                table if name == "embedding_table" else _sized(attr, sizes), attr.dtype
            )
            for name, attr in backbone.outputs.items()
            if name in self.model.heads[head].inputs
        }
        features = {**given, **blank, "mask": given["attention_mask"]}
        # In the program's own mode, as a head may have a loss for training alone.
        mode = self.model.mode(training=self.mode == "train")
        with mode, paddle.no_grad(), leaving_no_trace(self.model.heads):
            outputs = self.model.run_heads(features, [head])
            _, counts, _ = self._graph.measure(outputs, given, {head: to_tensors(labels)}, (head,))
        return {name: float(count) for name, count in counts.items()}

    def reset(self) -> None:
        """Forget the compiled graph, so that the next call traces the layers as they are then."""
        self._compiled.clear()

    def _compile(self, inputs: Tensors, labels: Mapping[str, Tensors]) -> Callable[..., Any]:
        key = tuple(name for of_head in labels.values() for name in of_head)
        if key not in self._compiled:
            specs = [
                _specs(inputs, self.inputs, ""),
                {
                    head: _specs(labels[head], self.labels.get(head, {}), f"{n}_")
                    for n, head in enumerate(labels)
                },
            ]
            graph = _Graph(self.model, self.task, self.mode, self._taught)
            graph.training = self.mode == "train"
            compiled = paddle.jit.to_static(graph, specs, full_graph=True, backend=None)
            if graph.training and _has_loop(compiled):
                raise PalmError(
                    f"Task {self.task.name!r} has a Python loop of variable length, which Paddle's "
                    "static graphs cannot train. Set `trainer.static: false` or, if the loop is in "
                    "a head's loss, `eager_loss = True` on that head."
                )
            self._compiled[key] = compiled
        return self._compiled[key]


class _Graph(nn.Layer):
    def __init__(self, model: Model, task: Task, mode: Mode, heads: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.task, self.mode = model, task, mode
        self.heads = tuple(head for head in heads if head != TOKEN_VECTORS)
        self.first = next(iter(task.heads))
        """All of a task's heads read the encoder through the same layers."""
        scored = () if mode == "predict" else self.heads
        self.eager = tuple(head for head in scored if task.heads[head].eager_loss)
        """The heads whose losses the program adds once the graph has run."""
        self.traced = tuple(head for head in scored if head not in self.eager)

    def forward(self, inputs: Tensors, labels: Mapping[str, Tensors]) -> tuple[dict[str, Any], ...]:
        if TOKEN_VECTORS in labels:
            encoded = self.model.encode(inputs, self.first)
            outputs = self.model.run_heads({**inputs, **encoded}, self.heads)
        else:
            outputs = self.model(inputs, self.heads)
        sums, counts, values = self.measure(outputs, inputs, labels, self.traced)
        if TOKEN_VECTORS in labels:
            sums[TOKEN_VECTORS], counts[TOKEN_VECTORS] = vector_loss(encoded, labels[TOKEN_VECTORS])
        # In a static graph, an output gives its parameters a gradient even if no loss reads it.
        kept = self.eager if self.mode == "train" else self.heads
        return {head: outputs[head] for head in kept}, sums, counts, values

    def measure(
        self,
        outputs: Mapping[str, Tensors],
        inputs: Tensors,
        labels: Mapping[str, Tensors],
        heads: tuple[str, ...],
    ) -> tuple[dict[str, Tensor], ...]:
        sums, counts, values = {}, {}, {}
        for head in heads:
            layer, own = self.task.heads[head], outputs[head]
            if FROM_LATER in labels[head]:
                own = of_whole_texts(
                    own, labels[head], cast(WindowPooling, layer.target.window_pooling)
                )
            if layer.target.bi_encoder:
                own = of_pairs(own, layer.target)
            given = layer.loss(own, {**inputs, **labels[head]})
            if "teacher" in labels[head]:
                if not isinstance(given, tuple):
                    raise PalmError(f"Head {head!r} has several losses, so it can have no teacher.")
                form = cast(LearnsSoftLabels, layer.target).teaching.form
                given = with_soft_labels(given, form, own, labels[head])
            for name, item in _by_name(head, given).items():
                if isinstance(item, tuple):
                    sums[name], counts[name] = item
                else:
                    values[name] = item.detach()
        return sums, counts, values


class _LoopError(Exception):
    pass


def _has_loop(compiled: nn.Layer) -> bool:
    """Paddle 3.3 loses the gradient of such a loop, and beside one now and then crashes.

    That can happen as it traces, so tracing is stopped before the loop is built.
    """
    with patch("paddle.static.nn.control_flow.build_while_op", side_effect=_LoopError):
        try:
            compiled.forward.concrete_program_specify_input_spec()
        except _LoopError:
            forget_failed_trace()
            return True
    return False


def _by_name(head: str, given: Any) -> dict[str, Any]:
    if isinstance(given, tuple):
        return {head: given}
    if isinstance(given, Mapping) and any(isinstance(item, tuple) for item in given.values()):
        return {f"{head}.{name}": item for name, item in given.items()}
    raise PalmError(
        f"The loss of head {head!r} must return palm.Loss(sum, count), or a mapping that holds one."
    )


def _sized(attr: Attr, sizes: Mapping[str, int]) -> list[int]:
    return [sizes.get(axis, 1) if isinstance(axis, str) else max(axis, 1) for axis in attr.shape]


def _specs(tensors: Tensors, attrs: Attrs, prefix: str) -> dict[str, Any]:
    specs = {}
    for name, tensor in tensors.items():
        axes = attrs[name].shape if name in attrs else (-1,) * tensor.ndim
        shape = [axis if isinstance(axis, int) else -1 for axis in axes]
        specs[name] = paddle.static.InputSpec(
            shape, tensor.dtype, prefix + name, stop_gradient=tensor.stop_gradient
        )
    return specs
