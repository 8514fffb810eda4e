"""Text to token ids, the same way for every family of model."""

import hashlib
import json
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import tokenizers

from palm.data.example import Window
from palm.errors import PalmError
from palm.readers.tokenizers.files import SPECIAL_TOKENS, TOKENIZER_FILE, read_tokenizer
from palm.readers.tokenizers.parts import PART_CHARACTERS, encode_in_parts

Offsets = list[tuple[int, int]]

_MEMO_BYTES = 32 << 20
_CHARACTERS_A_TOKEN = 8
"""More than most text has, so that the first try at a beginning is nearly always enough."""
_WORTH_CUTTING = 4
"""How many times longer than that beginning a text must be, as a batch is quicker otherwise."""
_TOO_SHORT_TO_SHARE = 200
"""So many characters are tokenised before the library's other threads would wake."""
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Template:
    """Where a model wants its special tokens: before, between and after one text or two."""

    specials: list[Window]
    text_types: list[int]

    @cached_property
    def size(self) -> int:
        return sum(len(run.ids) for run in self.specials)

    @property
    def separator(self) -> int | None:
        """The special token that ends the first text, if there is one."""
        return next(iter(self.specials[1].ids), None)

    def fill(self, first: list[int], second: list[int] | None = None) -> Window:
        before, after = self.specials[0], self.specials[1]
        ids = [*before.ids, *first, *after.ids]
        types = before.types + self.text_types[:1] * len(first) + after.types
        if second is not None:
            last = self.specials[2]
            ids += second + last.ids
            types += self.text_types[1:] * len(second) + last.types
        return Window(ids, types)

    def with_prefix(self, ids: list[int]) -> "Template":
        """With these tokens before the first text. They count among the special ones."""
        before, *rest = self.specials
        longer = Window(before.ids + ids, before.types + self.text_types[:1] * len(ids))
        return Template([longer, *rest], self.text_types)

    def start(self, *earlier: list[int]) -> int:
        """The position at which the text after the `earlier` ones begins."""
        specials = self.specials[: len(earlier) + 1]
        return sum(len(run.ids) for run in specials) + sum(map(len, earlier))


class Tokenizer:
    """A `tokenizers.Tokenizer` that never cuts or pads, so that threads can share it."""

    gap = ""
    """The spaces that end its prefix. They belong to the first token of a text."""
    _plain: "Tokenizer | None" = None
    """The one with no prefix, if this has one."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        backend.no_truncation()
        backend.no_padding()
        self.backend = backend
        added = backend.get_added_tokens_decoder()
        self.vocab_size: int = 1 + max(backend.get_vocab().values(), default=-1)
        unknown, padding = self._special("unk"), self._special("pad")
        # Padding is masked out, so any id will do for a vocabulary that has none.
        self.pad_id: int = padding or 0
        self.unk_id: int = self.pad_id if unknown is None else unknown
        self.mask_id: int | None = self._special("mask")
        self._memo: dict[str, list[int]] = {}
        self._memo_bytes = 0
        self.word_by_word = (
            isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer)
            and isinstance(backend.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer)
            and not any(re.search(r"\s", token.content) for token in added.values())
        )
        # An added token with punctuation, such as [MASK], cannot hide in a word of letters.
        self._letters_are_plain = self.word_by_word and all(
            set(token.content) & set(string.punctuation) for token in added.values()
        )
        self._longest_added = max((len(token.content) for token in added.values()), default=0)
        self.single = self._template(1)
        self.pair = self._template(2)
        self.special_ids = frozenset(
            [index for index, token in added.items() if token.special]
            + [index for run in self.pair.specials for index in run.ids]
            + [index for index in (padding, unknown, self.mask_id) if index is not None]
        )

    @classmethod
    def load(
        cls, source: str | Path, *, lowercase: bool | None = None, revision: str | None = None
    ) -> "Tokenizer":
        """From a hub id at its `revision`, a model's or a run's folder, or one tokenizer file."""
        return cls(read_tokenizer(source, lowercase, revision))

    def with_prefix(self, prefix: str) -> "Tokenizer":
        """A copy whose templates put `prefix` before a text, so that no offset into it changes."""
        if not (prefix or self._plain):
            return self
        plain = self._plain or self
        prefixed, [ids] = copy(plain), self.ids([prefix.rstrip()])
        prefixed._plain = plain
        prefixed.single, prefixed.pair = plain.single.with_prefix(ids), plain.pair.with_prefix(ids)
        prefixed.gap = prefix[len(prefix.rstrip()) :]
        return prefixed

    def save(self, folder: str | Path) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        (Path(folder) / TOKENIZER_FILE).write_text(self.backend.to_str(), encoding="utf-8")

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers of the same vocabulary and rules, wherever they were loaded from."""
        # The last digit of a unigram's score may change each time that the library parses it.
        settings = re.sub(r"(\.\d{6})\d+\]", r"\1]", self.backend.to_str())
        return hashlib.sha256(settings.encode()).hexdigest()

    def token(self, id: int) -> str:
        """The vocabulary's entry, such as `##ing` or `Ġthe`."""
        return self.backend.id_to_token(int(id)) or ""

    def text(self, ids: Iterable[int]) -> str:
        """What these tokens read as."""
        return self.backend.decode([int(index) for index in ids], skip_special_tokens=False)

    def ids(self, texts: Iterable[str]) -> list[list[int]]:
        """Each text's tokens, with no special ones added."""
        if not self.word_by_word:
            return _ids(self.backend, texts)
        # BERT's tokens never reach across a space, and looking a word up is several times quicker.
        split = [text.split(" ") for text in texts]
        known = self._recall(set(chain.from_iterable(split)))
        return [[token for word in words for token in known[word]] for words in split]

    def first_ids(self, texts: Iterable[str], count: int) -> dict[str, list[int]]:
        """The first `count` tokens of each distinct text, without tokenising all of a long one."""
        distinct = set(texts)
        size = count * _CHARACTERS_A_TOKEN
        short = [text for text in distinct if len(text) <= _WORTH_CUTTING * size]
        found = {text: ids[:count] for text, ids in zip(short, self.ids(short), strict=True)}
        for text in distinct.difference(short):
            end = size
            while end < len(text) and len(ids := self._settled_ids(text[:end])) < count:
                end *= 4
            found[text] = (ids if end < len(text) else self.ids([text])[0])[:count]
        return found

    def _settled_ids(self, beginning: str) -> list[int]:
        """The tokens that nothing after this beginning of a text can change.

        No token reaches across words. The last word may go on, and a special token may be cut
        in two, which can take the spaces before it.
        """
        encoded = self.backend.encode(_encodable([beginning])[0], add_special_tokens=False)
        safe = len(beginning[: -1 - self._longest_added].rstrip())
        words = encoded.word_ids
        unsafe = (w for w, (_, end) in zip(words, encoded.offsets, strict=True) if end >= safe)
        return encoded.ids[: words.index(next(unsafe, words[-1]))] if words else []

    def ids_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], Offsets]]:
        """Each text's tokens and the characters they stand on, without the spaces around them."""
        slips = self._slips
        cleaned = [slips.sub("", text) for text in texts] if slips else texts
        encoded = _ids_and_offsets(self.backend, cleaned)
        found = []
        for text, clean, (ids, offsets) in zip(texts, cleaned, encoded, strict=True):
            if not self.word_by_word:
                offsets = [_trimmed(clean, start, end) for start, end in offsets]
            if slips and len(clean) < len(text):
                offsets = _restored(offsets, text, slips)
            found.append((ids, offsets))
        return found

    def word_pieces(self, words: Iterable[str], count: int | None = None) -> dict[str, list[int]]:
        """The tokens of each distinct word. A word that gives none gets the unknown token.

        With `count`, a very long word may get only that many.
        """
        distinct = set(words)
        firsts = {}
        if count and self.word_backend is self.backend:
            long = (word for word in distinct if len(word) > count * _CHARACTERS_A_TOKEN)
            firsts = self.first_ids(long, count)
        known = self._recall(distinct.difference(firsts))
        return {w: (firsts[w] if w in firsts else known[w]) or [self.unk_id] for w in distinct}

    def _recall(self, words: set[str]) -> dict[str, list[int]]:
        """The tokens of these words, and of others seen lately."""
        memo = self._memo
        if new := list(words.difference(memo)):
            memo.update(self._plain_words(new))
            if others := [word for word in new if word not in memo]:
                memo.update(zip(others, _ids(self.word_backend, others), strict=True))
            self._memo_bytes += 200 * len(new) + 20 * sum(map(len, new))
            if self._memo_bytes > _MEMO_BYTES:
                # Replaced and not cleared, as another thread may be reading it.
                self._memo, self._memo_bytes = {}, 0
        return memo

    def _plain_words(self, words: list[str]) -> dict[str, list[int]]:
        """The tokens of those that can go straight to the model, which is several times quicker.

        BERT's rules do nothing to ASCII letters but perhaps lower them.
        """
        if not self._letters_are_plain:
            return {}
        tokenize, lower = self.backend.model.tokenize, self.backend.normalizer.lowercase
        return {
            word: [token.id for token in tokenize(word.lower() if lower else word)]
            for word in words
            if word.isascii() and word.isalpha()
        }

    @cached_property
    def word_backend(self) -> tokenizers.Tokenizer:
        """Byte-level models know a word by the space before it, which a list of words has lost."""
        splitter = self.backend.pre_tokenizer
        settings = json.loads(splitter.__getstate__()) if splitter else {}
        if not _spaceless_steps(settings):
            return self.backend
        whole = json.loads(self.backend.to_str())
        for step in _spaceless_steps(whole["pre_tokenizer"]):
            step["add_prefix_space"] = True
        return tokenizers.Tokenizer.from_str(json.dumps(whole))

    @cached_property
    def _slips(self) -> re.Pattern[str] | None:
        """Matches the characters after which the library's offsets would all be too small.

        Its SentencePiece normaliser loses count of those that it drops at the start of a text or
        just after a special token, so they are taken out beforehand.
        """
        normalizer = self.backend.normalizer
        if normalizer is None or b'"Precompiled"' not in normalizer.__getstate__():
            return None
        characters = map(chr, [*range(0xA0), *range(0x2000, 0x2070), 0xAD, 0xFEFF])
        dropped = "".join(c for c in characters if normalizer.normalize_str(f"a{c}a") == "aa")
        ends = {token.content[-1:] for token in self.backend.get_added_tokens_decoder().values()}
        after = re.escape("".join(ends) or ">")
        return re.compile(f"(?<![^{after}])[{re.escape(dropped)}]+") if dropped else None

    def _special(self, role: str) -> int | None:
        own = getattr(self.backend.model, f"{role}_token", None)
        # MPNet's vocabulary has BERT's [PAD] and [MASK] too, as tokens that it never trained.
        added = {token.content for token in self.backend.get_added_tokens_decoder().values()}
        usual = sorted(SPECIAL_TOKENS[role], key=lambda name: name not in added)
        found = (self.backend.token_to_id(name) for name in (own, *usual) if name)
        return next((index for index in found if index is not None), None)

    def _template(self, count: int) -> Template:
        """Learn the template by watching the tokenizer apply it."""
        probe = f"a {self.token(self.unk_id)}"
        try:
            seen = self.backend.encode(probe, probe if count == 2 else None)
        except Exception as error:  # The library raises nothing more exact.
            raise PalmError(f"The tokenizer cannot encode text: {error}") from error
        specials = [Window([], [])]
        text_types: list[int] = []
        tokens = zip(seen.sequence_ids, seen.ids, seen.type_ids, strict=True)
        for text, group in groupby(tokens, key=lambda token: token[0]):
            _, ids, types = map(list, zip(*group, strict=True))
            if text is None:
                specials[-1] = Window(ids, types)
            else:
                text_types.append(types[0])
                specials.append(Window([], []))
        if len(text_types) != count:
            raise PalmError("The tokenizer gives no tokens for plain text. Is it the right file?")
        return Template(specials, text_types)


def _ids(backend: tokenizers.Tokenizer, texts: Iterable[str]) -> list[list[int]]:
    texts = _encodable(texts)
    if sum(map(len, texts)) <= _TOO_SHORT_TO_SHARE:
        return [backend.encode(text, add_special_tokens=False).ids for text in texts]
    encoded = backend.encode_batch_fast(_short_ones(texts), add_special_tokens=False)
    return [
        one.ids
        if len(text) <= PART_CHARACTERS
        else [token for _, part in encode_in_parts(backend, text) for token in part.ids]
        for text, one in zip(texts, encoded, strict=True)
    ]


def _ids_and_offsets(
    backend: tokenizers.Tokenizer, texts: Iterable[str]
) -> Iterator[tuple[list[int], Offsets]]:
    texts = _encodable(texts)
    encoded = backend.encode_batch(_short_ones(texts), add_special_tokens=False)
    for text, one in zip(texts, encoded, strict=True):
        ids, offsets = one.ids, one.offsets
        if len(text) > PART_CHARACTERS:
            for at, part in encode_in_parts(backend, text):
                ids += part.ids
                offsets += [(at + start, at + end) for start, end in part.offsets]
        yield ids, offsets


def _short_ones(texts: Iterable[str]) -> list[str]:
    return [text if len(text) <= PART_CHARACTERS else "" for text in texts]


def _encodable(texts: Iterable[str]) -> list[str]:
    # A lone surrogate has no UTF-8 form. One character takes its place, which keeps the offsets.
    return [text if text.isascii() else _SURROGATE.sub("\ufffd", text) for text in texts]


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    return start, end


def _restored(offsets: Offsets, text: str, removed: re.Pattern[str]) -> Offsets:
    """Offsets into a text that had some characters removed, as offsets into the whole text."""
    gone = {index for match in removed.finditer(text) for index in range(*match.span())}
    kept = [index for index in range(len(text) + 1) if index not in gone]
    return [
        (kept[start], kept[end - 1] + 1 if end > start else kept[start]) for start, end in offsets
    ]


def _spaceless_steps(splitter: dict[str, Any]) -> list[dict[str, Any]]:
    steps = splitter.get("pretokenizers", [splitter])
    return [s for s in steps if s.get("type") == "ByteLevel" and not s["add_prefix_space"]]
