"""Pretrained models from the Hugging Face hub, laid out as the old scripts expect."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from paddlepalm.backbone.encoders import EXACT
from paddlepalm.bridge.notices import show
from paddlepalm.bridge.saving import write_variables
from paddlepalm.reader.vocabulary import PIECES, Vocabulary
from palm.backbones.naming import state_to_old
from palm.backbones.pretrained import load_backbone
from palm.backbones.transformer import Transformer
from palm.errors import PalmError, suggest
from palm.files.folders import write_json, writing_folder

_ON_HUB = {
    "BERT-en-uncased-base": "google-bert/bert-base-uncased",
    "BERT-en-uncased-large": "google-bert/bert-large-uncased",
    "BERT-en-uncased-large-whole-word-masking": "google-bert/bert-large-uncased-whole-word-masking",
    "BERT-en-cased-base": "google-bert/bert-base-cased",
    "BERT-en-cased-large": "google-bert/bert-large-cased",
    "BERT-en-cased-large-whole-word-masking": "google-bert/bert-large-cased-whole-word-masking",
    "BERT-multilingual-uncased-base": "google-bert/bert-base-multilingual-uncased",
    "BERT-multilingual-cased-base": "google-bert/bert-base-multilingual-cased",
    "BERT-zh-base": "google-bert/bert-base-chinese",
}
_INSTEAD = {
    "ERNIE-v2-en-base": "BERT-en-uncased-base",
    "ERNIE-v2-en-large": "BERT-en-uncased-large",
    "ERNIE-v1-zh-base": "BERT-zh-base",
    "ERNIE-v1-zh-base-max-len-512": "BERT-zh-base",
    "RoBERTa-zh-base": "BERT-zh-base",
    "RoBERTa-zh-large": "BERT-zh-base",
}


def ls(item: str = "all", scope: str = "all") -> list[str]:
    """Show the old names, and give those that can be downloaded."""
    names = _chosen(item, scope, [*_ON_HUB, *_INSTEAD])
    for name in names:
        other = f"not on the hub; keep your folder of it, or use {_INSTEAD.get(name)}"
        show(f"{name} => {_ON_HUB.get(name, other if name in _INSTEAD else name)}")
    return [name for name in names if name not in _INSTEAD]


def download(item: str, scope: str = "all", path: str | Path = ".") -> Path:
    """Lay a model out in `<path>/pretrain/<scope>/` unless it is there, and give that folder.

    `scope` is an old name, or the hub id or folder of any model that palm loads.
    """
    folder = root = Path(path, "pretrain")
    names = _chosen(item, scope, list(_ON_HUB))
    for name in names:
        is_local = name not in _ON_HUB and Path(name).is_dir()
        folder = root / (Path(name).resolve().name if is_local else name)
        if (folder / "params").is_dir():
            show(f"{folder} is already there.")
        elif name in _INSTEAD:
            raise PalmError(
                f"{name} has no known equivalent on the hub. The folder that PaddlePALM downloaded "
                f"loads as it is. Without one, download {_INSTEAD[name]!r}, or give as the scope "
                "the hub id or folder of a BERT or ERNIE model of transformers or PaddleNLP."
            )
        else:
            _lay_out(_ON_HUB.get(name, name), folder)
    return folder if len(names) == 1 else root


def _chosen(item: str, scope: str, everything: list[str]) -> list[str]:
    if item not in ("pretrain", "all") and scope != "all":
        raise PalmError(f"There is no item {item!r} to download. Use 'pretrain'.")
    name = str(scope if item in ("pretrain", "all") else item)
    if name == "all":
        return everything
    known = {old.lower(): old for old in [*_ON_HUB, *_INSTEAD]}
    if name.lower() not in known and "/" not in name and not Path(name).is_dir():
        hint = suggest(name, known.values(), noun="names")
        raise PalmError(f"There is no model {name!r}. {hint} A hub id is owner/name.")
    return [known.get(name.lower(), name)]


def _lay_out(source: str, folder: Path) -> None:
    try:
        backbone = load_backbone(source, pooling="pooler")
    except PalmError:
        # DistilBERT has no pooler. Any other mistake is raised again here.
        backbone = load_backbone(source, pooling="first")
    if backbone.family != "bert":
        raise PalmError(
            f"{source} is of the family {backbone.family}, but PaddlePALM's encoder is BERT's. "
            "Choose another model, or train this one in a palm job."
        )
    if folder.exists() and any(folder.iterdir()):
        raise PalmError(f"{folder} holds other files. Move them, or choose another path.")
    vocabulary: Any = Vocabulary.load(source)
    with writing_folder(folder) as draft:
        write_variables(draft / "params", _variables(backbone), kind="pretrained")
        tokens = sorted(vocabulary.backend.get_vocab().items(), key=lambda entry: entry[1])
        lines = (t if n == index else f"{t}\t{index}" for n, (t, index) in enumerate(tokens))
        (draft / "vocab.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
        if not vocabulary.is_wordpiece:
            (draft / PIECES).write_text(vocabulary.backend.to_str(), encoding="utf-8")
        # Both names, so that a script written for ERNIE needs only another folder.
        for name in ("bert_config.json", "ernie_config.json"):
            write_json(draft / name, _config(backbone))
    lowers = vocabulary.ids(["Hello"]) == vocabulary.ids(["hello"])
    show(f"{source} is in {folder}. Its readers need do_lower_case={lowers}.")


def _variables(backbone: Transformer) -> Iterator[tuple[str, np.ndarray]]:
    """The old encoder has two segments or more, and counts positions from 0."""
    state = dict(backbone.named_parameters())
    types = state.pop("embeddings.token_types", None)
    table = np.zeros((1, backbone.hidden_size), "float32") if types is None else types.numpy()
    yield "sent_embedding", table.repeat(2, axis=0) if len(table) == 1 else table
    yield "pos_embedding", state.pop("embeddings.positions").numpy()[backbone.position_offset :]
    for name, parameter in state.items():
        yield from state_to_old({name: parameter.numpy()}).items()


def _config(backbone: Transformer) -> dict[str, Any]:
    options = backbone.options()
    inner = options.get("intermediate_size")
    unusual = {} if inner in (None, 4 * backbone.hidden_size) else {"intermediate_size": inner}
    tasks = options.get("task_types")
    return {
        "hidden_size": backbone.hidden_size,
        "num_hidden_layers": len(backbone.layers),
        "num_attention_heads": backbone.attention_heads,
        "vocab_size": backbone.vocab_size,
        "max_position_embeddings": backbone.max_length,
        "type_vocab_size": max(options.get("token_types", 2), 2),
        **({"task_type_vocab_size": tasks} if tasks else {}),
        "hidden_act": backbone.activation,
        "hidden_dropout_prob": backbone.dropout,
        "attention_probs_dropout_prob": backbone.attention_dropout,
        "initializer_range": options.get("initializer_range", 0.02),
        EXACT: {"epsilon": backbone.epsilon, **unusual},
    }
