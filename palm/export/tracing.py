"""Saving a part of a model as a static program, for any batch size and length."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from palm.attrs import Attr, Attrs
from palm.backbones.backbone import Tensors
from palm.backbones.transformer import State, Transformer
from palm.errors import PalmError
from palm.export.contents import Contents
from palm.export.paddle_kernels import InferenceKernels
from palm.inference.engines.graph import GRAPH_FILES, PADDLE_WEIGHTS
from palm.inference.signature import Signature
from palm.kernels import Kernels, choose_kernels
from palm.model.model import Model
from palm.runtime import Tensor, forget_failed_trace, nn, paddle

SWITCH = Attr((1,), "bool")


def trace_features(contents: Contents, prefix: Path) -> None:
    """The program's outputs are the inputs of each head in turn."""
    _save(_Features(contents), contents.inputs, prefix, contents.model, "The backbone")


def trace_head(model: Model, name: str, inputs: Attrs, prefix: Path) -> None:
    head = model.heads[model.owner_of(name)]
    _save(_Part(head, list(head.target.output_attrs)), inputs, prefix, model, f"Head {name!r}")


def write_paddle(contents: Contents, folder: Path) -> Signature:
    program = folder / GRAPH_FILES["paddle"]
    trace_whole(contents, program.with_suffix(""))
    # A pickle, which only fine-tuning would read.
    (folder / f"{PADDLE_WEIGHTS}.info").unlink(missing_ok=True)
    names = [f"fetch_name_{index}" for index in range(sum(map(len, contents.outputs.values())))]
    outputs = contents.output_names(names)
    return Signature("paddle", False, contents.inputs, outputs, contents.switches)


def trace_whole(contents: Contents, prefix: Path) -> None:
    inputs = {**contents.inputs, **dict.fromkeys(contents.switches.values(), SWITCH)}
    backbone = contents.model.backbone
    # A subclass may compute anything with the layout.
    kernels = InferenceKernels(backbone.attention_heads) if type(backbone) is Transformer else None
    _save(_Whole(contents), inputs, prefix, contents.model, "The model", kernels)


class _Part(nn.Layer):
    def __init__(self, layer: nn.Layer, keys: Sequence[str]) -> None:
        super().__init__()
        self.layer, self.keys = layer, keys

    def forward(self, inputs: Tensors) -> list[Tensor]:
        outputs = self.layer(inputs)
        # A copy, as an input or a parameter cannot itself be a program's output.
        return [paddle.assign(outputs[key]) for key in self.keys]


class _Features(nn.Layer):
    def __init__(self, contents: Contents) -> None:
        super().__init__()
        model, self.heads = contents.model, list(contents.outputs)
        # Paddle saves every weight that a layer holds, so this one must not hold the whole model.
        self.features, self.backbone = model.features, model.backbone
        self.weights = nn.ParameterList(list(model.parameters_of(self.heads).values()))
        self.reads = [(head, key) for head in self.heads for key in model.heads[head].inputs]

    def forward(self, inputs: Tensors) -> list[Tensor]:
        features = self.features(inputs, self.heads)
        return [paddle.assign(features[head][key]) for head, key in self.reads]


class _Whole(_Features):
    def __init__(self, contents: Contents) -> None:
        super().__init__(contents)
        model = contents.model
        self.parts = nn.LayerList(
            _Part(model.heads[model.owner_of(head)], list(attrs))
            for head, attrs in contents.outputs.items()
        )
        self.switches = contents.switches
        self.attrs = list(contents.outputs.values())

    def forward(self, inputs: Tensors) -> list[Tensor]:
        def guard(state: State, layers: Sequence[nn.Layer], heads: Sequence[str]) -> State:
            asked = paddle.concat([inputs[self.switches[head]] for head in heads]).any()
            tokens = paddle.static.nn.cond(
                asked,
                lambda: self.backbone.run(state, layers).tokens,
                lambda: paddle.assign(state.tokens),
            )
            return State(tokens, state.layout, state.mask, state.embeddings)

        features = self.features(inputs, self.heads, guard)
        outputs: list[Tensor] = []
        for index in range(len(self.heads)):
            part, switch = self.parts[index], self.switches.get(self.heads[index])
            own = features[self.heads[index]]
            if switch is None:
                outputs.extend(part(own))
            else:
                outputs.extend(_only_if(inputs[switch], part, own, self.attrs[index]))
        return outputs


def _only_if(
    switch: Tensor, part: Callable[[Tensors], list[Tensor]], inputs: Tensors, attrs: Attrs
) -> list[Tensor]:
    def skipped() -> list[Tensor]:
        return [paddle.zeros([1] * len(attr.shape), attr.dtype) for attr in attrs.values()]

    outputs = paddle.static.nn.cond(switch, lambda: part(inputs), skipped)
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def _save(
    layer: nn.Layer,
    inputs: Attrs,
    prefix: Path,
    model: Model,
    what: str,
    kernels: Kernels | None = None,
) -> None:
    specs = {
        name: paddle.static.InputSpec(
            [axis if isinstance(axis, int) else -1 for axis in attr.shape], attr.dtype, name
        )
        for name, attr in inputs.items()
    }
    model.backbone.use_kernels(kernels or choose_kernels("padded"))
    model.eval()
    layer.eval()
    try:
        with _quietly():
            static = paddle.jit.to_static(layer, [specs], full_graph=True, backend=None)
            paddle.jit.save(static, str(prefix), skip_prune_program=True)
    except Exception as error:  # The layers may be the user's, and can raise anything.
        forget_failed_trace()
        raise PalmError(
            f"{what} cannot be traced into a graph. A forward must use Paddle's operations alone, "
            f"with no .numpy() or .item(). Paddle says: {str(error).strip()}"
        ) from error
    finally:
        model.backbone.use_kernels(choose_kernels("auto"))


@contextmanager
def _quietly() -> Iterator[None]:
    """Tracing warns of Paddle's own affairs, from Python and from C++."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
