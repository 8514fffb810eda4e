"""Changing the served model: loading it whole, trying it, and freeing the one that it replaces."""

import gc
import math
import time
import weakref
from collections.abc import Callable
from pathlib import Path

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.files.checksums import DamagedError
from palm.inference.manifest import Manifest
from palm.inference.predictor import NotFiniteError, Predictor
from palm.serving.messages import columns_of, to_json

_FIRST_PAUSE_SECONDS = 0.25


def load_whole(path: Path, load: Callable[[Path], Predictor]) -> Predictor:
    """A predictor that is made of just the files which its checksum stands for."""
    # A link is followed once, so that pointing it elsewhere cannot mix two models.
    found = Manifest.find(path)
    predictor = load(found.folder.resolve() if found else path)
    try:
        if predictor.manifest:
            predictor.manifest.verify()
    except DamagedError as error:
        raise PalmError(f"{path} changed while it was read. Try again once it is whole.") from error
    return predictor


def check_answers(new: Predictor, old: Predictor) -> None:
    """Refuse a model of which a task cannot answer a plain row."""
    for task in new.codecs:
        if (failure := _failure(new, task)) is None:
            continue
        # A plug-in may need more of a row than its texts, and then did so before too.
        before = _failure(old, task) if task in old.codecs else None
        if isinstance(failure, NotFiniteError) or repr(failure) != repr(before):
            why = failure if isinstance(failure, PalmError) else repr(failure)
            raise PalmError(f"Its task {task!r} cannot answer: {why}") from failure


def _failure(predictor: Predictor, task: str) -> Exception | None:
    codec = predictor.codecs[task]
    row = Row(dict.fromkeys(columns_of(codec.reader), "a trial"), Source("trial", unit="row"), 1)
    try:
        to_json(predictor.answer(predictor.encode([row], task)))
    except Exception as error:
        return error
    return None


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
