"""The one transformer encoder that every supported family loads into."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from palm.backbones.backbone import Backbone, Tensors
from palm.backbones.families import FAMILIES
from palm.backbones.families.bert import BlockOptions, dense
from palm.backbones.families.family import Sizes
from palm.errors import PalmError, suggest
from palm.hub import POOLING_SWITCHES, Projection
from palm.kernels import ACTIVATIONS, Kernels, Layout, choose_kernels
from palm.runtime import Tensor, nn, paddle

POOLINGS = (*POOLING_SWITCHES, "pooler")

_blank = ContextVar("blank", default=False)


@contextmanager
def blank_weights() -> Iterator[None]:
    """Encoders made in this block start from zeros, which saves seconds if weights are loaded."""
    token = _blank.set(True)
    try:
        yield
    finally:
        _blank.reset(token)


class State(NamedTuple):
    """A batch between two layers. Any number of further steps may start from it."""

    tokens: Tensor
    layout: Layout
    mask: Tensor
    embeddings: nn.Layer


class Transformer(Backbone):
    """An encoder with the blocks of one family, by default BERT's.

    Args:
        intermediate_size: The feed-forward width; four times `hidden_size` by default.
        max_positions: The rows of the position table, `position_offset` included.
        position_offset: The first token's position. If above 0, positions are counted as in
            RoBERTa: over the tokens whose id is not the padding id, `position_offset - 1`.
        token_types: The rows of the segment table. With 0 there is none; with 1, all use row 0.
        task_types: The rows of ERNIE's task table, of which row 0 is added.
        attention_dropout: The rate on attention weights; `dropout` by default.
        pooling: "mean" of the tokens, the "first" token, or BERT's "pooler" on the first token; or
            another of sentence-transformers' modes, or several joined by "+".
        projections: A sentence encoder's dense layers on the pooled vector.
        family: The `model_type` whose embeddings and blocks these are.
        family_options: What that family alone has, such as the reach of each layer's attention.
    """

    def __init__(
        self,
        *,
        vocab_size: int,
        hidden_size: int,
        layers: int,
        attention_heads: int,
        intermediate_size: int | None = None,
        max_positions: int = 512,
        position_offset: int = 0,
        token_types: int = 2,
        task_types: int = 0,
        activation: str = "gelu",
        epsilon: float = 1e-12,
        dropout: float = 0.1,
        attention_dropout: float | None = None,
        pooling: str = "mean",
        projections: Sequence[Projection] | None = None,
        initializer_range: float = 0.02,
        family: str = "bert",
        family_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        inner = 4 * hidden_size if intermediate_size is None else intermediate_size
        attention_dropout = dropout if attention_dropout is None else attention_dropout
        _check_sizes(0, position_offset=position_offset, layers=layers)
        _check_sizes(0, token_types=token_types, task_types=task_types)
        _check_sizes(1, vocab_size=vocab_size, attention_heads=attention_heads)
        _check_sizes(1, hidden_size=hidden_size, intermediate_size=inner)
        _check_sizes(position_offset + 1, max_positions=max_positions)
        _check_rates(dropout=dropout, attention_dropout=attention_dropout)
        _check_rates(initializer_range=initializer_range)
        _check_choice("activation", activation, ACTIVATIONS)
        _check_pooling(pooling, projections or ())
        _check_choice("family", family, tuple(FAMILIES))
        if not isinstance(epsilon, int | float) or not 0 < epsilon <= 1e-3:
            raise PalmError(f"The backbone's epsilon is {epsilon!r}. Give one in (0, 0.001].")
        if hidden_size % attention_heads:
            raise PalmError(
                f"The backbone's hidden_size ({hidden_size}) must be a multiple of its "
                f"attention_heads ({attention_heads})."
            )

        self.vocab_size, self.hidden_size = vocab_size, hidden_size
        self.attention_heads = attention_heads
        self.position_offset = position_offset
        self.max_length: int = max_positions - position_offset
        self.activation, self.epsilon, self.pooling = activation, epsilon, pooling
        self.projections = list(projections or ())
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.family, self.usual_rate = family, FAMILIES[family].usual_rate
        self.pretrained: Path | None = None
        self.pools_as_pretrained = False
        """Whether `pooling` is the pretrained model's own, which nobody asked for."""
        self._kernels: Kernels | None = None

        start = nn.initializer.Normal(std=initializer_range)
        if _blank.get():
            start = nn.initializer.Constant(0.0)
        tables = {"words": vocab_size, "positions": max_positions}
        tables |= {"token_types": token_types, "tasks": task_types}
        sizes = Sizes(hidden_size, inner, attention_heads, layers, tables, start)
        try:
            self.embeddings, blocks = FAMILIES[family].build(sizes, **family_options or {})
        except TypeError as error:
            raise PalmError(
                f"The backbone's family_options do not fit {family}: {error}"
            ) from error
        self.layers = nn.LayerList(blocks)
        if pooling == "pooler":
            self.pooler = dense(hidden_size, hidden_size, start)
        elif self.projections:
            self.pooler = nn.LayerList([dense(*pair, start) for pair in pairwise(self._widths)])

    @property
    def _widths(self) -> list[int]:
        """Of the pooled vector, before and after each projection."""
        joined = self.hidden_size * (self.pooling.count("+") + 1)
        return [joined, *(projection["size"] for projection in self.projections)]

    @property
    def pooled_size(self) -> int:
        return self._widths[-1]

    @property
    def kernels(self) -> Kernels:
        if not paddle.in_dynamic_mode() and not getattr(self._kernels, "traceable", False):
            return choose_kernels("padded")
        if self._kernels is None:
            self._kernels = choose_kernels("auto")
        return self._kernels

    def use_kernels(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def continue_from(self, options: Mapping[str, Any]) -> None:
        pooling = options.get("pooling", "mean")
        if self.pools_as_pretrained and pooling != "pooler" and not options.get("projections"):
            if self.projections:
                del self.pooler, self._keywords["projections"]
            self.pooling, self.projections, self.pools_as_pretrained = pooling, [], False
            self._keywords["pooling"] = pooling

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        return self.pool(self.run(self.start(inputs), self.layers))

    def start(self, inputs: Tensors, embeddings: nn.Layer | None = None) -> State:
        """Embed a batch, for `run` or `pool`. `embeddings` stand in for its own."""
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        tables = self.embeddings if embeddings is None else embeddings
        # A value in a graph has no length yet.
        if paddle.in_dynamic_mode() and paddle.is_tensor(ids) and ids.shape[1] > self.max_length:
            raise PalmError(
                f"A batch is {ids.shape[1]} tokens long, but the backbone has positions for "
                f"{self.max_length}. Set the reader's max_length to {self.max_length} or less."
            )
        layout = self.kernels.layout(mask)
        words = layout.pack(ids)
        lookups = [(tables.words, words)]
        if tables.positions is not None:
            lookups.append((tables.positions, layout.positions(ids, self.position_offset)))
        if tables.token_types is not None:
            several = tables.token_types.shape[0] > 1
            types = layout.pack(inputs["token_type_ids"]) if several else layout.zeros(words)
            lookups.append((tables.token_types, types))
        if tables.tasks is not None:
            lookups.append((tables.tasks, layout.zeros(words)))
        dropout = self.dropout if self.training else 0.0
        tokens = self.kernels.embed(lookups, tables.norm, epsilon=self.epsilon, dropout=dropout)
        return State(tokens, layout, mask, tables)

    def run(self, state: State, layers: Iterable[nn.Layer]) -> State:
        """Pass a batch through blocks: some of `self.layers`, or copies of them."""
        rates = (self.dropout, self.attention_dropout) if self.training else (0.0, 0.0)
        options = BlockOptions(
            self.attention_heads, self.activation, self.epsilon, *rates, state.embeddings
        )
        tokens = state.tokens
        for layer in layers:
            tokens = layer(tokens, state.layout, self.kernels, options)
        return State(tokens, state.layout, state.mask, state.embeddings)

    def pool(self, state: State, pooler: nn.Layer | None = None) -> dict[str, Tensor]:
        """The backbone's outputs. A `pooler` stands in for its own, if it has one."""
        layout, kernels = state.layout, self.kernels
        tokens = layout.unpack(state.tokens)
        pooled = layout.join([_pooled(state, tokens, mode) for mode in self.pooling.split("+")])
        for at, projection in enumerate(self.projections):
            layer = (self.pooler if pooler is None else pooler)[at]
            pooled = kernels.dense(layout.join([pooled], unit=projection["normalize"]), layer)
            if activation := projection["activation"]:
                pooled = kernels.activate(pooled, activation)
        if self.pooling == "pooler":
            pooled = kernels.dense(pooled, self.pooler if pooler is None else pooler)
            pooled = kernels.activate(pooled, "tanh")
        table = self.embeddings.words
        return {"tokens": tokens, "mask": state.mask, "pooled": pooled, "embedding_table": table}

    def embed(self, inputs: Tensors) -> Tensor:
        """What the first layer reads, as [B, T, H]."""
        state = self.start(inputs)
        return state.layout.unpack(state.tokens)

    def depth_of(self, parameter: str) -> int:
        part, _, rest = parameter.partition(".")
        if part == "layers":
            return len(self.layers) - 1 - int(rest.partition(".")[0])
        return len(self.layers) if part == "embeddings" else 0


def _pooled(state: State, unpacked: Tensor, mode: str) -> Tensor:
    if mode == "mean":
        return state.layout.mean(state.tokens)
    if mode in ("first", "pooler"):
        return state.layout.first(unpacked)
    return state.layout.pool(unpacked, state.mask, mode)


def _check_pooling(pooling: str, projections: Sequence[Projection]) -> None:
    modes = str(pooling).split("+")
    for mode in modes:
        _check_choice("pooling", mode, POOLINGS[:-1] if projections or modes[1:] else POOLINGS)
    for projection in projections:
        _check_sizes(1, projection=projection["size"])
        _check_choice("projection", projection["activation"] or "tanh", (*ACTIVATIONS, "tanh"))


def _check_sizes(least: int, **sizes: object) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or isinstance(size, bool) or size < least:
            raise PalmError(
                f"The backbone's {name} is {size!r}. Give a whole number of at least {least}."
            )


def _check_rates(**rates: object) -> None:
    for name, rate in rates.items():
        if not isinstance(rate, int | float) or not 0 <= rate < 1:
            raise PalmError(f"The backbone's {name} is {rate!r}. Give a number from 0 to below 1.")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PalmError(f"The backbone's {name} {value!r} is unknown. {suggest(value, choices)}")
