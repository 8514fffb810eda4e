"""Checksums of the weights that a model starts from, wherever their files lie."""

import zlib
from collections.abc import Mapping

from palm.model.model import Model
from palm.model.state import named_tensors
from palm.model.trees import to_numpy
from palm.runtime import Tensor, nn


def pretrained_origins(model: Model) -> dict[str, str]:
    """Random weights are left out: they follow from the seed, but for a processor's rounding."""
    parts: dict[str, nn.Layer] = {
        name: head for name, head in model.heads.items() if head._keywords.get("init_from")
    }
    if getattr(model.backbone, "pretrained", None):
        parts["backbone"] = model.backbone
    return {name: checksum(named_tensors(part)) for name, part in parts.items()}


def checksum(tensors: Mapping[str, Tensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(to_numpy(tensors[name]).data, zlib.crc32(name.encode(), total))
    return f"{total:08x}"
