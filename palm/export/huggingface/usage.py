"""What an exported head's card says of loading it."""

from palm.export.huggingface.layouts import SENTENCE_TRANSFORMER
from palm.export.huggingface.tokenizing import reads_words
from palm.inference.card import Usage
from palm.readers.reader import Reader
from palm.targets.readout import Readout

_FOLDER = '"path/to/folder"'
_WORDS = (
    "It takes a text as a list of words, and a word's tag is at its first token (`word_ids()`). "
    "palm splits at spaces, takes punctuation off a word's ends, and counts each Chinese or "
    "Japanese character as a word. Where such a character begins with a bare `▁`, its tag is at "
    "the next token."
)
_EMPTY_WORDS = (
    "palm reads a word that gives no token, such as a zero-width space, as the unknown token; the "
    "library drops it."
)


def usage_of(loader: str, task: str, reader: Reader, readout: Readout, *, tags: bool) -> Usage:
    length, paired = f"{reader.max_length:,} tokens", reader.joined_pair is not None
    notes = [_WORDS] * tags + list(readout.notes)
    if loader == SENTENCE_TRANSFORMER or loader.endswith("SequenceClassification"):
        if reads_words(reader):
            notes.append(f"palm cuts a text of over {length} after a word; this code, anywhere.")
    else:
        notes.append(f"palm reads a text of over {length} in several windows; this code cuts it.")
    if reads_words(reader):
        notes.append(_EMPTY_WORDS)
    if readout.labels:
        notes.append("`id2label` in `config.json` names the outputs.")
    squash = {"softmax": ".softmax(-1)", "sigmoid": ".sigmoid()", None: ""}[readout.squash]
    texts = '"A text", "Its second text"' if paired else '"A text"'
    if loader == SENTENCE_TRANSFORMER:
        code = (
            f"from sentence_transformers import {loader}\n"
            f"model = {loader}({_FOLDER})\n"
            f"print(model.encode([{f'({texts})' if paired else texts}], convert_to_tensor=True)"
            f"{squash})"
        )
        pipeline = "feature-extraction" if readout.labels else task
        return Usage("sentence-transformers", code, tuple(notes), "config.json", pipeline)
    if tags:
        texts = '["Some", "words"], is_split_into_words=True'
    if task == "fill-mask":
        texts = '"A " + tokenizer.mask_token'
    code = (
        f"from transformers import AutoTokenizer, {loader}\n"
        f"tokenizer = AutoTokenizer.from_pretrained({_FOLDER})\n"
        f"model = {loader}.from_pretrained({_FOLDER})\n"
        f'inputs = tokenizer({texts}, truncation=True, return_tensors="pt")\n'
        f"print(model(**inputs){f'.logits{squash}' if task != 'question-answering' else ''})"
    )
    return Usage("transformers", code, tuple(notes), "config.json", task)
