"""Giving back the memory of models that are no longer served."""

import gc
import math
import time
import weakref

from palm.inference.predictor import Predictor

_FIRST_PAUSE_SECONDS = 0.25


class Sweeper:
    """Asks for full collections, which Python makes rarely, and an idle process never.

    An error and the frames in its traceback refer to each other, so a refused request or a failed
    trial keeps its model. A collection halts every thread, so the pauses between two double for
    as long as something still uses a retired predictor.
    """

    def __init__(self) -> None:
        self._retired: list[weakref.ref[Predictor]] = []
        self._pause, self._due = _FIRST_PAUSE_SECONDS, math.inf

    def expect(self, retired: Predictor | None = None) -> None:
        """Collect soon, and then until `retired` is gone."""
        if retired:
            self._retired.append(weakref.ref(retired))
        self._pause = _FIRST_PAUSE_SECONDS
        self._due = time.monotonic() + self._pause

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.sweep()

    def sweep(self) -> None:
        """Collect now, if any collection is still to come."""
        if self._due == math.inf:
            return
        self._due = math.inf
        # Forgotten first, so that a collection follows each one's end: layers may form a circle.
        self._retired = [retired for retired in self._retired if retired()]
        gc.collect()
        if self._retired:
            self._pause *= 2
            self._due = time.monotonic() + self._pause
