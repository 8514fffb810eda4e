"""A task's tokenizer, as files from which `AutoTokenizer` gives palm's tokens."""

import json
from typing import Any

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.readers.encodings.words import WordsEncoding
from palm.readers.reader import Reader
from palm.readers.splitting import GAP_PATTERN, WORD_PATTERN
from palm.readers.tokenizers.tokenizer import Tokenizer

_SAMPLE = "A cat's  (big) hat, 北京，in 1...2!"


def reads_words(reader: Reader) -> bool:
    return isinstance(reader.encoder, WordsEncoding)


def tokenizer_files(reader: Reader, *, given_words: bool, token_types: bool) -> dict[str, Any]:
    """`given_words` says that the model's user splits a text into words, as a tagger's does."""
    tokenizer, backend = reader.tokenizer, reader.tokenizer.backend
    if isinstance(reader.encoder, WordsEncoding):
        if (unit := reader.encoder.unit) != "words":
            raise PalmError(
                f"its task splits words into {unit}, which no tokenizer file can. Train the task's "
                "tagging heads with `unit: words`"
            )
        backend = tokenizer.word_backend
        if not given_words:
            backend = backend if tokenizer.word_by_word else _splitting_words(backend)
            _check_words(reader, backend)
    rules = json.loads(backend.to_str())
    config = {
        # A family's own class would make its usual rules anew.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": reader.max_length,
        "model_input_names": ["input_ids", *["token_type_ids"] * token_types, "attention_mask"],
        "add_prefix_space": '"add_prefix_space": true' in json.dumps(rules["pre_tokenizer"]),
        **_special_tokens(tokenizer),
    }
    return {"tokenizer.json": rules, "tokenizer_config.json": config}


def _splitting_words(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """A copy that first finds the words of a text, as the reader of a tagging task does."""
    copy = tokenizers.Tokenizer.from_str(backend.to_str())
    # Before the tokenizer's own rules, which may make a Chinese comma a Latin one.
    spaces = normalizers.Replace(Regex(GAP_PATTERN), " ")
    words = pre_tokenizers.Split(Regex(WORD_PATTERN), "removed", invert=True)
    copy.normalizer = normalizers.Sequence([spaces, *_steps(backend.normalizer)])
    copy.pre_tokenizer = pre_tokenizers.Sequence([words, *_steps(backend.pre_tokenizer)])
    return copy


def _check_words(reader: Reader, backend: tokenizers.Tokenizer) -> None:
    [example] = reader.encode([Row({"text": _SAMPLE}, Source("a sample"), 1)])
    if len(example.windows) == 1 and example.windows[0].ids != backend.encode(_SAMPLE).ids:
        raise PalmError(
            "it reads the words of a tagging task, which this tokenizer's file cannot find in a "
            "text. Train it in a task of its own"
        )


def _steps(part: Any) -> list[Any]:
    return [] if part is None else [part]


def _special_tokens(tokenizer: Tokenizer) -> dict[str, str]:
    """Only those that palm finds in a text too, as naming a token makes transformers do so."""
    added = tokenizer.backend.get_added_tokens_decoder()
    roles = {
        "unk": tokenizer.unk_id,
        "cls": next(iter(tokenizer.single.specials[0].ids), None),
        "sep": tokenizer.single.separator,
        "mask": tokenizer.mask_id,
    }
    found = {role: index for role, index in roles.items() if index is not None and index in added}
    # Padding is masked out, so any token will do.
    found["pad"] = tokenizer.pad_id if tokenizer.pad_id in added else tokenizer.unk_id
    return {f"{role}_token": tokenizer.token(index) for role, index in found.items()}
