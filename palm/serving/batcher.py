"""One worker that answers, together, all the requests that came while it was busy."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from palm.data.row import Source
from palm.errors import PalmError
from palm.inference.inputs import Input, as_rows
from palm.inference.predictor import Answer, Encoded, Predictor, Tasks
from palm.readers.formats.json_values import mend_surrogates
from palm.serving.limits import Limits


class BusyError(Exception):
    """The request was not accepted, and may be sent again."""


class Reply(NamedTuple):
    predictions: list[Answer]
    warnings: list[str]


@dataclass
class _Request:
    inputs: Sequence[Input]
    task: Tasks
    source: Source = field(default_factory=lambda: Source("inputs", unit="row"))
    encoded: list[Encoded] = field(default_factory=list)
    future: "Future[Reply]" = field(default_factory=Future)


class Batcher:
    """No request waits for company: batches grow only as the load does."""

    def __init__(self, predictor: Predictor, limits: Limits) -> None:
        self._predictor, self._limits = predictor, limits
        self._waiting: deque[_Request] = deque()
        self._unanswered = 0
        self._closed = False
        self._changed = threading.Condition()
        self._worker = threading.Thread(target=self._work, name="palm-batcher", daemon=True)
        self._worker.start()

    def submit(self, inputs: Sequence[Input], task: Tasks) -> "Future[Reply]":
        request = _Request(inputs, task)
        with self._changed:
            if self._closed:
                raise BusyError("The server is stopping.")
            if self._unanswered >= self._limits.queue:
                raise BusyError(f"The queue is full, at {self._limits.queue:,} requests.")
            self._unanswered += 1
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
        while request := self._next(wait=True):
            batch, windows = [], 0
            while request:
                if count := self._encode(request):
                    batch.append(request)
                    windows += count
                request = self._next(wait=False) if windows < self._predictor.batch_size else None
            if batch:
                self._answer(batch)

    def _next(self, *, wait: bool) -> _Request | None:
        with self._changed:
            if wait:
                self._changed.wait_for(lambda: self._waiting or self._closed)
            return self._waiting.popleft() if self._waiting else None

    def _encode(self, request: _Request) -> int:
        """How many windows the request has to run; 0 if it is already settled."""
        try:
            rows = [mend_surrogates(row) for row in as_rows(request.inputs, request.source)]
            request.encoded = self._predictor.encode(rows, request.task)
            count = sum(len(example.windows) for row in request.encoded for _, example in row)
            if count > self._limits.windows:
                raise PalmError(
                    f"These rows make {count:,} windows of text, and the limit is "
                    f"{self._limits.windows:,}. Send fewer or shorter rows."
                )
        except Exception as error:
            self._settle(request, error)
            return 0
        if not count:
            self._settle(request, Reply([], []))
        return count

    def _answer(self, batch: list[_Request]) -> None:
        try:
            answers = iter(self._predictor.answer([row for one in batch for row in one.encoded]))
        except Exception as error:
            if len(batch) == 1:
                self._settle(batch[0], error)
                return
            # One by one, so that only the request at fault fails.
            for request in batch:
                self._answer([request])
            return
        for request in batch:
            own = [next(answers) for _ in request.encoded]
            self._settle(request, Reply(own, request.source.warnings()))

    def _settle(self, request: _Request, outcome: Reply | Exception) -> None:
        with self._changed:
            self._unanswered -= 1
        if request.future.set_running_or_notify_cancel():
            if isinstance(outcome, Exception):
                request.future.set_exception(outcome)
            else:
                request.future.set_result(outcome)
