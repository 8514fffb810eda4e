"""Making the Transformer from a pretrained model."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np

from palm import hub
from palm.backbones.checkpoint import Checkpoint
from palm.backbones.formats.stored import as_parameter
from palm.backbones.formats.weights import read_weights
from palm.backbones.transformer import Transformer
from palm.errors import PalmError, suggest
from palm.runtime import Tensor, on_cpu, paddle


def load_backbone(
    source: str | Path, *, revision: str | None = None, **overrides: Any
) -> Transformer:
    """The encoder of a hub model or a folder, with every parameter loaded or an error.

    `revision` is a hub model's branch, tag or commit.
    `overrides` replace options of the Transformer, such as `pooling`; None leaves one as it is.
    `dropout` also sets the rate on attention, unless `attention_dropout` is given.
    A sentence-transformers model's own pooling and dense modules are the default.
    """
    checkpoint = Checkpoint(source, revision)
    given = {name: value for name, value in overrides.items() if value is not None}
    if "dropout" in given:
        given.setdefault("attention_dropout", None)
    options = checkpoint.options | given
    own = None if "pooling" in options else hub.own_pooling(source, revision)
    if own and own.modes != "mean":
        options["pooling"] = own.modes
    if own and own.projections:
        options["projections"] = own.projections
    _check_options(options, checkpoint)
    # Under the guard parameters have shapes but no memory, so nothing is drawn or held twice.
    with paddle.LazyGuard():
        backbone = Transformer(**options)
    parameters = dict(backbone.named_parameters())
    for at, file in enumerate(own.weights if own else ()):
        _load_projection(file, *(parameters.pop(f"pooler.{at}.{n}") for n in ("weight", "bias")))
    checkpoint.check({name: tuple(parameter.shape) for name, parameter in parameters.items()})
    for name, parameter in parameters.items():
        values = as_parameter(checkpoint.read(name))
        if not np.isfinite([values.min(), values.max()]).all():
            raise PalmError(
                f"The weights in {checkpoint.folder} are unusable: {checkpoint.names(name)[0]} "
                "holds NaN or infinity. Use an earlier checkpoint, or copy the model again."
            )
        _adopt(parameter, values)
    backbone.pretrained = checkpoint.folder
    backbone.pools_as_pretrained = bool(own and (own.modes != "mean" or own.projections))
    saved = checkpoint.saved
    backbone.encoder_input = saved.encoder_input if saved else hub.encoder_input(source, revision)
    return backbone


def _load_projection(file: Path, weight: Tensor, bias: Tensor) -> None:
    stored = read_weights(file.parent)
    for name, parameter in (("linear.weight", weight), ("linear.bias", bias)):
        values = np.asarray(stored.get(name, np.zeros(bias.shape)), np.float32).T
        if list(values.shape) != list(parameter.shape) or not np.isfinite(values).all():
            raise PalmError(
                f"{file} has no finite {name} of the shape {list(parameter.shape)[::-1]}, which "
                "the module's config.json and the modules before it call for. Copy the model again."
            )
        _adopt(parameter, as_parameter(values))


def _check_options(options: dict[str, Any], checkpoint: Checkpoint) -> None:
    known = list(inspect.signature(Transformer.__init__).parameters)[1:]
    for name in options:
        if name not in known:
            hint = suggest(name, known, noun="options")
            raise PalmError(f"The backbone has no option {name!r}. {hint}")
    layers = options.get("layers")
    if isinstance(layers, int) and layers > len(checkpoint.weights):
        raise PalmError(
            f"The weights in {checkpoint.folder} do not fit the backbone: "
            f"{len(checkpoint.weights)} arrays cannot make {layers} layers."
        )


def _adopt(parameter: Tensor, values: np.ndarray) -> None:
    """On a CPU the parameter lives in the array's own memory; another device gets a copy."""
    parameter.get_tensor().set(values, paddle.framework._current_expected_place(), on_cpu())
