"""Text in, answers out: the one path of evaluation, prediction and serving."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from palm.data.example import Example
from palm.data.row import Row, Source
from palm.errors import PalmError, suggest
from palm.inference.inputs import Input, as_rows, file_rows
from palm.inference.passes import Runtime, run_examples
from palm.inference.route import Route
from palm.inference.scoring import Annotated, Scored, Scores, chunks
from palm.targets.target import Prediction

log = logging.getLogger(__name__)

Answer = dict[str, Prediction]
"""A row's predictions by head."""
Encoded = list[tuple[Route, Example]]
"""A row as each task that answers it sees it."""
Data = str | os.PathLike[str] | Iterable[Input]


class Predictor:
    """Answers rows with a model's heads. It is safe to call from several threads."""

    def __init__(
        self, routes: Mapping[str, Route], runtime: Runtime, *, batch_size: int = 32
    ) -> None:
        if batch_size < 1:
            raise PalmError(f"batch_size should be at least 1, not {batch_size}.")
        self.routes = dict(routes)
        self.runtime = runtime
        self.batch_size = batch_size

    def predict(self, rows: Iterable[Input], task: str | None = None) -> list[Answer]:
        """One answer for each row, in order, keyed by head.

        Without `task`, every non-auxiliary head whose inputs the row has answers.
        """
        if isinstance(rows, str | Mapping | os.PathLike):
            raise PalmError(
                "predict takes a list of rows, even of one. For a file, use predict_file."
            )
        source = Source("input", unit="row")
        return list(self._stream(source, as_rows(rows, source), task))

    def predict_file(
        self, path: str | os.PathLike[str], task: str | None = None, **file_options: Any
    ) -> Iterator[Answer]:
        """One answer for each row of a file, in order and in constant memory."""
        routes = self._routes_for(task)
        return self._stream(*file_rows(path, routes, options=file_options, keep_blank=True), task)

    def evaluate(self, data: Data, task: str | None = None, **file_options: Any) -> Scores:
        """Metrics by head, for a file or for rows, from each head whose labels they have."""
        scored = self.score(data, task, **file_options)
        return {head: of_head.metrics() for head, of_head in scored.items()}

    def score(self, data: Data, task: str | None = None, **file_options: Any) -> dict[str, Scored]:
        """What `evaluate` computes its metrics from."""
        routes = self._routes_for(task)
        if isinstance(data, str | os.PathLike):
            source, stream = file_rows(data, routes, options=file_options, labelled=True)
        else:
            stream = as_rows(data, source := Source("input", unit="row"))
        rows = list(stream)
        if not rows:
            raise PalmError(f"{source.name} has no rows to evaluate.")
        readable = [route for route in routes if route.reader.accepts(rows[0])]
        if not readable:
            raise self._unreadable(rows[0], routes)
        scored: dict[str, Scored] = {}
        failures: dict[str, PalmError] = {}
        names = {id(route): name for name, route in self.routes.items()}
        for route in _whose_columns(readable, rows[0]):
            try:
                annotated = Annotated.read(rows, route)
            except PalmError as error:
                # The labels may be another task's, under the same column name.
                failures[names[id(route)]] = error
                continue
            if len(annotated.unlabelled_heads()) < len(route.targets):
                answers = self.answer([[(route, example)] for example in annotated.examples])
                scored |= annotated.beside(answers, route)
        for name, failure in failures.items():
            if not scored:
                raise failure
            log.warning("Task %r cannot be scored on this file: %s", name, failure)
        if not scored:
            labels = [t.label for route in readable for t in route.targets.values() if t.label]
            raise rows[0].error(
                f"no head has labels to be scored on. They read {', '.join(map(repr, labels))}; "
                f"the columns are: {', '.join(map(str, rows[0]))}."
            )
        _warn(source)
        return _without_strangers(scored)

    def encode(self, rows: Sequence[Row], task: str | None = None) -> list[Encoded]:
        """The first half of `predict`, and the one in which a bad row fails."""
        routes = self._routes_for(task)
        encoded: list[Encoded] = [[] for _ in rows]
        for route in routes:
            own = [index for index, row in enumerate(rows) if route.reader.accepts(row)]
            examples = route.reader.encode([rows[index] for index in own]) if own else []
            for index, example in zip(own, examples, strict=True):
                encoded[index].append((route, example))
        for row, views in zip(rows, encoded, strict=True):
            if not views:
                raise self._unreadable(row, routes)
        return encoded

    def answer(self, encoded: Sequence[Encoded]) -> list[Answer]:
        """The second half of `predict`: run the model and decode."""
        answers = []
        for chunk in chunks(encoded):
            work = [view for views in chunk for view in views]
            outputs = iter(run_examples(self.runtime, work, self.batch_size))
            for views in chunk:
                answer = {}
                for route, example in views:
                    for head, windows in next(outputs).items():
                        answer[head] = route.targets[head].decode(windows, example)
                answers.append(answer)
        return answers

    def _stream(self, source: Source, rows: Iterable[Row], task: str | None) -> Iterator[Answer]:
        self._routes_for(task)
        for chunk in chunks(rows):
            yield from self.answer(self.encode(chunk, task))
        _warn(source)

    def _routes_for(self, task: str | None) -> list[Route]:
        if task is None:
            return [route for route in self.routes.values() if not route.auxiliary]
        if task not in self.routes:
            raise PalmError(
                f"There is no task {task!r}. {suggest(task, self.routes, noun='tasks')}"
            )
        return [self.routes[task]]

    def _unreadable(self, row: Row, routes: Sequence[Route]) -> PalmError:
        needs = [
            f"{name!r} reads "
            + " and ".join(repr(c) for c in (r.reader.text or "text", r.reader.text_pair) if c)
            for name, r in self.routes.items()
            if r in routes
        ]
        return row.error(
            f"no task can read this row, whose columns are: {', '.join(map(str, row)) or 'none'}. "
            f"Task {'; task '.join(needs)}."
        )


def _whose_columns(routes: list[Route], row: Row) -> list[Route]:
    """The tasks that a labelled file is for: those that read the most of its very columns.

    Many tasks call their labels `label`, and one's labels mean nothing to another.
    """

    def columns_read(route: Route) -> int:
        if not any(t.label is None or row.column(t.label) for t in route.targets.values()):
            return -1
        texts = (route.reader.text, route.reader.text_pair)
        return sum(bool(column and row.column(column)) for column in texts)

    def clashes(route: Route) -> bool:
        own = {target.label for target in route.targets.values()}
        return any(
            columns_read(other) > columns_read(route) >= 0
            and own & {target.label for target in other.targets.values()}
            for other in routes
        )

    return [route for route in routes if not clashes(route)]


def _without_strangers(scored: dict[str, Scored]) -> dict[str, Scored]:
    """Leave out a head that knows none of a column's labels, if another head knows them."""
    strangers = [head for head, one in scored.items() if not one.target.knows_any(one.golds)]
    known = {one.target.label for head, one in scored.items() if head not in strangers}
    for head in strangers:
        if scored[head].target.label in known:
            log.warning("Head %r knows none of these labels, so it is not scored.", head)
            del scored[head]
    return scored


def _warn(source: Source) -> None:
    for warning in source.warnings():
        log.warning(warning)
