"""The batches of one task in one stage, with their own labels and their teachers'."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.data.padding import padded
from palm.datasets.arrays import Runs
from palm.datasets.dataset import Batch, Dataset
from palm.datasets.labels import Labels
from palm.supervision.soft_labels import lacks_old_labels
from palm.supervision.sources import TOKEN_VECTORS, Supervision, Teacher
from palm.targets import Extractions
from palm.targets.confidence import spread
from palm.targets.protocols import LearnsSoftLabels, offers

Answers = Sequence[Mapping[str, Arrays]]
"""For each supervision and head, what its teacher has said of the rows."""

_ROWS_FOR_CONFUSIONS, _BATCH = 2048, 32
_BENEFIT_OF_DOUBT = 0.9
"""Under 1, so that an old label still fits a text better than a new one that is taken for it."""


class Feed:
    """Its rows are those of its supervisions, end to end, each as often as it is repeated."""

    def __init__(self, supervisions: Sequence[Supervision]) -> None:
        self.supervisions = supervisions
        self.codec = supervisions[0].rows.codec
        parts = [one.rows.dataset for one in supervisions]
        self.dataset = reduce(Dataset.followed_by, parts)
        self._first_rows = np.cumsum([0, *map(len, parts)])
        self._first_windows = np.cumsum([0, *(len(part.window_lengths) for part in parts)])
        self._tokens = [Runs(part.window_lengths) for part in parts]
        repeats = np.repeat([one.repeats for one in supervisions], list(map(len, parts)))
        self._order = np.arange(len(self.dataset)).repeat(repeats)
        self._confusions: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._order)

    @property
    def tokens(self) -> int:
        """In one pass over it."""
        parts = self.supervisions
        return sum(one.repeats * int(one.rows.dataset.window_lengths.sum()) for one in parts)

    def batches(
        self,
        rows: np.ndarray,
        *,
        limit: int,
        seed: int,
        epoch: int,
        answers: Answers = (),
        progress: float = 0.0,
    ) -> list[Batch]:
        """`progress` is how far the stage has come, from 0 to 1."""
        batches = self.dataset.batches(self._order[rows], limit=limit, seed=seed, epoch=epoch)
        teachers = {h: t for one in self.supervisions for h, t in one.teachers.items()}
        for batch in batches:
            for head, teacher in teachers.items() if answers else ():
                if head == TOKEN_VECTORS:
                    _add_vectors(batch, self._soft(batch, head, answers, by_token=True), teacher)
                elif offers(self.codec.targets[head], LearnsSoftLabels):
                    self._add_soft_labels(batch, head, teacher, answers, progress)
                else:
                    self._add_hard_labels(batch, head, teacher, answers)
            self._mask(batch, seed, epoch)
        return batches

    def locate(self, rows: np.ndarray) -> str:
        """Where some rows stand in their files, for a message."""
        lines: dict[str, list[str]] = {}
        for one, first in zip(self.supervisions, self._first_rows, strict=False):
            for file, line in one.rows.places(set((self._order[rows] - first).tolist())):
                lines.setdefault(file, []).append(str(line))
        return " and ".join(f"lines {', '.join(of[:64])} of {file}" for file, of in lines.items())

    def _sources(self, batch: Batch) -> np.ndarray:
        """The supervision that each window comes from."""
        return np.searchsorted(self._first_windows, batch.windows, side="right") - 1

    def _soft(self, batch: Batch, head: str, answers: Answers, *, by_token: bool) -> np.ndarray:
        """The teachers' labels for a batch, with NaN where they give none."""
        width = next(of[head]["soft"].shape[1:] for of in answers if head in of)
        shape = batch.inputs["attention_mask"].shape[: 1 + by_token]
        soft, sources = np.full((*shape, *width), np.nan, np.float32), self._sources(batch)
        for source in [source for source in np.unique(sources) if head in answers[source]]:
            own, values = sources == source, answers[source][head]["soft"]
            windows = batch.windows[own] - self._first_windows[source]
            if by_token:
                real, places = self._tokens[source].select(windows)
                soft[own, : real.shape[1]] = padded(values[places], real, "float32", np.nan)
            else:
                soft[own] = values[windows]
        return soft

    def _add_soft_labels(
        self, batch: Batch, head: str, teacher: Teacher, answers: Answers, progress: float
    ) -> None:
        """The arrays that `with_soft_labels` reads."""
        target: Any = self.codec.targets[head]
        soft = self._soft(batch, head, answers, by_token=target.teaching.by_word)
        labels = batch.labels[head]
        known, given = ~np.isnan(soft), labels["labels"]
        labelled = given != IGNORE if given.dtype.kind == "i" else ~np.isnan(given)
        weight = teacher.weight + (teacher.final_weight - teacher.weight) * progress
        taught = known.any(axis=-1) if target.teaching.form == "softmax" else known
        of_rows = np.array([one.weight for one in self.supervisions])[self._sources(batch)]
        shares = taught * np.where(labelled, weight, 1)
        labels["teacher"] = np.nan_to_num(soft)
        labels["teacher_share"] = (shares.T * of_rows).T.astype(np.float32)
        labels["label_share"] = np.array([1 - weight], np.float32)
        labels["temperature"] = np.array([teacher.temperature], np.float32)
        if teacher.new_labels:
            _keep_to_old_labels(labels, target, teacher)
            if target.teaching.form == "softmax":
                self._allow_for_new_labels(batch, head, teacher, answers)
        if teacher.is_earlier and teacher.temperature > 1:
            _correct_wrong_answers(labels, weight)
        elif teacher.is_earlier:
            _keep_to_right_answers(labels, target.teaching.form)
        if taught.any():
            batch.labelled |= {head}

    def _allow_for_new_labels(
        self, batch: Batch, head: str, teacher: Teacher, answers: Answers
    ) -> None:
        """Forward loss correction, for texts that may have a label that the teacher lacks.

        The student's probability of a new label counts as what the teacher takes that label for.
        """
        unsure = [head in s.teachers and s.teachers[head].may_miss_new for s in self.supervisions]
        if not any(unsure):
            return
        target: Any = self.codec.targets[head]
        labels, is_new = batch.labels[head], np.isin(target.labels, teacher.new_labels)
        if head not in self._confusions:
            self._confusions[head] = self._taken_for(head, np.flatnonzero(is_new), answers)
        doubt = np.array(unsure, np.float32)[self._sources(batch)] * _BENEFIT_OF_DOUBT
        labels["is_new"] = is_new.astype(np.float32)
        labels["taken_for"] = np.outer(doubt, self._confusions[head]).astype(np.float32)

    def _taken_for(self, head: str, new: np.ndarray, answers: Answers) -> np.ndarray:
        """The teacher's mean answer where the labelled rows, which come first, have a new label."""
        target: Any = self.codec.targets[head]
        rows = np.array(spread(range(self._first_rows[1]), _ROWS_FOR_CONFUSIONS))
        total = np.zeros(len(target.labels))
        for batch in self.dataset.batches(rows, limit=_BATCH, seed=0, epoch=0):
            soft = self._soft(batch, head, answers, by_token=target.teaching.by_word)
            total += np.nansum(soft[np.isin(batch.labels[head]["labels"], new)], axis=0)
        return total / max(total.sum(), 1)

    def _add_hard_labels(self, batch: Batch, head: str, teacher: Teacher, answers: Answers) -> None:
        """The teacher's stand in where a window has none, or where they complete its own."""
        target = self.codec.targets[head]
        completes = isinstance(target, Extractions) and lacks_old_labels(target, teacher)
        own, real = batch.labels[head], batch.inputs["attention_mask"] == 1
        sources, windows = self._sources(batch), []
        for at, source in enumerate(sources):
            window = {name: array[at] for name, array in own.items()}
            has_none = all((array == IGNORE).all() for array in window.values())
            if head in answers[source] and (has_none or completes):
                said = Labels(head, target, dict(answers[source][head]))
                index = batch.windows[at : at + 1] - self._first_windows[source]
                window = {k: array[0] for k, array in said.batch(index, real[at : at + 1]).items()}
                batch.labelled |= {head}
            windows.append(window)
        batch.labels[head] = {name: _stacked([one[name] for one in windows]) for name in own}

    def _mask(self, batch: Batch, seed: int, epoch: int) -> None:
        """Each window is masked by a seed of its own, whichever batch or worker it is in."""
        tokenizer, ids = self.codec.reader.tokenizer, batch.inputs["input_ids"]
        for at, source in enumerate(self._sources(batch)):
            if share := self.supervisions[source].masking:
                length = int(batch.inputs["attention_mask"][at].sum())
                drawn = np.random.default_rng([seed, epoch, batch.windows[at]]).random(length)
                hidden = (drawn < share) & ~np.isin(ids[at, :length], list(tokenizer.special_ids))
                ids[at, :length][hidden] = tokenizer.mask_id or tokenizer.unk_id


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Integer labels whose first axes may differ in length, padded into one array."""
    stack = np.full(
        (len(arrays), *np.max([array.shape for array in arrays], 0).astype(int)), IGNORE
    )
    for at, array in enumerate(arrays):
        stack[at, ...][tuple(map(slice, array.shape))] = array
    return stack


def _add_vectors(batch: Batch, vectors: np.ndarray, teacher: Teacher) -> None:
    """Their loss is the squared distance as a share of their variance, times the weight."""
    variance = vectors[batch.inputs["attention_mask"] == 1].var(axis=0).sum(keepdims=True)
    scale = (teacher.weight / (variance + 1e-6)).astype(np.float32)
    batch.labels[TOKEN_VECTORS] = {"vectors": np.nan_to_num(vectors), "scale": scale}
    batch.labelled |= {TOKEN_VECTORS}


def _keep_to_old_labels(labels: Arrays, target: Any, teacher: Teacher) -> None:
    """Learning without forgetting: the earlier model teaches wherever no new label stands."""
    given, taught = labels["labels"], labels["teacher_share"]
    new = [target.ids[label] for label in teacher.new_labels]
    only_new = lacks_old_labels(target, teacher)
    if target.teaching.form == "sigmoid":
        # Its soft label for a new one is 0, which is taken to hold for rows without labels.
        taught[:, new] = np.isnan(given[:, new])
        if only_new:
            given[:, np.delete(np.arange(given.shape[1]), new)] = np.nan
        return
    taught[np.isin(given, new)] = 0
    if only_new:
        open_to_teacher = (given != IGNORE) & (taught > 0)
        given[open_to_teacher] = labels["teacher"].argmax(axis=-1)[open_to_teacher]


def _keep_to_right_answers(labels: Arrays, form: str) -> None:
    """The earlier model holds on to what it had right, and does not defend its mistakes."""
    given, said = labels["labels"], labels["teacher"]
    if form == "sigmoid":
        is_wrong = ~np.isnan(given) & ((said > 0.5) != (given > 0.5))
    else:
        is_wrong = (given != IGNORE) & (said.argmax(axis=-1) != given)
    labels["teacher_share"][is_wrong] = 0


def _correct_wrong_answers(labels: Arrays, weight: float) -> None:
    """A text's own class and the teacher's likeliest trade their probabilities.

    Softened labels outweigh plain ones. If the teacher were just silent on a corrected row, its
    word on similar rows would undo the correction.
    """
    given, said = labels["labels"], labels["teacher"]
    rows = np.flatnonzero((given != IGNORE) & said.any(axis=-1))
    right, likeliest = (rows, given[rows]), (rows, said[rows].argmax(axis=-1))
    said[right], said[likeliest] = said[likeliest], said[right]
    labels["teacher_share"][rows] = weight
