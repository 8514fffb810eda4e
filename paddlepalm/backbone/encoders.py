"""BERT and ERNIE: palm's transformer under the old names."""

import inspect
from collections.abc import Mapping
from typing import Any

from paddlepalm.backbone.base_backbone import Backbone
from paddlepalm.bridge.arguments import is_training
from paddlepalm.bridge.declarations import Declared, floats, text_inputs
from paddlepalm.bridge.initial import truncated_normal
from palm.backbones.transformer import Transformer, blank_weights
from palm.errors import PalmError
from palm.runtime import Tensor, paddle

EPSILON = 1e-6
EXACT = "palm_options"
"""A key that `downloader` adds to a configuration, for what the old keys could not say."""


class _Encoder(Backbone):
    takes_task_ids = False

    def __init__(self, is_pairwise: bool, phase: str, **options: Any) -> None:
        super().__init__(phase)
        self._endings = ("", "_neg") if is_training(phase) and is_pairwise else ("",)
        self._make({"epsilon": EPSILON, "pooling": "pooler", **options})

    @classmethod
    def from_config(cls, config: Mapping[str, Any], phase: str = "train") -> Any:
        """Keys other than the constructor's are ignored, `intermediate_size` among them."""
        if not isinstance(config, Mapping):
            raise PalmError("from_config takes a dict, such as json.load gives for the file.")
        types = ("sent_type_vocab_size", "task_type_vocab_size")
        given = {**dict.fromkeys(types, config.get("type_vocab_size")), **config, "phase": phase}
        arguments = {}
        for name, parameter in inspect.signature(cls).parameters.items():
            if given.get(name) is not None:
                arguments[name] = given[name]
            elif parameter.default is parameter.empty:
                raise PalmError(f"The configuration of {cls.__name__} lacks {name!r}.")
        backbone = cls(**arguments)
        exact = {key: config.get(EXACT, {}).get(key) for key in ("epsilon", "intermediate_size")}
        if exact["intermediate_size"]:
            backbone._make(backbone.encoder.options() | exact)
        elif exact["epsilon"]:
            backbone.encoder.epsilon = exact["epsilon"]
        return backbone

    @property
    def inputs_attr(self) -> Declared:
        inputs = text_inputs(*self._endings)
        return {n: a for n, a in inputs.items() if self.takes_task_ids or "task_ids" not in n}

    @property
    def outputs_attr(self) -> Declared:
        width = self.encoder.hidden_size
        outputs = {"embedding_table": floats(-1, self.encoder.vocab_size, width)}
        for ending in self._endings:
            for name in ("word_embedding", "encoder_outputs"):
                outputs[name + ending] = floats(-1, -1, width)
            for name in ("sentence_embedding", "sentence_pair_embedding"):
                outputs[name + ending] = floats(-1, width)
        return outputs

    def build(self, inputs: Mapping[str, Tensor], scope_name: str = "") -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = {}
        for ending in self._endings:
            given = self._translate(inputs, ending)
            encoded = self.encoder(given)
            outputs |= {
                "embedding_table": encoded["embedding_table"],
                f"word_embedding{ending}": self.encoder.embed(given),
                f"encoder_outputs{ending}": encoded["tokens"],
                f"sentence_embedding{ending}": encoded["pooled"],
                f"sentence_pair_embedding{ending}": encoded["pooled"],
            }
        return outputs

    def _make(self, options: Mapping[str, Any]) -> None:
        with blank_weights():
            self.encoder = Transformer(**options)
        start = truncated_normal(options["initializer_range"])
        for parameter in self.encoder.parameters():
            if parameter.ndim > 1:
                start(parameter)

    def _translate(self, inputs: Mapping[str, Tensor], ending: str) -> dict[str, Tensor]:
        ids = inputs[f"token_ids{ending}"]
        mask = inputs[f"input_mask{ending}"].reshape(ids.shape).astype("int64")
        fixed = {"position_ids": paddle.arange(ids.shape[1]), "task_ids": 0}
        for name, values in fixed.items():
            if name + ending in inputs and ((inputs[name + ending] - values) * mask).any():
                raise PalmError(
                    f"A batch has {name} of its own, but {type(self).__name__} counts positions "
                    "from 0 and adds task 0. Other values need a backbone of your own."
                )
        types = inputs[f"segment_ids{ending}"]
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


class BERT(_Encoder):
    def __init__(
        self,
        hidden_size: int,
        num_hidden_layers: int,
        num_attention_heads: int,
        vocab_size: int,
        max_position_embeddings: int,
        type_vocab_size: int,
        hidden_act: str,
        hidden_dropout_prob: float,
        attention_probs_dropout_prob: float,
        initializer_range: float,
        is_pairwise: bool = False,
        phase: str = "train",
    ) -> None:
        super().__init__(
            is_pairwise,
            phase,
            hidden_size=hidden_size,
            layers=num_hidden_layers,
            attention_heads=num_attention_heads,
            vocab_size=vocab_size,
            max_positions=max_position_embeddings,
            token_types=type_vocab_size,
            activation=hidden_act,
            dropout=hidden_dropout_prob,
            attention_dropout=attention_probs_dropout_prob,
            initializer_range=initializer_range,
        )


class ERNIE(_Encoder):
    takes_task_ids = True

    def __init__(
        self,
        hidden_size: int,
        num_hidden_layers: int,
        num_attention_heads: int,
        vocab_size: int,
        max_position_embeddings: int,
        sent_type_vocab_size: int,
        task_type_vocab_size: int,
        hidden_act: str,
        hidden_dropout_prob: float,
        attention_probs_dropout_prob: float,
        initializer_range: float,
        is_pairwise: bool = False,
        use_task_emb: bool = True,
        phase: str = "train",
    ) -> None:
        super().__init__(
            is_pairwise,
            phase,
            hidden_size=hidden_size,
            layers=num_hidden_layers,
            attention_heads=num_attention_heads,
            vocab_size=vocab_size,
            max_positions=max_position_embeddings,
            token_types=sent_type_vocab_size,
            task_types=task_type_vocab_size if use_task_emb else 0,
            activation=hidden_act,
            dropout=hidden_dropout_prob,
            attention_dropout=attention_probs_dropout_prob,
            initializer_range=initializer_range,
        )
