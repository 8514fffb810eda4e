"""The encoder that one head reads, as one of transformers' architectures."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from palm.backbones.families import FAMILIES
from palm.errors import PalmError
from palm.heads.stack import Dense
from palm.model.model import Model
from palm.plugins import keywords_of

Weights = dict[str, np.ndarray]

ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_new", "relu": "relu", "tanh": "tanh"}


class Architecture(NamedTuple):
    """What transformers calls a family's classes, and the layers of its heads."""

    title: str
    prefix: str
    """Before the encoder's weights, in a model with a head."""
    classifier: tuple[str, str, str] | None
    """The dense layer on the first token, its activation, and the output layer."""
    mlm: tuple[str, str, str]
    """The dense layer, the norm, and the words' bias."""
    mlm_activation: str | None = None
    """By default the encoder's."""
    has_pooler: bool = True


_ROBERTA = Architecture(
    "Roberta",
    "roberta.",
    ("classifier.dense", "tanh", "classifier.out_proj"),
    ("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
    "gelu",
)
_BERT = "cls.predictions."
_ARCHITECTURES = {
    "bert": Architecture(
        "Bert",
        "bert.",
        ("bert.pooler.dense", "tanh", "classifier"),
        (f"{_BERT}transform.dense", f"{_BERT}transform.LayerNorm", f"{_BERT}bias"),
    ),
    "roberta": _ROBERTA,
    "mpnet": _ROBERTA._replace(title="MPNet", prefix="mpnet."),
    "distilbert": Architecture(
        "DistilBert",
        "distilbert.",
        ("pre_classifier", "relu", "classifier"),
        ("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
        has_pooler=False,
    ),
    "modernbert": Architecture(
        "ModernBert", "model.", None, ("head.dense", "head.norm", "decoder.bias"), has_pooler=False
    ),
}


@dataclass
class Encoder:
    options: dict[str, Any]
    """The Transformer's, in full."""
    config: dict[str, Any]
    weights: Weights
    """Under transformers' names, with no prefix and no pooler."""
    pooler: tuple[Dense, ...]
    """The layers on the pooled vector: BERT's pooler, or a sentence encoder's."""

    @property
    def architecture(self) -> Architecture:
        return _ARCHITECTURES[self.config["model_type"]]


def encoder_of(model: Model, head: str, pad_id: int) -> Encoder:
    """With the head's private layers in the place of the shared ones."""
    backbone = model.backbone
    parameters = dict(model.named_parameters())
    state = {
        name.removeprefix("backbone."): parameters[own].numpy()
        for name, own in model.path_of(head).items()
    }
    options = keywords_of(type(backbone)) | backbone.options()
    options["attention_dropout"] = backbone.attention_dropout
    options["intermediate_size"] = options["intermediate_size"] or 4 * options["hidden_size"]
    layers = {f"pooler.{at}": one for at, one in enumerate(backbone.projections)}
    if options["pooling"] == "pooler":
        layers = {"pooler": {"activation": "tanh", "normalize": False}}
    pooler = tuple(
        Dense(state.pop(f"{n}.weight"), state.pop(f"{n}.bias"), one["activation"], one["normalize"])
        for n, one in layers.items()
    )
    # ERNIE is BERT with one more row added to every token.
    if (tasks := state.pop("embeddings.tasks", None)) is not None:
        state["embeddings.positions"] = state["embeddings.positions"] + tasks[0]
    kind = _model_type(options)
    if kind in ("bert", "roberta") and not options["token_types"]:
        options["token_types"] = 1
        state["embeddings.token_types"] = np.zeros((1, options["hidden_size"]), np.float32)
    naming = FAMILIES[kind].naming
    weights = {k: v for name, array in state.items() for k, v in naming.split(name, array).items()}
    return Encoder(options, _config(kind, options, pad_id), weights, pooler)


def _model_type(options: dict[str, Any]) -> str:
    """A saved model does not say which of the families with BERT's block it came from."""
    types, offset = options["token_types"], options["position_offset"]
    if options["family"] == "mpnet" and (types, offset) != (0, 2):
        raise PalmError(
            "MPNet in transformers has `token_types=0` and `position_offset=2`. Make the encoder so"
        )
    if FAMILIES[options["family"]].own_options:
        return options["family"]
    if offset:
        return "roberta"
    return "bert" if types or options["epsilon"] != 1e-12 else "distilbert"


def _config(kind: str, options: dict[str, Any], pad_id: int) -> dict[str, Any]:
    family = FAMILIES[kind]
    config = {keys[-1]: options[name] for name, (keys, _) in family.settings.items() if keys}
    del config["task_type_vocab_size"]
    activation_key = "activation" if kind == "distilbert" else family.activation_key
    offset = options["position_offset"]
    return {
        "model_type": kind,
        **config,
        activation_key: ACTIVATIONS[options["activation"]],
        "pad_token_id": offset - 1 if offset else pad_id,
        **(_attention_by_layer(**options["family_options"]) if kind == "modernbert" else {}),
    }


def _attention_by_layer(reaches: list[int], rotary_bases: list[float]) -> dict[str, Any]:
    """With the keys of transformers 4 too, which would otherwise go by its defaults."""
    kinds = ["sliding_attention" if reach else "full_attention" for reach in reaches]
    bases = dict(zip(kinds, map(float, rotary_bases), strict=True))
    if len(set(zip(reaches, rotary_bases, strict=True))) > len(bases):
        raise PalmError(
            "ModernBERT in transformers has one reach, and one rotary base for each kind of layer. "
            "Give the encoder such `family_options`"
        )
    bases = dict.fromkeys(("full_attention", "sliding_attention"), bases[kinds[0]]) | bases
    return {
        "layer_types": kinds,
        "local_attention": 2 * max(reaches) or 128,
        "rope_parameters": {k: {"rope_type": "default", "rope_theta": v} for k, v in bases.items()},
        "global_attn_every_n_layers": [*reaches[1:], 0].index(0) + 1,
        "global_rope_theta": bases["full_attention"],
        "local_rope_theta": bases["sliding_attention"],
        # Its defaults are ids in its own vocabulary.
        **dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id")),
    }
