"""Pretrained models: finding one in a folder or on the Hugging Face hub, and its settings."""

from palm.hub.locating import commit_of, locate
from palm.hub.model_files import (
    CONFIGS,
    MANIFEST,
    OLD_CONFIGS,
    PDPARAMS,
    PICKLE_ADVICE,
    SAFETENSORS,
    SHARD_INDEX,
    read_json,
    shard_names,
)
from palm.hub.sentence_model import (
    POOLING_SWITCHES,
    EncoderInput,
    OwnPooling,
    Projection,
    encoder_input,
    own_pooling,
    pooling_config,
)
from palm.hub.settings import config_path, max_length, position_offset, read_config, read_labels

__all__ = [
    "CONFIGS",
    "MANIFEST",
    "OLD_CONFIGS",
    "PDPARAMS",
    "PICKLE_ADVICE",
    "POOLING_SWITCHES",
    "SAFETENSORS",
    "SHARD_INDEX",
    "EncoderInput",
    "OwnPooling",
    "Projection",
    "commit_of",
    "config_path",
    "encoder_input",
    "locate",
    "max_length",
    "own_pooling",
    "pooling_config",
    "position_offset",
    "read_config",
    "read_json",
    "read_labels",
    "shard_names",
]
