"""The head that a pretrained model brings along, in the same terms for every family."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from palm.backbones.checkpoint import Checkpoint
from palm.backbones.families.family import ACTIVATIONS
from palm.backbones.naming import PADDLENLP, PADDLEPALM
from palm.errors import PalmError, suggest
from palm.inference.manifest import Manifest

logger = logging.getLogger(__name__)

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class PretrainedHead:
    """`dense`, `activation` and `norm`, where present, then `output`. Weights are [in, out]."""

    output: tuple[np.ndarray | None, np.ndarray]
    """The weight is None where the word table serves as it."""
    dense: Pair | None = None
    activation: str | None = None
    norm: Pair | None = None
    problem: str | None = None
    """transformers' `problem_type`: what a sequence classifier's outputs mean, if it says."""


class _Layout(NamedTuple):
    output: str
    """A layer; for a masked language model, the bias alone."""
    dense: str | None = None
    activation: str | None = None
    norm: str | None = None


_POOLER, _ENCODERS = "the encoder's pooler", "the encoder's activation"
_CLASSIFIERS = "the settings' classifier_activation"
_BERT = "cls.predictions."

# For each kind, the first layout that the weights hold is the head.
_LAYOUTS = {
    "classify": (
        _Layout("classifier.out_proj", "classifier.dense", "tanh"),
        _Layout("classifier", "pre_classifier", "relu"),
        _Layout("classifier", _POOLER, "tanh"),
    ),
    "tag": (_Layout("classifier"),),
    "span": (_Layout("qa_outputs"),),
    "mlm": (
        _Layout(
            f"{_BERT}bias", f"{_BERT}transform.dense", _ENCODERS, f"{_BERT}transform.LayerNorm"
        ),
        _Layout(f"{_BERT}decoder_bias", f"{_BERT}transform", _ENCODERS, f"{_BERT}layer_norm"),
        _Layout("lm_head.bias", "lm_head.dense", "gelu", "lm_head.layer_norm"),
        _Layout("vocab_projector.bias", "vocab_transform", _ENCODERS, "vocab_layer_norm"),
        _Layout("decoder.bias", "head.dense", _CLASSIFIERS, "head.norm"),
        _Layout("mask_lm_out_fc.b_0", "mask_lm_trans_fc", _ENCODERS, "mask_lm_trans"),
    ),
}
# Libraries save one of two tied names, and differ in which.
_TIED = {
    f"{_BERT}bias": f"{_BERT}decoder.bias",
    f"{_BERT}decoder_bias": f"{_BERT}decoder.bias",
    "lm_head.bias": "lm_head.decoder.bias",
}
# Several kinds of head are called `classifier`, and only the architecture tells them apart.
_ARCHITECTURES = {
    "SequenceClassification": "classify",
    "TokenClassification": "tag",
    "QuestionAnswering": "span",
    "MultipleChoice": "choice",
}


def read_head(source: str | Path, kind: str) -> PretrainedHead | None:
    """The model's own head of this kind ("classify", "tag", "span" or "mlm"), if it has one."""
    if kind not in _LAYOUTS:
        raise PalmError(f"No pretrained head is of the kind {kind!r}. {suggest(kind, _LAYOUTS)}")
    checkpoint = Checkpoint(source)
    for layout in _layouts(checkpoint, kind):
        if head := _read(checkpoint, layout, tied=kind == "mlm"):
            if kind == "mlm" and checkpoint.config.get("tie_word_embeddings") is False:
                logger.warning("The MLM head of %s is not tied to its words: it is left.", source)
                return None
            _check(head, checkpoint, kind)
            return head
    return None


def _layouts(checkpoint: Checkpoint, kind: str) -> tuple[_Layout, ...]:
    if checkpoint.saved:
        return _saved_mlm_heads(checkpoint.saved) if kind == "mlm" else ()
    named = str(checkpoint.config.get("architectures"))
    trained = next((head for name, head in _ARCHITECTURES.items() if name in named), None)
    if kind != "mlm" and trained not in (None, kind):
        return ()
    if kind != "mlm" and "head.dense.weight" in checkpoint and "classifier.weight" in checkpoint:
        raise PalmError(
            f"The {kind} head in {checkpoint.folder} has a dense layer and a norm before its "
            "output, which palm's lacks. Name the model only as a `backbone`, and train a head."
        )
    if trained == kind == "span" and checkpoint.naming is PADDLENLP:
        return (_Layout("classifier"),)
    return _LAYOUTS[kind]


def _saved_mlm_heads(saved: Manifest) -> tuple[_Layout, ...]:
    """In a model of palm's own, so that pretraining can go on from an earlier run."""
    with saved.reading():
        layers = {f"heads.{name}.": head.layer for name, head in saved.heads().items()}
        return tuple(
            _Layout(f"{at}bias", f"{at}dense", layer.options["activation"], f"{at}norm")
            for at, layer in layers.items()
            if layer and layer.type == "mlm"
        )


def _read(checkpoint: Checkpoint, layout: _Layout, *, tied: bool) -> PretrainedHead | None:
    naming = checkpoint.naming or PADDLENLP
    output, dense, _, norm = layout
    if dense == _POOLER:
        dense = checkpoint.prefix + naming.pooler
    if output not in checkpoint:
        output = _TIED.get(output, output)
    if tied and naming is PADDLEPALM:
        # A checkpoint puts its task's name first.
        found = min((name for name in checkpoint.weights if name.endswith(output)), default=output)
        output, dense, norm = (f"{found.removesuffix(output)}{x}" for x in (output, dense, norm))
    parts = {
        "output": [output] if tied else [output + ending for ending in naming.dense_endings],
        "dense": [dense + ending for ending in naming.dense_endings] if dense else [],
        "norm": [norm + ending for ending in naming.norm_endings] if norm else [],
    }
    own = {_ENCODERS: checkpoint.options.get("activation")}
    own[_CLASSIFIERS] = ACTIVATIONS.get(str(checkpoint.config.get("classifier_activation", "gelu")))
    activation = own.get(layout.activation or "", layout.activation)
    # ModernBERT's head may have no biases.
    needed = slice(1 if layout.activation == _CLASSIFIERS else None)
    if not all(name in checkpoint for names in parts.values() for name in names[needed]):
        return None
    if layout.activation == _CLASSIFIERS and not activation:
        return None

    def pair(part: str) -> Pair:
        weight, name = checkpoint.array(parts[part][0]), parts[part][1]
        bias = checkpoint.array(name) if name in checkpoint else np.zeros(len(weight), np.float32)
        return np.ascontiguousarray(weight.T if naming.transposed else weight), bias

    return PretrainedHead(
        output=(None, checkpoint.array(output)) if tied else pair("output"),
        dense=pair("dense") if dense else None,
        activation=activation,
        norm=pair("norm") if norm else None,
        problem=str(checkpoint.config.get("problem_type") or "") or None,
    )


def _check(head: PretrainedHead, checkpoint: Checkpoint, kind: str) -> None:
    width, (weight, bias) = checkpoint.options["hidden_size"], head.output
    outputs = {"mlm": checkpoint.options["vocab_size"], "span": 2}.get(kind, bias.size)
    expected = [
        (weight, (width, outputs)),
        (bias, (outputs,)),
        *zip(head.dense or (), [(width, width), (width,)], strict=False),
        *zip(head.norm or (), [(width,), (width,)], strict=False),
    ]
    for array, shape in expected:
        if array is not None and array.shape != shape:
            raise PalmError(
                f"The {kind} head in {checkpoint.folder} does not fit its own encoder: an array "
                f"is {list(array.shape)}, not {list(shape)}. Save or copy the model again."
            )
