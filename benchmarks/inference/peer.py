"""The same weights in transformers on PyTorch, and that model exported to ONNX the usual way."""

import json
import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from palm.config.machine import thread_count

Classifier = Callable[[Sequence[str]], list[str]]
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_LAYER_NAMES = {
    "attention_output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}
_TABLE_NAMES = {"words": "word", "positions": "position", "token_types": "token_type"}


def on_pytorch(model: Path, head: str, threads: int | None = None) -> Classifier:
    import torch
    import transformers

    torch.set_num_threads(thread_count(threads))
    layers = _build(model, head, "sdpa")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(model / "tokenizer.json"), pad_token="[PAD]"
    )
    labels, length = _labels_and_length(model, head)

    def classify(texts: Sequence[str]) -> list[str]:
        batch = tokenizer(
            list(texts), padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        with torch.inference_mode():
            scores = layers(batch["input_ids"], batch["attention_mask"]).softmax(-1)
        return [labels[index] for index in scores.argmax(-1).tolist()]

    return classify


def on_onnx_runtime(model: Path, head: str, file: Path, threads: int | None = None) -> Classifier:
    import onnxruntime
    import tokenizers

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count(threads)
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    labels, length = _labels_and_length(model, head)
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding()

    def classify(texts: Sequence[str]) -> list[str]:
        encoded = tokenizer.encode_batch_fast(texts)
        columns = zip(
            *((one.ids, one.attention_mask, one.type_ids) for one in encoded), strict=True
        )
        [logits] = session.run(None, dict(zip(_INPUTS, map(np.array, columns), strict=True)))
        return [labels[index] for index in logits.argmax(-1)]

    return classify


def export(model: Path, head: str, float32: Path, int8: Path) -> None:
    import torch
    from onnxruntime.quantization import quantize_dynamic

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    ids = torch.ones(2, 8, dtype=torch.int64)
    mask = ids.tril(5)
    # Eager attention, as SDPA exports with further nodes that guard against NaN.
    torch.onnx.export(
        _build(model, head, "eager"),
        (ids, mask, ids * 0),
        float32,
        input_names=list(_INPUTS),
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in _INPUTS},
        opset_version=17,
        dynamo=False,
    )
    quantize_dynamic(float32, int8, per_channel=True, reduce_range=True)


def _build(model: Path, head: str, attention: str) -> Any:
    import torch
    import transformers

    options = json.loads((model / "palm.json").read_text())["backbone"]["options"]
    weights = {k: torch.from_numpy(v) for k, v in load_file(model / "model.safetensors").items()}
    pooling = options.get("pooling", "mean")
    if pooling == "pooler":
        raise SystemExit("The peer pools by the mean or the first token only.")
    config = transformers.BertConfig(
        vocab_size=options["vocab_size"],
        hidden_size=options["hidden_size"],
        num_hidden_layers=options["layers"],
        num_attention_heads=options["attention_heads"],
        intermediate_size=options["intermediate_size"],
        attn_implementation=attention,
    )

    class Layers(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = transformers.BertModel(config, add_pooling_layer=False)
            self.bert.load_state_dict(_as_bert(weights))
            self.weight, self.bias = (
                weights[f"heads.{head}.output.{p}"] for p in ("weight", "bias")
            )

        def forward(self, ids: Any, mask: Any, types: Any = None) -> Any:
            tokens = self.bert(ids, attention_mask=mask, token_type_ids=types).last_hidden_state
            if pooling == "first":
                return tokens[:, 0] @ self.weight + self.bias
            mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            return mean @ self.weight + self.bias

    return Layers().eval()


def _as_bert(weights: dict[str, Any]) -> dict[str, Any]:
    state = {}
    for key, tensor in weights.items():
        match key.split("."):
            case ["backbone", "embeddings", table]:
                state[f"embeddings.{_TABLE_NAMES[table]}_embeddings.weight"] = tensor
            case ["backbone", "embeddings", "norm", kind]:
                state[f"embeddings.LayerNorm.{kind}"] = tensor
            case ["backbone", "layers", layer, "qkv", kind]:
                for name, part in zip(("query", "key", "value"), tensor.chunk(3, -1), strict=True):
                    state[f"encoder.layer.{layer}.attention.self.{name}.{kind}"] = part.t()
            case ["backbone", "layers", layer, name, kind]:
                state[f"encoder.layer.{layer}.{_LAYER_NAMES[name]}.{kind}"] = tensor.t()
    return state


def _labels_and_length(model: Path, head: str) -> tuple[list[str], int]:
    tasks = json.loads((model / "palm.json").read_text())["tasks"].values()
    [task] = [task for task in tasks if head in task["heads"]]
    labels = task["heads"][head]["target"]["options"]["labels"]
    return labels, task["reader"]["options"]["max_length"]
