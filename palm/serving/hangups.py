"""Hearing SIGHUP, which asks for the model to be loaded again."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Hangups:
    def __init__(self) -> None:
        # A plain flag, as a signal's handler must not wait for a lock.
        self.heard = False

    def take(self) -> bool:
        """Whether any came since the last call. However many did, they count as one."""
        if not self.heard:
            return False
        self.heard = False
        return True


@contextmanager
def hearing_hangups() -> Iterator[Hangups]:
    """None is ever heard on Windows, which has no such signal, or outside the main thread."""
    hangups = Hangups()
    if not hasattr(signal, "SIGHUP") or threading.current_thread() is not threading.main_thread():
        yield hangups
        return
    before = signal.signal(signal.SIGHUP, lambda *_: setattr(hangups, "heard", True))
    try:
        yield hangups
    except BaseException:
        signal.signal(signal.SIGHUP, before or signal.SIG_DFL)
        raise
    # The process is about to end well, and a late one should not kill it.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
