"""One backbone, named heads."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from palm import runtime
from palm.attrs import Arrays, check_attrs
from palm.backbones.backbone import Backbone, Tensors
from palm.backbones.transformer import State
from palm.datasets.codec import Codec
from palm.errors import PalmError
from palm.heads import Head
from palm.heads.shared import Shared
from palm.model.private import PrivateLayers
from palm.model.splitting import GradientCache, encode_as_fits
from palm.model.state import move
from palm.runtime import Tensor, nn, paddle
from palm.runtime.transfers import to_device

Guard = Callable[[State, Sequence[nn.Layer], Sequence[str]], State]
"""Passes a state through layers if one of the named heads is asked for when the graph runs."""

# Paddle's modes are the whole process's, so eager predictions take turns.
_PREDICTING = threading.RLock()


class Model(nn.Layer):
    """Its parameters are named `backbone.*`, `heads.<name>.*` and `private.<task>.*`.

    Heads that have no layers yet are built, each from `seed` and its own name, so that a head
    starts from the same weights whichever others stand beside it.
    """

    def __init__(self, backbone: Backbone, heads: Mapping[str, Head], *, seed: int = 0) -> None:
        super().__init__()
        self.backbone = backbone
        self.heads = nn.LayerDict(dict(heads))
        self.private = nn.LayerDict()
        self.task_of: dict[str, str] = {}
        """For each head that reads through private layers, the task that they belong to."""
        self.gradient_cache: GradientCache | None = None
        """Set during a training pass that has to be split."""
        for name, head in heads.items():
            if not name or "." in name:
                raise PalmError(f"{name!r} cannot name a head: a name is not empty and has no dot.")
            if self.owner_of(name) == name and not head.built_on:
                runtime.seed(seed, *name.encode())
                head.build(backbone)
                head.built_on = weakref.ref(backbone)

    def forward(self, inputs: Tensors, heads: Sequence[str]) -> dict[str, dict[str, Tensor]]:
        """The outputs of the named heads, from one pass of the backbone."""
        features = self.features(inputs, heads)
        return {name: self.heads[name](features[name]) for name in heads}

    def features(
        self, inputs: Tensors, heads: Sequence[str], guard: Guard | None = None
    ) -> dict[str, Tensors]:
        """What each of the named heads reads. This alone wires the encoder to the heads.

        Layers that only some of the heads need are run through `guard`, if there is one.
        """
        read = {name: inputs[name] for name in self.backbone.inputs}
        tops = [self.task_of.get(name) for name in heads]
        outputs = self._encode(read, heads, guard)
        features: dict[str, Tensors] = {}
        for index in range(len(heads)):
            given = {**inputs, **outputs[tops[index]]}
            features[heads[index]] = {key: given[key] for key in self.heads[heads[index]].inputs}
        return features

    def encode(self, inputs: Tensors, head: str) -> Tensors:
        """All the encoder's outputs, through the layers that this head reads."""
        read = {name: inputs[name] for name in self.backbone.inputs}
        return self._encode(read, [head], None)[self.task_of.get(head)]

    def _encode(
        self, inputs: Tensors, heads: Sequence[str], guard: Guard | None
    ) -> Mapping[str | None, Tensors]:
        """The encoder's outputs through each task's private layers, or for None through its own."""
        if not paddle.in_dynamic_mode():
            return self._encode_whole(inputs, heads, guard)
        encode = partial(self._encode_whole, heads=heads, guard=guard)
        if not paddle.is_grad_enabled():
            return encode_as_fits(encode, inputs, self.backbone.outputs)
        return self.gradient_cache.encode(encode, inputs) if self.gradient_cache else encode(inputs)

    def _encode_whole(
        self, inputs: Tensors, heads: Sequence[str], guard: Guard | None
    ) -> dict[str | None, Tensors]:
        tasks = list(dict.fromkeys([self.task_of.get(name) for name in heads]))
        if tasks == [None]:
            return {None: self.backbone(inputs)}
        encoder, shared = self.backbone, list(self.backbone.layers)
        forks = {task: len(shared) if task is None else self.private[task].first for task in tasks}

        def run(state: State, layers: Sequence[nn.Layer], takers: Sequence[str | None]) -> State:
            if guard is None or len(takers) == len(tasks):
                return encoder.run(state, layers)
            return guard(state, layers, [h for h in heads if self.task_of.get(h) in takers])

        stops = sorted({0, *forks.values()})
        states = {0: encoder.start(inputs)} if stops[-1] else {}
        for index in range(1, len(stops)):
            low, high = stops[index - 1], stops[index]
            states[high] = run(
                states[low], shared[low:high], [t for t in tasks if forks[t] >= high]
            )
        outputs: dict[str | None, Tensors] = {}
        for task in tasks:
            if task is None:
                outputs[task] = encoder.pool(states[len(shared)])
            else:
                own = self.private[task]
                below = states[own.first] if own.first else encoder.start(inputs, own.embeddings)
                outputs[task] = own.pool(encoder, run(below, list(own.layers.values()), [task]))
        return outputs

    def branch(self, task: str, heads: Iterable[str], count: int) -> None:
        """Give a task's heads copies of the encoder's top `count` layers, unless they have them."""
        if 0 < count < self.private_count(task):
            self.private[task].keep_top(count)
        if count != self.private_count(task):
            if task in self.private:
                del self.private[task]
            if count:
                self.private[task] = PrivateLayers(self.backbone, count)
        others = {head: owner for head, owner in self.task_of.items() if owner != task}
        self.task_of = others | dict.fromkeys(heads if count else (), task)

    def heads_of(self, task: str) -> list[str]:
        """Those that read through its private layers."""
        return [head for head, owner in self.task_of.items() if owner == task]

    def private_count(self, task: str) -> int:
        return self.private[task].count if task in self.private else 0

    def path_of(self, head: str) -> dict[str, str]:
        """For each of the backbone's parameters, the name of the one that this head reads."""
        names = {
            name: name for name in (f"backbone.{n}" for n, _ in self.backbone.named_parameters())
        }
        if task := self.task_of.get(head):
            own = self.private[task].named_parameters()
            names |= {f"backbone.{name}": f"private.{task}.{name}" for name, _ in own}
        return names

    def parameters_of(self, heads: Iterable[str]) -> dict[str, Tensor]:
        """The parameters on which the named heads' outputs depend."""
        heads = list(heads)
        scopes = tuple(f"heads.{self.owner_of(head)}." for head in heads)
        encoder = {name for head in heads for name in self.path_of(head).values()}
        return {n: p for n, p in self.named_parameters() if n in encoder or n.startswith(scopes)}

    def run_heads(self, features: Tensors, heads: Sequence[str]) -> dict[str, dict[str, Tensor]]:
        """The heads alone, on the encoder's outputs and the reader's."""
        return {
            name: self.heads[name]({key: features[key] for key in self.heads[name].inputs})
            for name in heads
        }

    def predict(self, inputs: Arrays, heads: Sequence[str]) -> dict[str, Arrays]:
        """What the heads' targets decode, from arrays and as arrays. A `Predictor`'s runtime."""
        with _PREDICTING, self.mode(training=False), paddle.no_grad():
            return self.to_arrays(self(to_tensors(inputs), heads))

    def to_arrays(self, outputs: Mapping[str, Tensors]) -> dict[str, Arrays]:
        """The outputs that each head's target declares."""
        arrays = {}
        for name, given in outputs.items():
            wanted = self.heads[name].target.output_attrs
            if missing := [key for key in wanted if key not in given]:
                raise PalmError(
                    f"The target of head {name!r} reads the output {missing[0]!r}, but the head's "
                    f"forward gives only {', '.join(given) or 'nothing'}."
                )
            arrays[name] = {key: given[key].numpy() for key in wanted}
        return arrays

    @contextmanager
    def mode(self, *, training: bool) -> Iterator[None]:
        """Dropout on or off in every layer, for a while."""
        layers = [self]
        for layer in layers:  # Quicker than `sublayers`, which also spells out each one's name.
            layers += [child for child in layer._sub_layers.values() if child is not None]
        before = [(layer, layer.training) for layer in layers]
        if all(was == training for _, was in before):
            yield
            return
        switch = {True: self.train, False: self.eval}
        undo = switch[self.training]
        switch[training]()
        try:
            yield
        finally:
            undo()
            for layer, was in before:
                layer.training = was

    def to(self, device: Any = None, dtype: Any = None, blocking: bool | None = None) -> "Model":
        """Parameters and all buffers follow, and integers stay integers."""
        move(self, device, dtype)
        return self

    def owner_of(self, name: str) -> str:
        """The name under which a head's parameters stand: its own, unless it shares them."""
        head = self.heads[name]
        owner = head.owner if isinstance(head, Shared) else head
        for other, candidate in self.heads.items():
            if candidate is owner:
                if other != name and not isinstance(head, Shared):
                    raise PalmError(
                        f"Heads {other!r} and {name!r} are one object. To share parameters, "
                        "make the second with palm.Shared(first)."
                    )
                return other
        raise PalmError(f"Head {name!r} shares a head that is in none of the model's tasks.")

    def check(self, task: str, codec: Codec) -> None:
        """Check that a task's reader, the backbone and the task's heads fit together."""
        reader = {f"the reader of task {task!r}": codec.reader.outputs}
        check_attrs({"The backbone": self.backbone.inputs}, reader)
        needs = {f"Head {name!r}": self.heads[name].inputs for name in codec.targets}
        check_attrs(needs, {**reader, "the backbone": self.backbone.outputs})
        limit, words = self.backbone.max_length, self.backbone.options().get("vocab_size")
        if limit and codec.reader.max_length > limit:
            raise PalmError(
                f"The reader of task {task!r} has max_length {codec.reader.max_length}, but the "
                f"backbone has only {limit} positions. Set `reader.max_length` to {limit} or less."
            )
        if words and codec.reader.tokenizer.vocab_size > words:
            raise PalmError(
                f"The tokenizer of task {task!r} has {codec.reader.tokenizer.vocab_size} tokens, "
                f"but the backbone has vectors for {words}. Use the backbone's own tokenizer."
            )


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: to_device(array) for name, array in arrays.items()}
