"""One head with its encoder and tokenizer, as the files of a folder."""

from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from palm.datasets.codec import Codec
from palm.errors import PalmError
from palm.export.huggingface.encoders import encoder_of
from palm.export.huggingface.layouts import SENTENCE_TRANSFORMER, lay_out
from palm.export.huggingface.tokenizing import reads_words, tokenizer_files
from palm.export.huggingface.usage import usage_of
from palm.export.verification import probes
from palm.inference.card import Usage, hub_task
from palm.model.model import Model, to_tensors
from palm.plugins import replaced_parts
from palm.readers.reader import Reader
from palm.runtime import paddle
from palm.targets.protocols import ReadsOut, offers
from palm.targets.readout import Readout


class Converted(NamedTuple):
    loader: str
    files: dict[str, Any]
    usage: Usage


def convert(model: Model, name: str, codec: Codec) -> Converted:
    """An error says why it cannot be done and what to do, to follow the head's name."""
    head, target, reader = model.heads[model.owner_of(name)], codec.targets[name], codec.reader
    _check_built_in(model.backbone)
    _check_built_in(head, "loss")
    watching = ("answer_scores", "is_abstention")
    _check_built_in(target, "observe", "gold", "score", "lower_is_better", *watching)
    _check_built_in(reader, "rows")
    _check_built_in(reader.encoder)
    if target.merges:
        raise PalmError(
            "it adds up the outputs of labels that were merged, which neither library does. Export "
            "it with `--format onnx`, or train a new head on the merged labels"
        )
    stack = head.as_stack()
    readout = target.readout() if offers(target, ReadsOut) else Readout()
    if (readout.scale, readout.shift) != (1, 0):
        *hidden, last = stack.layers
        weight, bias = last.weight * readout.scale, last.bias * readout.scale + readout.shift
        stack = stack._replace(layers=(*hidden, last._replace(weight=weight, bias=bias)))

    encoder = encoder_of(model, name, reader.tokenizer.pad_id)
    sample = partial(_vectors_read, model, name, reader)
    loader, files = lay_out(encoder, stack, hub_task(target), sample)
    config = files["config.json"]
    if readout.labels:
        config["id2label"] = dict(enumerate(readout.labels))
        config["label2id"] = {label: at for at, label in enumerate(readout.labels)}
    config |= {k: v for k, v in (("problem_type", readout.problem), ("palm", readout.rules)) if v}
    tags = reads_words(reader) and stack.reads == "tokens"
    types = encoder.config.get("type_vocab_size", 0) > 1
    files |= tokenizer_files(reader, given_words=tags, token_types=types)
    if loader == SENTENCE_TRANSFORMER:
        files["sentence_bert_config.json"] = {"max_seq_length": reader.max_length}
        if reader.prefix or reader.pair_prefix:
            prompts = {"query": reader.prefix, "document": reader.pair_prefix}
            settings = {"prompts": prompts, "default_prompt_name": "query"}
            files["config_sentence_transformers.json"] = settings
    usage = usage_of(loader, hub_task(target), reader, target, readout, tags=tags)
    return Converted(loader, files, usage)


def _check_built_in(part: object, *harmless: str) -> None:
    """A plug-in that only trains or scores in its own way still answers as palm's class does."""
    if replaced := sorted(replaced_parts(part) - {"__init__", "options", *harmless}):
        raise PalmError(
            f"the plug-in {type(part).__name__} has its own `{replaced[0]}`, which is code that "
            "the folder cannot hold. Use a built-in type, or export with `--format onnx`"
        )


def _vectors_read(model: Model, head: str, reader: Reader) -> np.ndarray:
    found = []
    for batch in islice(probes(reader), 2):
        with paddle.no_grad():
            read = model.features(to_tensors(batch), [head])[head]
        real = batch["attention_mask"] == 1
        found.append(read["tokens"].numpy()[real] if "tokens" in read else read["pooled"].numpy())
    return np.concatenate(found)
