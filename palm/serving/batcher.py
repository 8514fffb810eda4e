"""Workers that answer, in batches, the requests that came while they were busy."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

from palm.config.machine import thread_count
from palm.data.row import Source
from palm.errors import PalmError
from palm.inference.choosing import with_heads
from palm.inference.inputs import as_rows
from palm.inference.predictor import Answer, Encoded, Predictor
from palm.readers.encodings.text import TextEncoding
from palm.readers.formats.json_values import mend_surrogates
from palm.serving.messages import PredictRequest
from palm.serving.options import Limits

_TURNS = 3
"""The batches into which a worker cuts its share of the load, so that no request waits for long."""


class BusyError(Exception):
    """The request was not accepted, and may be sent again."""


class Reply(NamedTuple):
    predictions: list[Answer]
    source: Source
    """With its notes on what was cut or repaired."""


@dataclass
class _Request:
    predictor: Predictor
    asked: PredictRequest
    on_one_thread: Predictor | None
    source: Source = field(default_factory=lambda: Source("inputs", unit="row"))
    encoded: list[Encoded] = field(default_factory=list)
    future: "Future[Reply]" = field(default_factory=Future)


class Batcher:
    """No request waits for a batch to fill: batches grow only as the load does.

    One batch at a time gets every core. Once there is a request for each core, each runs batches of
    its own, if the model allows that, as threads that share a batch wait for one another.
    """

    def __init__(self, limits: Limits, count_batch: Callable[[int], object]) -> None:
        self._limits, self._count_batch = limits, count_batch
        self._waiting: deque[_Request] = deque()
        self.unanswered = 0
        self._closed = self._has_all_cores = False
        self._lock = threading.Lock()
        self._idle: list[threading.Condition] = []
        """The worker that was busy last is woken first, as its core's caches are warm."""
        self._workers = [
            threading.Thread(target=self._work, name="palm-batcher", daemon=True)
            for _ in range(thread_count())
        ]
        for worker in self._workers:
            worker.start()

    def submit(
        self, predictor: Predictor, asked: PredictRequest, on_one_thread: Predictor | None = None
    ) -> "Future[Reply]":
        """`on_one_thread` is the same model, for batches side by side."""
        request = _Request(predictor, asked, on_one_thread)
        with self._lock:
            if self._closed:
                raise BusyError("The server is stopping.")
            if self.unanswered >= self._limits.queue:
                raise BusyError(f"The queue is full, at {self._limits.queue:,} requests.")
            self.unanswered += 1
            self._waiting.append(request)
            self._wake_one()
        return request.future

    def close(self, *, answer: bool = True) -> None:
        """Stop, after answering what was accepted or only the batches that are running."""
        with self._lock:
            while self._waiting and not answer:
                self._waiting.pop().future.cancel()
            self._closed = True
            while self._idle:
                self._wake_one()
        for worker in self._workers:
            worker.join()

    def _work(self) -> None:
        woken = threading.Condition(self._lock)
        # In a call of its own, so that an idle worker holds on to no model.
        while self._take_turn(woken):
            pass

    def _wake_one(self) -> None:
        if self._idle:
            self._idle.pop().notify()

    def _take_turn(self, woken: threading.Condition) -> bool:
        """Run a batch, once this worker may. False if none is left for it to run."""
        with self._lock:
            while not self._waiting or (self._has_all_cores and not self._model_for_one_core()):
                # A worker that is busy will see to whatever this one may not start.
                if self._closed:
                    return False
                self._idle.append(woken)
                woken.wait()
            on_one_core, first = self._model_for_one_core(), self._waiting.popleft()
            self._has_all_cores |= not on_one_core
        if batch := self._batch_from(first, _TURNS * len(self._workers) if on_one_core else 1):
            self._count_batch(sum(len(request.encoded) for request in batch))
            self._answer(batch, on_one_core or first.predictor)
        if not on_one_core:
            with self._lock:
                self._has_all_cores = False
        return True

    def _model_for_one_core(self) -> Predictor | None:
        """For the next request, if the load is enough to keep every core busy in that way."""
        is_loaded = self.unanswered >= len(self._workers)
        return self._waiting[0].on_one_thread if is_loaded else None

    def _batch_from(self, first: _Request, shares: int) -> list[_Request]:
        """The requests that have waited longest, up to one of so many `shares` of the load."""
        batch: list[_Request] = []
        request, windows = first, 0
        while True:
            if count := self._encode(request):
                batch.append(request)
                windows += count
            with self._lock:
                if not self._waiting:
                    return batch
                is_full = windows >= first.predictor.batch_size
                has_its_share = len(batch) >= self.unanswered / shares
                if is_full or has_its_share or self._waiting[0].predictor is not first.predictor:
                    self._wake_one()
                    return batch
                request = self._waiting.popleft()

    def _encode(self, request: _Request) -> int:
        """How many windows the request has to run; 0 if it is already answered or refused."""
        predictor, asked, task = request.predictor, request.asked, request.asked.task
        try:
            if asked.heads:
                predictor = copy(predictor)
                predictor.codecs = with_heads(predictor.codecs, asked.heads)
                task = list(predictor.codecs)
            rows = [mend_surrogates(row) for row in as_rows(asked.inputs, request.source)]
            request.encoded = predictor.encode(rows, task)
            windows = (w for row in request.encoded for _, example in row for w in example.windows)
            # A long text's windows may be tiny, and then cost only a share of a usual one.
            usual = TextEncoding.default_length
            count = ceil(sum(min(len(w.ids) / usual, 1) if w.continues else 1 for w in windows))
            if count > self._limits.windows:
                raise PalmError(
                    f"These rows make {count:,} windows of text, and the limit is "
                    f"{self._limits.windows:,}. Send fewer or shorter rows."
                )
        except Exception as error:
            self._finish(request, error)
            return 0
        if not count:
            self._finish(request, Reply([], request.source))
        return count

    def _answer(self, batch: list[_Request], predictor: Predictor) -> None:
        rows = [row for request in batch for row in request.encoded]
        top_ks = [request.asked.top_k for request in batch for _ in request.encoded]
        try:
            answers = iter(predictor.answer(rows, top_ks=top_ks))
        except Exception as error:
            if len(batch) == 1:
                self._finish(batch[0], error)
                return
            # One by one, so that only the request at fault fails.
            for request in batch:
                self._answer([request], predictor)
            return
        for request in batch:
            own = [next(answers) for _ in request.encoded]
            self._finish(request, Reply(own, request.source))

    def _finish(self, request: _Request, outcome: Reply | Exception) -> None:
        with self._lock:
            self.unanswered -= 1
        if request.future.set_running_or_notify_cancel():
            if isinstance(outcome, Exception):
                request.future.set_exception(outcome)
            else:
                request.future.set_result(outcome)
