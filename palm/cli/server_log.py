"""A server's log on stderr, written by a thread so that no request waits for its reader."""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from palm.cli.terminal import harmless

_MOST_WAITING = 10_000
_PAUSE_SECONDS = 0.05
_LAST_WRITE_SECONDS = 2


@contextmanager
def logging_in_background(descriptor: int = 2) -> Iterator[None]:
    logger, handler = logging.getLogger("palm.serving"), _Handler(descriptor)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
        handler.finish()


class _Handler(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._waiting: deque[str] = deque()
        self._dropped = self._reported = 0
        self._finished = threading.Event()
        self._writer = threading.Thread(target=self._work, name="palm-log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            self._dropped += 1
            return
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        self._waiting.append(level + record.getMessage())

    def finish(self) -> None:
        self._finished.set()
        self._writer.join(_LAST_WRITE_SECONDS)

    def _work(self) -> None:
        while not self._finished.wait(_PAUSE_SECONDS):
            self._write()
        self._write()

    def _write(self) -> None:
        lines = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if dropped := self._dropped - self._reported:
            self._reported += dropped
            lines.append(f"warning: {dropped:,} lines were dropped, as nothing was reading them.")
        text = "".join(line.replace("\n", " ") + "\n" for line in lines)
        unwritten = memoryview(harmless(text).encode())
        # Not through sys.stderr, whose lock a stalled write would hold as Python exits.
        with suppress(OSError):
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
