"""Pretrained models: finding one in a folder or on the Hugging Face hub, and its settings."""

from palm.hub.locating import (
    MANIFEST_VERSION,
    OLD_CONFIGS,
    PDPARAMS,
    PICKLE_ADVICE,
    SAFETENSORS,
    SHARD_INDEX,
    config_path,
    locate,
    max_length,
    position_offset,
    read_config,
    read_json,
    read_labels,
    saved_backbone,
    shard_names,
)

__all__ = [
    "MANIFEST_VERSION",
    "OLD_CONFIGS",
    "PDPARAMS",
    "PICKLE_ADVICE",
    "SAFETENSORS",
    "SHARD_INDEX",
    "config_path",
    "locate",
    "max_length",
    "position_offset",
    "read_config",
    "read_json",
    "read_labels",
    "saved_backbone",
    "shard_names",
]
