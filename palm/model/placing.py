"""Computing on one device, whichever the rest of the program uses."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from palm import runtime

# Paddle has one current device for the whole process.
_TURN = threading.RLock()


@contextmanager
def on_device(name: str) -> Iterator[None]:
    with _TURN:
        before = runtime.paddle.get_device()
        runtime.set_device(name)
        try:
            yield
        finally:
            runtime.paddle.set_device(before)
