"""Letting Ctrl-C and SIGTERM wait until the update in hand is done and saved."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(KeyboardInterrupt):
    """A signal ended the run, and what it had done is saved."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(f"{signal.Signals(number).name}: {message}")
        self.number = number


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """A list that receives the signals. A second Ctrl-C is not deferred."""
    received: list[int] = []

    def defer(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    on_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, defer) for n in (signal.SIGINT, signal.SIGTERM) if on_main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does, unless the program handles it itself."""
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
