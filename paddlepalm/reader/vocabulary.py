"""palm's tokenizer, with the original's rule for special tokens."""

import re
from collections.abc import Iterable
from pathlib import Path

import tokenizers

from palm.errors import PalmError
from palm.readers.tokenizers.files import read_tokenizer
from palm.readers.tokenizers.tokenizer import Tokenizer

PIECES = "pieces.json"
"""The whole tokenizer, which `downloader` puts beside a vocab.txt that is not WordPiece's."""

_NAMES = r"(?:PAD|CLS|SEP|MASK|UNK)\]"
_GLUED = re.compile(rf"(?<=\S)\[(?={_NAMES})|\[(?={_NAMES}\S)")


class Vocabulary(Tokenizer):
    @classmethod
    def open(cls, vocab_path: str | Path, lowercase: bool) -> "Vocabulary":
        path = Path(vocab_path)
        if not path.is_file():
            raise PalmError(f"There is no vocabulary file {path}.")
        if path.name == "vocab.txt" and path.with_name(PIECES).is_file():
            return cls(read_tokenizer(path.with_name(PIECES), lowercase or None))
        return cls(read_tokenizer(path, bool(lowercase)))

    @property
    def is_wordpiece(self) -> bool:
        return isinstance(self.backend.model, tokenizers.models.WordPiece)

    def ids(self, texts: Iterable[str]) -> list[list[int]]:
        """A special token is one only where it stands between spaces."""
        return super().ids(_GLUED.sub("[ ", text) if "[" in text else text for text in texts)
