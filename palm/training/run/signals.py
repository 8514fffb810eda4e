"""Letting Ctrl-C, SIGTERM and a closed terminal wait until the update in hand is done and saved."""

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


class _Deferral:
    """A second Ctrl-C is not deferred."""

    def __init__(self) -> None:
        self.received: list[int] = []

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt
        self.received.append(number)


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """A list that receives the signals, which an inner block shares with the one around it."""
    outer = signal.getsignal(signal.SIGINT)
    defer = outer if isinstance(outer, _Deferral) else _Deferral()
    on_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under `nohup` it is ignored, and stays so. Windows has none.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, defer) for number in numbers if on_main}
    try:
        yield defer.received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def postponing_signals() -> Iterator[list[int]]:
    """As `deferring_signals`, but the first signal takes its usual effect as the block ends."""
    with deferring_signals() as received:
        yield received
    if received:
        signal.raise_signal(received[0])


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
