"""One worker that answers, together, all the requests that came while it was busy."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

from palm.data.row import Source
from palm.errors import PalmError
from palm.inference.choosing import with_heads
from palm.inference.inputs import as_rows
from palm.inference.predictor import Answer, Encoded, Predictor
from palm.readers.encodings.text import TextEncoding
from palm.readers.formats.json_values import mend_surrogates
from palm.serving.messages import PredictRequest
from palm.serving.options import Limits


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
    source: Source = field(default_factory=lambda: Source("inputs", unit="row"))
    encoded: list[Encoded] = field(default_factory=list)
    future: "Future[Reply]" = field(default_factory=Future)


class Batcher:
    """No request waits for a batch to fill: batches grow only as the load does."""

    def __init__(self, limits: Limits, count_batch: Callable[[int], object]) -> None:
        self._limits, self._count_batch = limits, count_batch
        self._waiting: deque[_Request] = deque()
        self.unanswered = 0
        self._closed = False
        self._changed = threading.Condition()
        self._worker = threading.Thread(target=self._work, name="palm-batcher", daemon=True)
        self._worker.start()

    def submit(self, predictor: Predictor, asked: PredictRequest) -> "Future[Reply]":
        request = _Request(predictor, asked)
        with self._changed:
            if self._closed:
                raise BusyError("The server is stopping.")
            if self.unanswered >= self._limits.queue:
                raise BusyError(f"The queue is full, at {self._limits.queue:,} requests.")
            self.unanswered += 1
            self._waiting.append(request)
            self._changed.notify()
        return request.future

    def close(self, *, answer: bool = True) -> None:
        """Stop, after answering what was accepted or only the batch that is running."""
        with self._changed:
            while self._waiting and not answer:
                self._waiting.pop().future.cancel()
            self._closed = True
            self._changed.notify()
        self._worker.join()

    def _work(self) -> None:
        while self._wait():
            # In a call of its own, so that an idle worker holds on to no model.
            self._run_batch()

    def _wait(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            return bool(self._waiting)

    def _run_batch(self) -> None:
        batch: list[_Request] = []
        windows = 0
        while request := self._next(batch):
            if count := self._encode(request):
                batch.append(request)
                windows += count
            if windows >= request.predictor.batch_size:
                break
        if batch:
            self._count_batch(sum(len(request.encoded) for request in batch))
            self._answer(batch)

    def _next(self, batch: list[_Request]) -> _Request | None:
        """The request that has waited longest, if it is for the same model as the batch."""
        with self._changed:
            if self._waiting and (not batch or self._waiting[0].predictor is batch[0].predictor):
                return self._waiting.popleft()
            return None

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

    def _answer(self, batch: list[_Request]) -> None:
        rows = [row for request in batch for row in request.encoded]
        top_ks = [request.asked.top_k for request in batch for _ in request.encoded]
        try:
            answers = iter(batch[0].predictor.answer(rows, top_ks=top_ks))
        except Exception as error:
            if len(batch) == 1:
                self._finish(batch[0], error)
                return
            # One by one, so that only the request at fault fails.
            for request in batch:
                self._answer([request])
            return
        for request in batch:
            own = [next(answers) for _ in request.encoded]
            self._finish(request, Reply(own, request.source))

    def _finish(self, request: _Request, outcome: Reply | Exception) -> None:
        with self._changed:
            self.unanswered -= 1
        if request.future.set_running_or_notify_cancel():
            if isinstance(outcome, Exception):
                request.future.set_exception(outcome)
            else:
                request.future.set_result(outcome)
