"""A batch for which the device has no room goes through the encoder a few rows at a time.

The heads still get the whole batch, so losses that compare rows are what they would have been.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from palm.attrs import BATCH, Attrs
from palm.backbones.backbone import Tensors
from palm.runtime import Tensor, paddle
from palm.runtime.devices import generator_states, is_out_of_memory, release_memory, set_generators
from palm.runtime.transfers import on_host, to_device

Route = TypeVar("Route")
Encode = Callable[[Tensors], Mapping[Route, Tensors]]
"""From a batch to the backbone's outputs, through each of some ways up its layers."""


def encode_as_fits(encode: Encode[Route], inputs: Tensors, attrs: Attrs) -> Mapping[Route, Tensors]:
    """For a pass without gradients. `attrs` declare the backbone's outputs."""
    try:
        return encode(inputs)
    except Exception as error:
        if not is_out_of_memory(error) or (rows := _shape(inputs)[0]) < 2:
            raise
    # Only here is the failed pass's memory free, as the error held on to it.
    release_memory()
    halves = slice(rows // 2), slice(rows // 2, rows)
    return _joined([encode_as_fits(encode, _rows(inputs, half), attrs) for half in halves], attrs)


class _Part(NamedTuple):
    rows: slice
    encode: Callable[[], Mapping[object, Tensors]]
    generators: Mapping[str, object]
    whole: Mapping[object, Tensors]


class GradientCache:
    """Training in parts of at most `most_tokens`, padding included (Gao et al., 2021).

    The parts are encoded without a graph, and the heads' backward pass ends at those outputs. Then
    each part is encoded again, with the same dropout, to take its share of their gradient.
    """

    def __init__(self, most_tokens: int, attrs: Attrs) -> None:
        self.most_tokens, self._attrs = most_tokens, attrs
        self._waiting: list[_Part] = []

    def encode(self, encode: Encode[Route], inputs: Tensors) -> Mapping[Route, Tensors]:
        count, length = _shape(inputs)
        size = max(self.most_tokens // length, 1)
        if size >= count:
            return encode(inputs)
        parts, outputs = [], []
        for rows in [slice(first, first + size) for first in range(0, count, size)]:
            parts.append((rows, run := partial(encode, _rows(inputs, rows)), generator_states()))
            with paddle.no_grad():
                outputs.append(run())
        whole = _joined(outputs, self._attrs)
        for tensor in [tensor for of_route in whole.values() for tensor in of_route.values()]:
            tensor.stop_gradient = not tensor.is_floating_point()
        self._waiting += [_Part(*part, whole) for part in parts]  # type: ignore[arg-type]
        return whole

    def second_passes(self) -> Iterator[Callable[[], Tensor]]:
        """After the heads' backward pass. Each gives a term whose gradient is a part's."""
        waiting, self._waiting = self._waiting, []
        return (partial(self._term, part) for part in waiting)

    def _term(self, part: _Part) -> Tensor:
        set_generators(part.generators)
        total = paddle.zeros([])
        for route, outputs in part.encode().items():
            for name, output in outputs.items():
                gradient, by_row = part.whole[route][name].grad, _is_by_row(name, self._attrs)
                if gradient is not None and (by_row or part.rows.start == 0):
                    own = gradient[part.rows] if by_row else gradient
                    total = total + (output.astype("float32") * own.astype("float32")).sum()
        return total


def _shape(inputs: Tensors) -> Sequence[int]:
    return next((tensor.shape for tensor in inputs.values()), (1, 1))


def _rows(inputs: Tensors, rows: slice) -> Tensors:
    return {name: to_device(on_host(tensor)[rows]) for name, tensor in inputs.items()}


def _is_by_row(name: str, attrs: Attrs) -> bool:
    """Unlike the word table, which is the same for every part."""
    return name in attrs and attrs[name].shape[:1] == (BATCH,)


def _joined(parts: Sequence[Mapping[Route, Tensors]], attrs: Attrs) -> dict[Route, Tensors]:
    return {
        route: {
            name: paddle.concat([part[route][name] for part in parts])
            if _is_by_row(name, attrs)
            else tensor.detach()
            for name, tensor in outputs.items()
        }
        for route, outputs in parts[0].items()
    }
