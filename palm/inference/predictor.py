"""Text in, answers out: the one path of evaluation, prediction and serving."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from palm.attrs import Arrays
from palm.data.example import Example
from palm.data.row import Row, Source
from palm.data.similar_warnings import warn
from palm.datasets.codec import Codec
from palm.datasets.scoring import Scored, Scores, chunks
from palm.errors import PalmError, suggest
from palm.inference.choosing import TEXT_KEYS, with_heads, with_texts
from palm.inference.frames import frame_records
from palm.inference.inputs import Input, as_rows, file_rows, labelled_rows, row_chunks
from palm.inference.manifest import Manifest
from palm.inference.matching import unlabelled, unreadable, whose_columns, with_other_heads_labels
from palm.inference.passes import Runtime, Streamed, is_too_long_to_hold, run_examples
from palm.inference.tally import Tally
from palm.targets.protocols import Ranks, offers
from palm.targets.target import Prediction

if TYPE_CHECKING:
    import pandas

_FEW_VALUES = 64
"""Python sums so many more quickly than NumPy starts to."""

Answer = dict[str, Prediction]
"""A row's predictions by head."""
Encoded = list[tuple[Codec, Example]]
"""A row as each task that answers it sees it."""
Data = str | os.PathLike[str] | Iterable[Input]
Tasks = str | Sequence[str] | None
"""The tasks that must answer; None for every one that can and is not auxiliary."""
Heads = str | Sequence[str] | None
"""The only heads that answer. Their tasks count as named."""


class NotFiniteError(PalmError):
    """The model is at fault, and not the row."""


class Predictor:
    """Answers rows with a model's heads. It is safe to call from several threads."""

    def __init__(
        self, codecs: Mapping[str, Codec], runtime: Runtime, *, batch_size: int = 32
    ) -> None:
        if batch_size < 1:
            raise PalmError(f"batch_size should be at least 1, not {batch_size}.")
        self.codecs = dict(codecs)
        self.runtime = runtime
        self.batch_size = batch_size
        self.manifest: Manifest | None = None
        """That of the folder which it was loaded from."""

    def predict(
        self,
        rows: Iterable[Input],
        task: Tasks = None,
        *,
        top_k: int | None = None,
        heads: Heads = None,
        text: str | None = None,
        text_pair: str | None = None,
    ) -> list[Answer]:
        """One answer for each row, in order, keyed by head.

        Without `task`, every non-auxiliary head whose inputs the row has answers. With `top_k`,
        a head that ranks labels adds that many of its best as `top`. `text` and `text_pair` name
        the columns to read in place of those of training.
        """
        _, answered = self._answer_rows(
            rows, task, top_k=top_k, heads=heads, text=text, text_pair=text_pair
        )
        return [answer for _, answer in answered]

    def _answer_rows(
        self,
        rows: Iterable[Input],
        task: Tasks,
        *,
        top_k: int | None = None,
        heads: Heads = None,
        text: str | None = None,
        text_pair: str | None = None,
    ) -> tuple["Predictor", Iterator[tuple[Row, Answer]]]:
        if isinstance(rows, str | Mapping | os.PathLike):
            raise PalmError(
                "predict takes a list of rows, even of one. For a file, use predict_file."
            )
        texts = _named_texts({"text": text, "text_pair": text_pair})
        reading, task = self._narrowed(task, heads, texts)
        source = Source("input", unit="row")
        checked = (_having(texts, row, "{}=COLUMN") for row in as_rows(rows, source))
        return reading, reading._stream(source, checked, task, top_k)

    def predict_frame(
        self, rows: Iterable[Input], task: Tasks = None, **options: Any
    ) -> "pandas.DataFrame":
        """As `predict`, in the flat columns of CSV output, on the index of a frame or a series."""
        import pandas

        index = rows.index if isinstance(rows, pandas.DataFrame | pandas.Series) else None
        reading, answered = self._answer_rows(rows, task, **options)
        return pandas.DataFrame(frame_records(answered, reading.codecs.values()), index=index)

    def predict_file(
        self,
        path: str | os.PathLike[str],
        task: Tasks = None,
        *,
        top_k: int | None = None,
        **file_options: Any,
    ) -> Iterator[Answer]:
        """One answer for each row of a file, in order and in constant memory."""
        return (answer for _, answer in self.answer_file(path, task, top_k=top_k, **file_options))

    def answer_file(
        self,
        path: str | os.PathLike[str],
        task: Tasks = None,
        *,
        top_k: int | None = None,
        **file_options: Any,
    ) -> Iterator[tuple[Row, Answer]]:
        """As `predict_file`, with each row before its answer."""
        reading, task, source, rows = self._open(path, task, file_options, keep_blank=True)
        return reading._stream(source, rows, task, top_k)

    def evaluate(self, data: Data, task: Tasks = None, **file_options: Any) -> Scores:
        """Metrics by head, for a file or for rows, from each head whose labels they have."""
        scored = self.score(data, task, keep=(), **file_options)
        return {head: of_head.metrics() for head, of_head in scored.items()}

    def score(
        self,
        data: Data,
        task: Tasks = None,
        *,
        keep: Sequence[str] | None = None,
        mistakes: bool = False,
        **file_options: Any,
    ) -> dict[str, Scored]:
        """What `evaluate` computes its metrics from.

        With `keep`, memory is spent only on those columns and on what the metrics need. With
        `mistakes`, each head also lists its wrong rows.
        """
        reading, task, source, rows = self._open(data, task, file_options, labelled=True)
        codecs = reading._codecs_for(task)
        if (first := next(rows, None)) is None:
            raise PalmError(f"{source.name} has no rows to evaluate.")
        readable = self._readers_of(first, codecs, all_must=task is not None)
        chosen = whose_columns(readable, first) if task is None else readable
        tallies = {n: Tally(r, keep, mistakes=mistakes) for n, r in codecs.items() if r in chosen}
        failures = self._count(chain([first], rows), tallies)
        scored: dict[str, Scored] = {}
        for name, tally in tallies.items():
            scored |= (own := tally.close(source))
            if not own and task is not None:
                failures[name] = unlabelled(first, [tally.codec])
        if not scored:
            raise next(iter(failures.values()), None) or unlabelled(first, readable)
        unrelated = with_other_heads_labels(scored)
        scored = {head: one for head, one in scored.items() if head not in unrelated}
        warn(
            *(f"Task {n!r} cannot be scored on this file: {why}" for n, why in failures.items()),
            *source.warnings(),
            *(f"Head {h!r} knows none of these labels, so it is not scored." for h in unrelated),
            *self.flattered(data, scored),
        )
        return scored

    def flattered(self, data: Data, heads: Collection[str], whose: str = "The") -> list[str]:
        """A warning, if `data` is a file that some of these heads were trained on."""
        trained = self.manifest.provenance.heads_trained_on(data) if self.manifest else []
        if not (names := [repr(head) for head in trained if head in heads]):
            return []
        return [
            f"{whose} model was trained on {data}, which flatters its scores for "
            f"{', '.join(names)}. Score rows that it has not seen."
        ]

    def encode(self, rows: Sequence[Row], task: Tasks = None) -> list[Encoded]:
        """The first half of `predict`, and the one in which a bad row fails."""
        codecs = self._codecs_for(task)
        readers = [self._readers_of(row, codecs, all_must=task is not None) for row in rows]
        encoded: list[Encoded] = [[] for _ in rows]
        for codec in codecs.values():
            own = [index for index, able in enumerate(readers) if codec in able]
            examples = codec.reader.encode([rows[index].reread() for index in own]) if own else []
            for index, example in zip(own, examples, strict=True):
                encoded[index].append((codec, example))
        return encoded

    def answer(
        self, encoded: Sequence[Encoded], *, top_ks: Iterable[int | None] = ()
    ) -> list[Answer]:
        """The second half of `predict`: run the model and decode, each row with its own `top_k`."""
        return list(self._answers(encoded, top_ks))

    def _run_head(self, codec: Codec, head: str, example: Example) -> list[Arrays]:
        windows = run_examples(self.runtime, [(codec, example)], self.batch_size)[0][head]
        _check_finite(head, windows, example.row)
        return windows

    def _answers(
        self, encoded: Sequence[Encoded], top_ks: Iterable[int | None] = ()
    ) -> Iterator[Answer]:
        """Decoded one at a time, as an answer can be far larger than its outputs."""
        top_ks = iter(top_ks)
        for chunk in chunks(encoded):
            work = [view for views in chunk for view in views if not is_too_long_to_hold(*view)]
            outputs = iter(run_examples(self.runtime, work, self.batch_size))
            for views in chunk:
                answer, ranked, top_k = {}, False, next(top_ks, None)
                for codec, example in views:
                    held = None if is_too_long_to_hold(codec, example) else next(outputs)
                    for head, target in codec.targets.items():
                        windows: Sequence[Arrays]
                        if held is None and target.window_pooling and codec.reader.encoder.pools:
                            alone = Codec(codec.reader, {head: target})
                            windows = self._run_head(alone, head, example)
                        elif held is None:
                            windows = Streamed(partial(self._run_head, codec, head), example)
                        else:
                            _check_finite(head, windows := held[head], example.row)
                        answer[head] = target.decode(windows, example)
                        if top_k and offers(target, Ranks):
                            best = target.rank(windows, example)
                            answer[head], ranked = {**answer[head], "top": best[:top_k]}, True
                if top_k and not ranked:
                    raise example.row.error(
                        f"no head that answers this row ({', '.join(answer)}) ranks labels. "
                        "Leave out top_k (for a command, --top-k), or choose another task."
                    )
                yield answer

    def _open(
        self, data: Data, task: Tasks, options: Mapping[str, Any], **how: bool
    ) -> tuple["Predictor", Tasks, Source, Iterator[Row]]:
        """The rows, and a predictor with the heads and the text columns that `options` name."""
        texts = _named_texts(options)
        reading, task = self._narrowed(task, options.get("heads"), texts)
        codecs = list(reading._codecs_for(task).values())
        keys = {key: value for key, value in options.items() if key not in (*TEXT_KEYS, "heads")}
        if isinstance(data, str | os.PathLike):
            source, rows = file_rows(data, codecs, options=keys, **how)
        else:
            rows = labelled_rows(data, source := Source("input", unit="row"), codecs, keys)
        return reading, task, source, (_having(texts, row, "--reader {}=COLUMN") for row in rows)

    def _narrowed(
        self, task: Tasks, heads: Heads, texts: Mapping[str, str]
    ) -> tuple["Predictor", Tasks]:
        """A copy with only these heads and text columns, and the tasks that must answer."""
        narrowed = copy(self)
        if heads is not None:
            if task is not None:
                raise PalmError("Give either `task` or `heads`, not both: a head names its task.")
            if not (names := [heads] if isinstance(heads, str) else list(heads)):
                raise PalmError("The list of heads is empty. Name some, or give None for all.")
            narrowed.codecs = with_heads(self.codecs, names)
            task = list(narrowed.codecs)
        if texts:
            narrowed.codecs = with_texts(narrowed._codecs_for(task), texts)
        return narrowed, task

    def _stream(
        self, source: Source, rows: Iterable[Row], task: Tasks, top_k: int | None
    ) -> Iterator[tuple[Row, Answer]]:
        self._codecs_for(task)
        if top_k is not None and (type(top_k) is not int or top_k < 1):
            raise PalmError(f"top_k must be a whole number from 1 up, not {top_k!r}.")
        for chunk in row_chunks(rows):
            answers = self._answers(self.encode(chunk, task), repeat(top_k))
            yield from zip(chunk, answers, strict=True)
        warn(*source.warnings())

    def _count(self, rows: Iterable[Row], tallies: dict[str, Tally]) -> dict[str, PalmError]:
        """Add the rows to each task's tally. A task that fails on one is taken out, with why."""
        failures = {}
        for chunk in row_chunks(rows):
            for name, tally in list(tallies.items()):
                try:
                    labelled = tally.read(chunk)
                except PalmError as error:
                    # The labels may be another task's, under the same column name.
                    failures[name] = error
                    del tallies[name]
                    continue
                answers = self._answers([[(tally.codec, example)] for example, _ in labelled])
                for (example, golds), answer in zip(labelled, answers, strict=True):
                    tally.add(example, golds, answer)
            if not tallies:
                break
        return failures

    def _codecs_for(self, task: Tasks) -> dict[str, Codec]:
        if task is None:
            return {name: codec for name, codec in self.codecs.items() if not codec.auxiliary}
        names = [task] if isinstance(task, str) else list(task)
        if not names:
            raise PalmError("The list of tasks is empty. Name some, or give None for all.")
        for name in names:
            if name not in self.codecs:
                hint = suggest(name, self.codecs, noun="tasks")
                raise PalmError(f"There is no task {name!r}. {hint}")
        return {name: self.codecs[name] for name in names}

    def _readers_of(self, row: Row, codecs: Mapping[str, Codec], *, all_must: bool) -> list[Codec]:
        able = [codec for codec in codecs.values() if codec.reader.accepts(row)]
        if not able or (all_must and len(able) < len(codecs)):
            unable = {name: codec for name, codec in codecs.items() if codec not in able}
            raise unreadable(row, unable, "not every named task" if able else "no task")
        return able


def _named_texts(options: Mapping[str, Any]) -> dict[str, str]:
    return {key: options[key] for key in TEXT_KEYS if options.get(key) is not None}


def _having(texts: Mapping[str, str], row: Row, option: str) -> Row:
    """No column stands in for one that was named, or a misspelling would answer another text."""
    for key, column in texts.items():
        if not row.column(column):
            raise row.missing(column, option.format(key))
    return row


def _check_finite(head: str, windows: Sequence[Arrays], row: Row) -> None:
    for name, output in chain.from_iterable(window.items() for window in windows):
        if output.size <= _FEW_VALUES and math.isfinite(sum(output.ravel().tolist())):
            continue
        # The largest value alone, as a head may rule some choices out with minus infinity.
        if output.size and not np.isfinite(largest := output.max()):
            problem = row.error(
                f"the head {head!r} gives {largest} as its {name!r}, so it has no answer. The "
                "model has diverged: train it again with a lower `trainer.learning_rate`."
            )
            raise NotFiniteError(*problem.args)
