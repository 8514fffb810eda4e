"""Standard output, on which a failed write ends a command with a message."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from palm.errors import PalmError


class OutputError(PalmError):
    status = 1


@contextmanager
def checking_stdout() -> Iterator[None]:
    checked: Any = _Checked(sys.stdout)
    with redirect_stdout(checked):
        try:
            yield
        finally:
            checked.flush()


class _Checked:
    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.encoding = getattr(stream, "encoding", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        if self._stream is None:
            raise OutputError("Cannot write to stdout: it is closed.")
        try:
            return self._stream.write(text)
        except UnicodeEncodeError as error:
            problem = f"its encoding, {error.encoding}, lacks a character"
            raise OutputError(
                f"Cannot write to stdout: {problem}. Set PYTHONIOENCODING=utf-8."
            ) from error
        except OSError as error:
            raise _abandon(self._stream, error) from error

    def flush(self) -> None:
        if self._stream is not None:
            try:
                self._stream.flush()
            except OSError as error:
                raise _abandon(self._stream, error) from error


def _abandon(stream: TextIO, error: OSError) -> BaseException:
    # Python would try again, as it exits, to write what is left in the buffer.
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
    if isinstance(error, BrokenPipeError):
        # The reader has seen enough, as `head` does.
        return SystemExit(1)
    return OutputError(f"Cannot write to stdout: {error.strerror}. The output is incomplete.")
