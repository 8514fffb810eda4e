"""A head's layers on its encoder, in whichever of the two libraries computes just those."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from palm.errors import PalmError
from palm.export.huggingface.encoders import ACTIVATIONS, Encoder, Weights
from palm.heads.stack import Dense, Pair, Stack
from palm.hub import pooling_config

SENTENCE_TRANSFORMER = "SentenceTransformer"
WEIGHTS = "model.safetensors"

_OF_TOKENS = {
    "token-classification": ("TokenClassification", "classifier"),
    "question-answering": ("QuestionAnswering", "qa_outputs"),
}
_TORCH_ACTIVATIONS = {None: "Identity", "tanh": "Tanh", "relu": "ReLU", "gelu": "GELU"}
_MOST_SHORTFALL = 2e-5


class Layout(NamedTuple):
    loader: str
    """The class that opens it."""
    files: dict[str, Any]
    """By path: weights, or JSON values."""


def lay_out(encoder: Encoder, stack: Stack, task: str, sample: Callable[[], np.ndarray]) -> Layout:
    """`sample` gives some of the vectors that the head reads."""
    if stack.norm and stack.word_bias is not None:
        return _masked_lm(encoder, stack.layers[0], stack.norm, stack.word_bias)
    if stack.reads == "pooled":
        stack = stack._replace(layers=(*encoder.pooler, *stack.layers))
        if encoder.options["pooling"] in ("first", "pooler"):
            stack = stack._replace(reads="first")
        if stack.unit or any(layer.normalize for layer in stack.layers):
            return _sentence_transformer(encoder, stack)
    classifier = encoder.architecture.classifier
    activations = [layer.activation for layer in stack.layers]
    if stack.reads == "tokens":
        kind, output = _OF_TOKENS[task]
    elif stack.reads == "first" and classifier and activations == [classifier[1], None]:
        names = zip(classifier[::2], stack.layers, strict=True)
        head = {key: array for name, one in names for key, array in _named(name, one).items()}
        return _with_head(encoder, "SequenceClassification", head)
    elif stack.reads == "first" and not classifier and activations == [None]:
        kind, output = "SequenceClassification", "classifier"
    else:
        return _sentence_transformer(encoder, stack)
    [layer] = stack.layers
    if classifier:
        return _with_head(encoder, kind, _named(output, layer))
    return _with_head(encoder, kind, _named("classifier", layer) | _passing_head(encoder, sample()))


def _with_head(encoder: Encoder, kind: str, head: Weights) -> Layout:
    title, prefix, *_ = encoder.architecture
    weights = {prefix + name: array for name, array in encoder.weights.items()}
    config = {"architectures": [f"{title}For{kind}"], **encoder.config}
    return Layout(f"AutoModelFor{kind}", {"config.json": config, WEIGHTS: weights | head})


def _named(name: str, layer: Dense) -> Weights:
    return {f"{name}.weight": layer.weight.T, f"{name}.bias": layer.bias}


def _passing_head(encoder: Encoder, vectors: np.ndarray) -> Weights:
    """ModernBERT has a dense layer and a norm before every output. Make those change nothing.

    The encoder ends in a norm too, so the second only has to take over its gain. Where the first
    one's epsilon leaves the variance short of 1, the vectors are shrunk until the second one's
    epsilon outweighs that, as a norm is then all but linear.
    """
    gain, epsilon = encoder.weights["final_norm.weight"], encoder.options["epsilon"]
    shortfall = 1 - (vectors.astype(np.float64) / gain).var(axis=-1).min() if gain.all() else 1
    size = 1 if shortfall <= _MOST_SHORTFALL else (epsilon * _MOST_SHORTFALL / shortfall) ** 0.5
    encoder.weights["final_norm.weight"] = np.ones_like(gain)
    encoder.config["classifier_activation"] = "linear"
    return {
        "head.dense.weight": size * np.eye(len(gain)),
        "head.norm.weight": gain * (1 + epsilon / size**2) ** 0.5,
    }


def _masked_lm(encoder: Encoder, layer: Dense, normed: Pair, word_bias: np.ndarray) -> Layout:
    architecture, (gain, shift) = encoder.architecture, normed
    dense, norm, bias = architecture.mlm
    head = {**_named(dense, layer), f"{norm}.weight": gain, bias: word_bias}
    needed = architecture.mlm_activation or encoder.options["activation"]
    if not architecture.classifier:
        # ModernBERT's norms have no bias, but the words' scores can take it.
        head[bias] = head[bias] + encoder.weights["embeddings.tok_embeddings.weight"] @ shift
        activation = ACTIVATIONS[str(layer.activation)]
        encoder.config |= {"classifier_activation": activation, "classifier_bias": True}
    elif layer.activation == needed:
        head[f"{norm}.bias"] = shift
    else:
        raise PalmError(
            f"its activation is {layer.activation}, and transformers has {needed} there. Train it "
            f"with `activation: {needed}`"
        )
    return _with_head(encoder, "MaskedLM", head)


def _sentence_transformer(encoder: Encoder, stack: Stack) -> Layout:
    """With the modules' older names and keys, which all versions read."""
    width, weights = encoder.options["hidden_size"], encoder.weights
    if encoder.architecture.has_pooler:  # Unused, but its absence would be warned of.
        weights = weights | _named("pooler.dense", Dense(np.eye(width), np.zeros(width)))
    files: dict[str, Any] = {
        "config.json": {"architectures": [f"{encoder.architecture.title}Model"], **encoder.config},
        WEIGHTS: weights,
        "1_Pooling/config.json": {"word_embedding_dimension": width}
        | pooling_config("first" if stack.reads == "first" else encoder.options["pooling"]),
    }
    kinds = ["Transformer", "Pooling"]
    for layer in stack.layers:
        kinds += [*["Normalize"] * layer.normalize, "Dense"]
        at = len(kinds) - 1
        if layer.activation not in _TORCH_ACTIVATIONS:
            raise PalmError(
                f"neither library has a head with the activation {layer.activation}. Train it with "
                "`activation: gelu`"
            )
        files[f"{at}_Dense/{WEIGHTS}"] = _named("linear", layer)
        files[f"{at}_Dense/config.json"] = {
            "in_features": layer.weight.shape[0],
            "out_features": layer.weight.shape[1],
            "bias": True,
            "activation_function": f"torch.nn.{_TORCH_ACTIVATIONS[layer.activation]}",
        }
    kinds += ["Normalize"] * stack.unit
    files["modules.json"] = [
        {
            "idx": at,
            "name": str(at),
            "path": f"{at}_{kind}" if at else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for at, kind in enumerate(kinds)
    ]
    return Layout(SENTENCE_TRANSFORMER, files)
