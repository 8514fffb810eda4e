"""A pretrained model's folder, seen as the Transformer's options and parameters."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from palm import hub
from palm.backbones import naming
from palm.backbones.families import FAMILIES, find_family
from palm.backbones.families.family import translate
from palm.backbones.formats.stored import shape_of
from palm.backbones.formats.weights import find_weights, read_weights
from palm.errors import PalmError
from palm.inference.manifest import Manifest

_OLD_EPSILON = 1e-6
_SHOWN = 6
_BUFFERS = re.compile(r"embeddings\.(position|token_type)_ids$")
_HEADS = re.compile(r"(cls|classifier|pre_classifier|qa_outputs|lm_head|vocab_\w+)\.")
_OLD_ENCODER = re.compile(r"(encoder_layer_\d+|pre_encoder|post_encoder)_[^/]*$")

Shapes = Mapping[str, tuple[int, ...]]


class Checkpoint:
    """`options` make the Transformer that the folder describes; `read` gives its parameters."""

    def __init__(self, source: str | Path, revision: str | None = None) -> None:
        # An unsupported model is refused before its weights are downloaded.
        self.folder = hub.locate(source, weights=False, revision=revision)
        self.config = hub.read_config(self.folder)
        self.family: str = self.config["model_type"]
        where = hub.config_path(self.folder)
        self.saved = Manifest.find(self.folder) if where.name == hub.MANIFEST else None
        if self.saved:
            self.options = _saved_options(self.saved)
        else:
            self.options = translate(find_family(self.family, where), self.config, where)
        self.folder = hub.locate(source, revision=revision)
        self.weights = read_weights(self.folder)
        self._stored = {_modern(name): name for name in self.weights}
        self.naming, self.prefix = self._find_naming(find_weights(self.folder))
        if self.naming is naming.PADDLEPALM:
            self.options |= _old_options(self.options, self.weights)

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def array(self, name: str) -> np.ndarray:
        return self.weights[self._stored[name]]

    def names(self, parameter: str) -> list[str]:
        """The stored names of one of the Transformer's parameters."""
        names = self.naming.names(parameter) if self.naming else [parameter]
        return [self.prefix + name for name in names]

    def read(self, parameter: str) -> np.ndarray:
        arrays = [self.array(name) for name in self.names(parameter)]
        return self.naming.join(parameter, arrays) if self.naming else arrays[0]

    def check(self, shapes: Shapes) -> None:
        """Refuse, listing every fault, unless the encoder's weights are exactly these."""
        wanted = {
            name: self.naming.stored_shape(parameter, shape) if self.naming else shape
            for parameter, shape in shapes.items()
            for name in self.names(parameter)
        }
        pooler = self.names("pooler.weight") + self.names("pooler.bias")
        found = {name: shape_of(self.weights, stored) for name, stored in self._stored.items()}
        faults = {
            "missing": [name for name in wanted if name not in found],
            "unexpected": [
                name
                for name in found
                if name not in wanted and name not in pooler and self._is_encoders(name)
            ],
            "misshapen": [
                f"{name} is {list(found[name])}, not {list(shape)}"
                for name, shape in wanted.items()
                if found.get(name, shape) != shape
            ],
        }
        if not any(faults.values()):
            return
        lines = [
            f"  {len(names)} {kind}: {_some(names)}" for kind, names in faults.items() if names
        ]
        fix = (
            f"Use the {hub.config_path(self.folder).name} that was saved with these weights, "
            "and give the backbone no sizes of your own."
        )
        if len(lines) == 1 and faults["missing"] == pooler:
            fix = "This model has no pooler: set the backbone's pooling to mean or first."
        raise PalmError(
            "\n".join([f"The weights in {self.folder} do not fit the backbone.", *lines, fix])
        )

    def _find_naming(self, weights: Path) -> tuple[naming.Naming | None, str]:
        """Whose names the weights have (None: palm's), and what stands before the encoder's."""
        if self.saved:
            return None, "backbone."
        names = FAMILIES[self.family].naming
        berts = "family" not in self.options  # Only BERT's block has names in other libraries.
        if berts and weights.is_dir():
            names = naming.PADDLEPALM
        elif berts and any(".self_attn." in name for name in self._stored):
            names = naming.PADDLENLP
        elif weights.suffix == ".pdparams":
            names = replace(names, transposed=False)
        words = names.tables["words"]
        for ending in (words, names.embedding_norm + names.norm_endings[0]):
            if matches := [name for name in self._stored if name.endswith(ending)]:
                return names, min(matches, key=len).removesuffix(ending)
        raise PalmError(
            f"Nothing in {weights} matches the backbone: it has no {words}, but "
            f"{_some(map(repr, self._stored)) or 'nothing'}. Give a pretrained encoder's folder."
        )

    def _is_encoders(self, name: str) -> bool:
        """Whether a stored array belongs to the encoder, and not to a head or an optimizer."""
        if self.naming is naming.PADDLEPALM:
            return bool(_OLD_ENCODER.match(name)) and not naming.PADDLEPALM_STATE.search(name)
        if _BUFFERS.search(name):
            return False
        return name.startswith(self.prefix) if self.prefix else not _HEADS.match(name)


def _modern(name: str) -> str:
    """The first BERT checkpoints call a norm's parameters gamma and beta."""
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def _saved_options(manifest: Manifest) -> dict[str, Any]:
    if (kind := manifest.backbone.type) != "transformer":
        raise PalmError(
            f"The backbone in {manifest.folder} is {kind!r}, not palm's transformer. "
            "Use `start_from` to continue from that model."
        )
    manifest.verify()
    return dict(manifest.backbone.options)


def _old_options(options: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """What PaddlePALM's encoder did, whatever its configuration said."""
    # ERNIE 1.0 has no task table, though its configuration may size one.
    tasks = shape_of(weights, "task_embedding") if "task_embedding" in weights else ()
    return {
        "epsilon": _OLD_EPSILON,
        "intermediate_size": 4 * options["hidden_size"],
        "task_types": tasks[0] if tasks else 0,
    }


def _some(names: Iterable[str]) -> str:
    listed = [name if name.isprintable() else repr(name) for name in names]
    more = f", and {len(listed) - _SHOWN} more" if len(listed) > _SHOWN else ""
    return "; ".join(name[:200] for name in listed[:_SHOWN]) + more
