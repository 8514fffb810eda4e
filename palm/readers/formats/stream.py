"""A file or standard input as bytes, text and lines, read once and a block at a time."""

import gzip
import io
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from palm.data.row import Source
from palm.errors import PalmError
from palm.files.decoding import CHUNK, decode
from palm.readers.formats.options import MAX_ROW, TOO_LONG


@contextmanager
def open_bytes(name: str) -> Iterator[io.BufferedReader]:
    """A file, unpacked if it is gzip. Its `peek` gives enough to judge by, even from a pipe."""
    try:
        with ExitStack() as stack:
            raw: Any = _StandardInput() if name == "-" else stack.enter_context(_open(name))
            file = io.BufferedReader(raw, CHUNK)
            if file.peek().startswith(b"\x1f\x8b"):
                file = io.BufferedReader(stack.enter_context(gzip.open(file)), CHUNK)
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise PalmError(f"{name} is a damaged or unfinished gzip file. Copy it again.") from None
    except OSError as error:
        raise PalmError(f"{name} cannot be read: {error.strerror or error}.") from None


def read_blocks(name: str) -> Iterator[bytes]:
    with open_bytes(name) as file:
        yield from iter(lambda: file.read(CHUNK), b"")


class _StandardInput(io.RawIOBase):
    """Closing this, as a wrapper does when it is dropped, leaves standard input open."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return sys.stdin.buffer.readinto(buffer)  # type: ignore[union-attr]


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


class Text:
    """A file's text with "\\n" for every line end. `head` is its start; iterate for all of it."""

    def __init__(self, file: io.BufferedReader, source: Source, encoding: str | None) -> None:
        def on_guess(found: str) -> None:
            source.note(f"not UTF-8, so read as {found} (set `reader.encoding` if wrong)", 1)

        name, sample = source.name, file.peek()
        # ASCII reads the same in every code page, so it takes a later block to tell which.
        if sample.isascii() and not encoding and name != "-" and Path(name).is_file():
            sample = _first_lines_beyond_ascii(name) or sample
        key = "reader.encoding"
        self._chunks = decode(file, sample, name, encoding=encoding, key=key, on_guess=on_guess)
        self.head = ""
        for chunk in self._chunks:
            self.head += chunk
            # Rows may be long, and judging a file takes several.
            if self.head.count("\n") > 20 or len(self.head) > 16 * CHUNK:
                break

    def __iter__(self) -> Iterator[str]:
        return chain([self.head], self._chunks)

    def sample(self) -> list[str]:
        """The first lines, without a last one that the end of `head` may have cut."""
        lines = self.head.split("\n")
        cut = len(lines) > 20 or not lines[-1]
        return (lines[:-1] if cut else lines)[:500]


def _first_lines_beyond_ascii(name: str) -> bytes:
    blocks = dropwhile(bytes.isascii, read_blocks(name))
    lines = b"".join(islice(blocks, 2)).splitlines(keepends=True)
    return b"".join(line for line in lines if not line.isascii())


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
