"""A file or standard input as bytes, text and lines, read once and a block at a time."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import Any

from palm.data.row import Source
from palm.errors import PalmError
from palm.files.decoding import decode
from palm.readers.formats.options import MAX_ROW, TOO_LONG

_BLOCK = 1 << 18
_HEAD = 1 << 16
_MOST_STRAY_BYTES = 10
_STRAY = re.compile("[\udc80-\udcff]")


def read_blocks(name: str) -> Iterator[bytes]:
    """A file's bytes, unpacked if they are gzip. The first block is long enough to judge by."""
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if name == "-" else stack.enter_context(_open(name))
            first = file.read(_HEAD)
            if first.startswith(b"\x1f\x8b"):
                rejoined = stack.enter_context(closing(_Rejoined(first, file)))
                file = stack.enter_context(gzip.GzipFile(fileobj=rejoined))
                first = file.read(_HEAD)
            yield first
            yield from iter(lambda: file.read1(_BLOCK), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise PalmError(f"{name} is a damaged or unfinished gzip file. Copy it again.") from None
    except OSError as error:
        raise PalmError(f"{name} cannot be read: {error.strerror or error}.") from None


def _open(name: str) -> io.BufferedReader:
    path = Path(name)
    if path.is_dir():
        raise PalmError(f"{name} is a folder. Name a data file in it.")
    if not path.exists():
        beside = [other.name for other in islice(path.parent.glob("*"), 1000)]
        near = get_close_matches(path.name, beside, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else "Check the path."
        raise PalmError(f"{name} does not exist. {hint}")
    return path.open("rb")


class _Rejoined(io.RawIOBase):
    """A stream with the bytes put back that were read from it, since a pipe cannot seek."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self._start = io.BytesIO(start)
        self._rest = rest

    def read(self, size: int = -1) -> bytes:
        return self._start.read(size) or self._rest.read1(size)


class Text:
    """A file's text with "\\n" for every line end. `head` is its start; iterate for all of it."""

    def __init__(self, blocks: Iterator[bytes], source: Source, encoding: str | None) -> None:
        def on_guess(found: str, line: int) -> None:
            source.note(f"not UTF-8, so read as {found} (set `reader.encoding` if wrong)", line)

        key = "reader.encoding"
        blocks = blocks if encoding else _without_strays(blocks, source)
        chunks = decode(blocks, source.name, encoding=encoding, key=key, on_guess=on_guess)
        self._chunks = _with_line_feeds(chunks)
        self.head = ""
        for chunk in self._chunks:
            self.head += chunk
            # Rows may be long, and judging a file takes several.
            if self.head.count("\n") > 20 or len(self.head) > 4 * _BLOCK:
                break

    def __iter__(self) -> Iterator[str]:
        return chain([self.head], self._chunks)

    def sample(self) -> list[str]:
        """The first lines, without a last one that the end of `head` may have cut."""
        lines = self.head.split("\n")
        cut = len(lines) > 20 or not lines[-1]
        return (lines[:-1] if cut else lines)[:500]


def _without_strays(blocks: Iterator[bytes], source: Source) -> Iterator[bytes]:
    """Mend UTF-8 that has a few damaged bytes. Anything else is passed on as it is."""
    held, line, sound, stray = b"", 1, 0, 0
    for block in blocks:
        block = held + block
        text, used = codecs.utf_8_decode(block, "surrogateescape")
        places = [] if text.isascii() else [match.start() for match in _STRAY.finditer(text)]
        stray += len(places)
        sound += len(text) - len(text.encode("ascii", "ignore")) - len(places)
        if stray > min(_MOST_STRAY_BYTES, sound / 2) or (places and b"\0" in block):
            yield from chain([block], blocks)
            return
        for at in places:
            source.note("damaged bytes replaced by U+FFFD", line + text.count("\n", 0, at))
        if used:
            yield _STRAY.sub("\ufffd", text).encode() if places else block[:used]
        held, line = block[used:], line + text.count("\n")
    if held:
        yield held


def _with_line_feeds(chunks: Iterator[str]) -> Iterator[str]:
    held, old_mac = "", None
    for chunk in chunks:
        text = held + chunk
        held = text[len(text.rstrip("\r")) :][-2:]
        text = text[: len(text) - len(held)]
        if "\r" in text:
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
        # A lone carriage return is part of a text, unless it is how this file ends its lines.
        if old_mac is None:
            old_mac = (text + held).count("\r") > text.count("\n")
        yield text.replace("\r", "\n") if old_mac else text
    yield "\n" * len(held)


class Lines:
    """Lines without their ends. `number` is that of the last one taken."""

    def __init__(self, text: Text, source: Source) -> None:
        self.number = 0
        self._chunks = iter(text)
        self._source = source
        self._waiting: deque[str] = deque()
        self._tail = ""

    def __iter__(self) -> Iterator[str]:
        waiting = self._waiting
        while waiting or self._fill():
            self.number += 1
            yield waiting.popleft()

    def ahead(self) -> Iterator[str]:
        """The coming lines, without taking them, for as far as one row may reach."""
        index = size = 0
        while size <= MAX_ROW and (index < len(self._waiting) or self._fill()):
            line = self._waiting[index]
            index, size = index + 1, size + len(line) + 40
            yield line

    def skip(self, count: int) -> None:
        deque(islice(self, count), maxlen=0)

    def _fill(self) -> bool:
        for chunk in self._chunks:
            first = self.number + len(self._waiting) + 1
            if "\0" in chunk:
                line = first + chunk.count("\n", 0, chunk.index("\0"))
                for _ in range(chunk.count("\0")):
                    self._source.note("NUL characters removed", line)
                chunk = chunk.replace("\0", "")
            *lines, self._tail = (self._tail + chunk).split("\n")
            if len(lines[0] if lines else self._tail) > MAX_ROW:
                raise self._source.error(f"{TOO_LONG} Split it, or check `reader.format`.", first)
            if lines:
                self._waiting.extend(lines)
                return True
        last, self._tail = self._tail, ""
        if last:
            self._waiting.append(last)
        return bool(last)
