"""A tokenizer without the words of some scripts. It splits all other text as before."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import tokenizers

from palm.errors import PalmError
from palm.readers.tokenizers.tokenizer import Tokenizer

_IN_EVERY_SCRIPT = {"", "COMBINING", "DIGIT", "MODIFIER", "VARIATION"}
_A_BYTE = re.compile("<0x[0-9A-F]{2}>|[\x00-\x7f]")


def scripts_by_token(tokenizer: Tokenizer) -> dict[int, frozenset[str]]:
    """Special tokens, single bytes, punctuation and emoji belong to no script."""
    backend = tokenizer.backend
    special = tokenizer.special_ids | backend.get_added_tokens_decoder().keys()
    splitter = backend.pre_tokenizer
    in_bytes = splitter is not None and b'"ByteLevel"' in splitter.__getstate__()
    decoder = tokenizers.decoders.ByteLevel()
    return {
        index: frozenset()
        if index in special or _A_BYTE.fullmatch(token)
        else frozenset().union(*map(_scripts, decoder.decode([token]) if in_bytes else token))
        for token, index in backend.get_vocab().items()
    }


def trimmed(tokenizer: Tokenizer, kept: Sequence[int]) -> Tokenizer:
    """With only these tokens, in rising order, numbered from 0."""
    rules = json.loads(tokenizer.backend.to_str())
    places = {old: new for new, old in enumerate(kept)}
    model = rules["model"]
    if model["type"] == "Unigram":
        model["vocab"] = [entry for at, entry in enumerate(model["vocab"]) if at in places]
        model["unk_id"] = places.get(model["unk_id"])
    else:
        model["vocab"] = {token: places[at] for token, at in model["vocab"].items() if at in places}
    if model["type"] == "BPE":
        model["merges"] = list(_possible_merges(model))
    for token in rules["added_tokens"]:
        token["id"] = places[token["id"]]
    _renumber_template(rules["post_processor"] or {}, places)
    smaller = Tokenizer(tokenizers.Tokenizer.from_str(json.dumps(rules)))
    if any(smaller.token(new) != tokenizer.token(old) for old, new in places.items()):
        raise PalmError("This tokenizer's words cannot be numbered anew. Leave out --vocabulary.")
    return smaller


@cache
def _scripts(character: str) -> frozenset[str]:
    """Unicode begins a letter's name with its script. `ª` and `Ａ` count as their plain forms."""
    plain = unicodedata.normalize("NFKC", character)
    names = (unicodedata.name(c, "") for c in plain if unicodedata.category(c)[0] in "LM")
    return frozenset({re.split("[ -]", name)[0] for name in names} - _IN_EVERY_SCRIPT)


def _possible_merges(model: Mapping[str, Any]) -> Iterable[Any]:
    prefix = model["continuing_subword_prefix"] or ""
    for merge in model["merges"]:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        if all(t in model["vocab"] for t in (left, right, left + right.removeprefix(prefix))):
            yield merge


def _renumber_template(processor: dict[str, Any], places: Mapping[int, int]) -> None:
    for step in processor.get("processors", ()):
        _renumber_template(step, places)
    for token in processor.get("special_tokens", {}).values():
        token["ids"] = [places[index] for index in token["ids"]]
    for role in processor.keys() & {"cls", "sep"}:
        processor[role][1] = places[processor[role][1]]
