"""What an exported head's card says of loading it."""

from palm.export.huggingface.layouts import SENTENCE_TRANSFORMER
from palm.export.huggingface.tokenizing import reads_words
from palm.inference.card import Usage, literal
from palm.readers.encodings.text import TextEncoding
from palm.readers.reader import Reader
from palm.targets import Tags, Target
from palm.targets.pooling import WindowPooling
from palm.targets.readout import Readout

_FOLDER = '"path/to/folder"'
_WORDS = (
    "It takes a text as a list of words, and a word's tag is at its first token (`word_ids()`). "
    "palm splits at spaces, takes punctuation off a word's ends, and counts each Chinese or "
    "Japanese character as a word. Where such a character begins with a bare `▁`, its tag is at "
    "the next token."
)
_AGGREGATION = (
    'Give a `pipeline` `aggregation_strategy="first"`. With `"simple"` it also reads the tags of '
    "a word's later tokens, which were never trained, so its spans differ from palm's. Unless the "
    "tokenizer is WordPiece, the pipeline only guesses where words begin."
)
_EMPTY_WORDS = (
    "palm reads a word that gives no token, such as a zero-width space, as the unknown token; the "
    "library drops it."
)


def usage_of(
    loader: str, task: str, reader: Reader, target: Target, readout: Readout, *, tags: bool
) -> Usage:
    squash = {"softmax": ".softmax(-1)", "sigmoid": ".sigmoid()", None: ""}[readout.squash]
    pooling = target.window_pooling if reader.encoder.pools else None
    long = ""
    if pooling and isinstance(reader.encoder, TextEncoding) and not reader.joined_pair:
        long = _long_text_code(loader, reader.encoder, pooling, readout.shift) + f"{squash})"
    notes = [_WORDS, _AGGREGATION] * tags + list(readout.notes)
    length = f"{reader.max_length:,} tokens"
    if long:
        notes.append(
            f"The library cuts a text of over {length}. `read` pools its windows, as palm does."
        )
    elif pooling or not (
        loader == SENTENCE_TRANSFORMER or loader.endswith("SequenceClassification")
    ):
        notes.append(f"palm reads a text of over {length} in several windows; this code cuts it.")
    elif reads_words(reader):
        notes.append(f"palm cuts a text of over {length} after a word; this code, anywhere.")
    if reads_words(reader):
        notes.append(_EMPTY_WORDS)
    notes += _prefix_notes(loader, reader)
    if readout.labels:
        notes.append("`id2label` in `config.json` names the outputs.")
    if loader == SENTENCE_TRANSFORMER:
        texts = '("A text", "Its second text")' if reader.joined_pair else '"A text"'
        code = (
            f"from sentence_transformers import {loader}\n"
            f"model = {loader}({_FOLDER})\n"
            f"print(model.encode([{texts}], convert_to_tensor=True){squash})"
        )
        pipeline = "feature-extraction" if readout.labels else task
        return Usage("sentence-transformers", code + long, tuple(notes), "config.json", pipeline)
    texts = _example(task, reader, tags)
    code = (
        f"from transformers import AutoTokenizer, {loader}\n"
        f"tokenizer = AutoTokenizer.from_pretrained({_FOLDER})\n"
        f"model = {loader}.from_pretrained({_FOLDER})\n"
        f'inputs = tokenizer({texts}, truncation=True, return_tensors="pt")\n'
        f"print(model(**inputs){f'.logits{squash}' if task != 'question-answering' else ''})"
    )
    if tags and isinstance(target, Tags):
        code += (
            "\n\nfrom transformers import pipeline\n"
            f'find = pipeline("{task}", {_FOLDER}, aggregation_strategy="first")\n'
            f"print(find({reader.prefix + 'Some words'!r}))"
        )
    return Usage("transformers", code + long, tuple(notes), "config.json", task)


def _example(task: str, reader: Reader, tags: bool) -> str:
    """The tokenizer's first arguments."""
    if tags:
        return f"{[*reader.prefix.split(), 'Some', 'words']!r}, is_split_into_words=True"
    if task == "fill-mask":
        return '"A " + tokenizer.mask_token'
    return repr(reader.prefix + "A text") + ", 'Its second text'" * bool(reader.joined_pair)


def _prefix_notes(loader: str, reader: Reader) -> list[str]:
    if loader != SENTENCE_TRANSFORMER:
        return [f"Put {literal(reader.prefix)} before every text."] * bool(reader.prefix)
    if reader.pair_prefix == reader.prefix:
        return []
    return ["Give a pair's second text to `encode_document`, which adds its own prompt."]


def _long_text_code(
    loader: str, encoding: TextEncoding, pooling: WindowPooling, centre: float
) -> str:
    """A function that reads a text as palm does, and a call that lacks its last bracket."""
    template, gap = encoding.tokenizer.single, encoding.tokenizer.gap
    (before, after), room = template.specials, encoding.window_length - template.size
    if loader == SENTENCE_TRANSFORMER:
        tokenizer = "model.tokenizer"
        inputs = '{"input_ids": batch, "attention_mask": torch.ones_like(batch)}'
        outputs = f'model.eval()({inputs})["sentence_embedding"]'
    else:
        tokenizer, outputs = "tokenizer", "model(batch).logits"
    pooled = "outputs.amax(0)"
    if pooling.signed:
        outputs += f" - {centre!r}" * bool(centre)
        pooled = "outputs.amax(0).clip(min=0) + outputs.amin(0).clip(max=0)"
        pooled += f" + {centre!r}" * bool(centre)
    if pooling.unit:
        pooled = f"torch.nn.functional.normalize({pooled}, dim=0)"
    text = f"{gap!r} + text" if gap else "text"
    return (
        "\n\nimport torch\n\n"
        "@torch.no_grad()\n"
        "def read(text):\n"
        f'    ids = {tokenizer}({text}, add_special_tokens=False, verbose=False)["input_ids"]\n'
        f"    size = {room} if len(ids) > {encoding.max_length - template.size} else len(ids)\n"
        f"    starts = [*range(0, len(ids) - size, {encoding.stride_for(room)}), len(ids) - size]\n"
        f"    windows = [{before.ids} + ids[at : at + size] + {after.ids} for at in starts]\n"
        "    batch = torch.tensor(windows, device=model.device)\n"
        f"    outputs = {outputs}\n"
        f"    return {pooled}\n\n"
        'print(read("A text of any length")'
    )
