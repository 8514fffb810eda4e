"""Tiny checkpoints, with each library's names spelled out apart from palm's tables."""

import json
import struct

import numpy as np
from safetensors.numpy import save_file

WIDTH, INNER, WORDS = 8, 32, 20
CONFIG = {
    "model_type": "bert",
    "vocab_size": WORDS,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": INNER,
    "max_position_embeddings": 16,
}


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def layers(**shapes):
    """A weight, stored [out, in], and a bias for each name."""
    arrays = {}
    for name, shape in shapes.items():
        arrays[f"{name}.weight"] = random(*shape, seed=list(name.encode()))
        arrays[f"{name}.bias"] = random(shape[0], seed=[0, *name.encode()])
    return arrays


def bert_weights(prefix=""):
    shapes = {"embeddings.LayerNorm": (WIDTH,), "pooler.dense": (WIDTH, WIDTH)}
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            shapes[f"{layer}.attention.{part}"] = (WIDTH, WIDTH)
        shapes[f"{layer}.attention.output.LayerNorm"] = (WIDTH,)
        shapes[f"{layer}.intermediate.dense"] = (INNER, WIDTH)
        shapes[f"{layer}.output.dense"] = (WIDTH, INNER)
        shapes[f"{layer}.output.LayerNorm"] = (WIDTH,)
    weights = layers(**shapes)
    for table, rows in (("word", WORDS), ("position", 16), ("token_type", 2)):
        weights[f"embeddings.{table}_embeddings.weight"] = random(rows, WIDTH, seed=rows)
    return {prefix + name: array for name, array in weights.items()}


def write_model(folder, weights=None, **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    save_file(bert_weights() if weights is None else weights, folder / "model.safetensors")
    return folder


def fluid_bytes(array):
    """One variable as Paddle 1 wrote it."""
    code = {"int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6}[array.dtype.name]
    description = bytes([0x08, code])
    for size in array.shape:
        description += bytes([0x10, size] if size < 128 else [0x10, size & 127 | 128, size >> 7])
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes()


def state_of(backbone):
    return {name: parameter.numpy() for name, parameter in backbone.named_parameters()}
