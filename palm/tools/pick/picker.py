"""From a file, and perhaps a model, to the rows to label, with columns for their labels."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from palm.backbones.pretrained import load_backbone
from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.datasets.reader_defaults import fit_to_encoder
from palm.errors import PalmError
from palm.hub.recommended import ENGLISH
from palm.inference.choosing import TEXT_KEYS, with_heads, with_texts
from palm.inference.inputs import as_rows, file_rows
from palm.inference.manifest import Manifest
from palm.inference.predictor import Answer, Data, Predictor
from palm.inference.records import Keeper, Record
from palm.model.frozen import frozen_vectors
from palm.model.opening import open_predictor
from palm.model.placing import on_device
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.supervision.picking import pick_covering, weigh_by_uncertainty
from palm.supervision.probe import MOST_ROWS
from palm.supervision.vectors import text_means
from palm.targets import Classes, Target
from palm.tools.pick.guesses import (
    guessed_cells,
    label_columns,
    may_give_scores,
    takes_spans,
    uncertainty,
)
from palm.tools.pick.pool import Candidate, Sample, candidates_of, has_labels, labelled_rows_of_run
from palm.training.optim.precision import Precision

log = logging.getLogger(__name__)

_ROWS_A_PICK = 3
_MOST_LABELLED = 2000
"""Picks keep their distance from so many labelled rows. No labelled row is picked in any case."""


class _Pool(NamedTuple):
    candidates: list[Candidate]
    labelled: list[Candidate]


def pick(
    data: Data,
    rows: int,
    *,
    model: str | os.PathLike[str] | None = None,
    heads: Sequence[str] | None = None,
    label: str | None = None,
    backbone: str | os.PathLike[str] | None = None,
    device: str | None = None,
    allow_plugins: bool = False,
    **file_options: Any,
) -> list[Record]:
    """The `rows` rows of a file, or of rows in memory, that are most worth labelling, best first.

    Each has all its columns, and an empty one for each label. A model's guess at the column
    `label` is in `label.guess`, which training does not read.

    Args:
        model: A run whose uncertainty counts, and whose labelled rows are not picked.
        heads: The model's heads to pick for. By default, all that can read the rows.
        label: Without a model, the name of the label column. By default `label`.
        backbone: The encoder that tells which texts are alike: the model's own, or MiniLM-L6.
        file_options: `text` and `text_pair` name columns; the others are as for `predict_file`.
    """
    if type(rows) is not int or rows < 1:
        raise PalmError(f"The number of rows to pick must be from 1 up, not {rows!r}.")
    if model is None and heads:
        raise PalmError("Only a model has heads. Name one with --model, or leave out --heads.")
    if model is not None and label:
        raise PalmError("A model's heads name their label columns. Leave out --label.")
    with on_device(device) if device else nullcontext():
        predictor = None if model is None else open_predictor(model, allow_plugins=allow_plugins)
        if predictor and heads:
            predictor.codecs = with_heads(
                predictor.codecs, [heads] if isinstance(heads, str) else heads
            )
        encoder = os.fspath(backbone or _own_encoder(predictor.manifest if predictor else None))
        return _Picker(encoder, predictor, label or "label").pick(data, rows, file_options)


class _Picker:
    def __init__(self, encoder: str, predictor: Predictor | None, label: str) -> None:
        self._tokenizer, self._backbone = Tokenizer.load(encoder), load_backbone(encoder)
        self._predictor, self._columns = predictor, [label]
        self._trained = {} if predictor is None else dict(predictor.codecs)
        self._codecs: dict[str, Codec] = {}
        """The model's tasks that read the rows."""
        self._targets: dict[str, Target] = {}
        self._answers: dict[bytes, Answer] = {}

    def pick(self, data: Data, count: int, options: Mapping[str, Any]) -> list[Record]:
        source, rows, reader = self._open(data, options)
        plain = Reader(self._tokenizer, text="text", text_pair=reader.text_pair and "text_pair")
        plain.bind({"label": Classes()})  # It reads texts as a classifier would, to their ends.
        encoder = self._backbone.encoder_input._replace(positions=self._backbone.max_length)
        fit_to_encoder(plain, encoder)
        pool = self._sample(source, candidates_of(rows, reader, plain), plain, count)
        candidates, weights = self._weigh(pool.candidates, count)
        texts = [one.windows for one in chain(candidates, pool.labelled)]
        with Precision("auto", self._backbone.kernels, self._backbone).frozen():
            vectors = frozen_vectors(self._backbone, plain, list(chain.from_iterable(texts)))
        vectors = text_means(vectors, list(map(len, texts)))
        places = pick_covering(
            vectors[: len(candidates)],
            count,
            weights=weights,
            labelled=vectors[len(candidates) :],
            repeats=lambda one, other: candidates[one].repeats(candidates[other]),
        )
        records = self._records([candidates[place] for place in places], pool.labelled)
        for warning in source.warnings():
            log.warning("%s", warning)
        if len(records) < count:
            log.warning(
                f"Only {len(records):,} of the {count:,} rows could be picked from {source.name}: "
                "any others are empty, have labels, or are near-duplicates."
            )
        return records

    def _open(self, data: Data, options: Mapping[str, Any]) -> tuple[Source, Iterator[Row], Reader]:
        """The rows, and a reader that knows their text columns."""
        texts = {key: options[key] for key in TEXT_KEYS if options.get(key) is not None}
        keys = {key: value for key, value in options.items() if key not in TEXT_KEYS}
        codecs = {"": Codec(Reader(self._tokenizer, **texts), {})}
        if self._predictor:
            codecs = with_texts(_labelled_codecs(self._trained), texts)
        if isinstance(data, str | os.PathLike):
            source, rows = file_rows(data, list(codecs.values()), options=keys)
        elif keys:
            raise PalmError(f"{next(iter(keys))!r} is for a file, and these rows are in memory.")
        else:
            rows = as_rows(data, source := Source("input", unit="row"))
        if (first := next(rows, None)) is None:
            raise PalmError(f"{source.name} has no rows to pick from.")
        for key, column in texts.items():
            if not first.column(column):
                raise first.missing(column, f"--reader {key}=COLUMN")
        if self._predictor:
            self._predictor.codecs = codecs
            self._predictor.encode([Row(first, Source(source.name, source.unit), first.line)])
            codecs = self._codecs = {n: c for n, c in codecs.items() if c.reader.accepts(first)}
            self._targets = {h: t for codec in codecs.values() for h, t in codec.targets.items()}
            self._columns = list(
                dict.fromkeys(chain.from_iterable(map(label_columns, self._targets.values())))
            )
        reader = next(iter(codecs.values())).reader
        if not self._predictor:
            _name_text(reader, first, self._columns[0])
        return source, chain([first], rows), reader

    def _sample(
        self, source: Source, found: Iterable[Candidate], plain: Reader, count: int
    ) -> _Pool:
        most = max(MOST_ROWS, _ROWS_A_PICK * count)
        blank, filled, known = Sample(most), Sample(most), Sample(_MOST_LABELLED)
        trained, labelled = set(), set()
        for one in self._rows_of_run(plain):
            trained.add(one.key)
            known.add(one)
        for one in found:
            if one.key in trained:
                continue
            if has_labels(one.row, self._columns):
                labelled.add(one.key)
                filled.add(one)
            else:
                blank.add(one)
        if filled.seen and not blank.seen:
            log.warning(f"All rows of {source.name} have labels, so labelled ones are picked.")
            return _Pool(filled.candidates(), known.candidates())
        for one in filled.candidates():
            known.add(one)
        if not (candidates := [one for one in blank.candidates() if one.key not in labelled]):
            raise PalmError(
                f"{source.name} has no row to pick: each text is empty, or has a label there or in "
                "the model's own data. Name a file with other texts."
            )
        sampled = f" a sample of {len(candidates):,} of" * (blank.seen > most)
        log.info(f"Picking from{sampled} the {blank.seen:,} rows that have no label yet.")
        return _Pool(candidates, known.candidates())

    def _rows_of_run(self, plain: Reader) -> Iterator[Candidate]:
        if self._predictor and (manifest := self._predictor.manifest):
            for task in self._codecs:
                codec = self._trained[task]
                rows = labelled_rows_of_run(manifest.folder, task, codec)
                yield from candidates_of(rows, codec.reader, plain)

    def _weigh(
        self, candidates: list[Candidate], count: int
    ) -> tuple[list[Candidate], np.ndarray | None]:
        """Those that the model is least sure of, with their weights; all, if it gives no scores."""
        if not (scoring := {h: t for h, t in self._targets.items() if may_give_scores(t)}):
            return candidates, None
        answers = self._answer(candidates)
        unsure = [np.array([uncertainty(t, a[h]) for a in answers]) for h, t in scoring.items()]
        weights = weigh_by_uncertainty(unsure, count)
        return [candidates[at] for at in np.flatnonzero(weights)], weights[weights > 0]

    def _answer(self, candidates: Sequence[Candidate]) -> list[Answer]:
        if self._predictor is None:
            return [{} for _ in candidates]
        top_k = 2 if any(isinstance(target, Classes) for target in self._targets.values()) else None
        new = [one for one in candidates if one.key not in self._answers]
        answers = self._predictor.predict([one.row for one in new], list(self._codecs), top_k=top_k)
        self._answers.update(zip([one.key for one in new], answers, strict=True))
        return [self._answers[one.key] for one in candidates]

    def _records(self, picked: Sequence[Candidate], labelled: Sequence[Candidate]) -> list[Record]:
        for head, target in self._targets.items():
            if target.options().get("empty") == "negative":
                log.warning(
                    f"Head {head!r} reads an empty cell as a row that has none of its labels. "
                    "Delete the rows that you do not get to."
                )
        as_spans = {
            h: takes_spans(t, (one.row for one in labelled)) for h, t in self._targets.items()
        }
        kept, records = Keeper(["all"], [f"{column}.guess" for column in self._columns]), []
        for one, answer in zip(picked, self._answer(picked), strict=True):
            guesses: Record = {}
            for head, target in self._targets.items():
                guesses = guessed_cells(target, answer[head], as_spans=as_spans[head]) | guesses
            record = kept(one.row)
            for column in self._columns:
                if column in guesses:
                    record[f"{column}.guess"] = guesses[column]
                record.setdefault(one.row.column(column) or column, None)
            records.append(record)
        return records


def _own_encoder(manifest: Manifest | None) -> str | Path:
    """A bundle's encoder cannot be taken out, nor a plug-in's, so its origin stands in."""
    if manifest is None:
        return ENGLISH
    if manifest.kind == "model" and manifest.backbone.type == "transformer":
        return manifest.folder
    return manifest.provenance.base or ENGLISH


def _labelled_codecs(codecs: Mapping[str, Codec]) -> dict[str, Codec]:
    own = (
        item for codec in codecs.values() if not codec.auxiliary for item in codec.targets.items()
    )
    if not (heads := [head for head, target in own if target.label]):
        raise PalmError("No head of the model reads labels. Leave out --model.")
    return with_heads(codecs, heads)


def _name_text(reader: Reader, first: Row, label: str) -> None:
    others = {column: value for column, value in first.items() if column != first.column(label)}
    if not reader.accepts(row := Row(others, first.source, first.line)):
        raise first.error(
            f"it is not clear which column holds the text. The columns are: {', '.join(first)}. "
            "Name it with --text COLUMN."
        )
    reader.resolve(row)
