"""A text classifier for scikit-learn. Each `fit` is an ordinary job of one `classify` head."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from palm.api import load
from palm.config.settings import Settings
from palm.errors import PalmError, filtered
from palm.files.folders import writing_folder
from palm.hub.recommended import ENGLISH
from palm.job.reading import read_job
from palm.job.running import run_job
from palm.targets.confidence import UNCALIBRATED
from palm.targets.spelling import shown, spell_label
from palm.training.run.folder import RunFolder

log = logging.getLogger(__name__)

_HEAD = "label"


class InputError(PalmError, ValueError):
    """scikit-learn's callers expect a `ValueError` for bad data."""


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Gives each text one label. In `y`, -1, None and NaN mark unlabelled texts.

    Args:
        backbone: A hub id or a folder, or the keys of a job's `backbone`.
        dev: The share of the rows to hold out, which choose the best step and calibrate it.
        max_length: The most tokens that are read at once. A longer text is read in windows.
        class_weights: "balanced", or a weight by label.
        trainer_keys: The keys of a job's `trainer`, such as `epochs` and `learning_rate`.
    """

    def __init__(
        self,
        backbone: str | os.PathLike[str] | Mapping[str, Any] = ENGLISH,
        *,
        dev: float | None = None,
        max_length: int | None = None,
        class_weights: str | Mapping[Any, float] | None = None,
        **trainer_keys: Any,
    ) -> None:
        self.backbone = backbone
        self.dev = dev
        self.max_length = max_length
        self.class_weights = class_weights
        # A misspelt one is kept too, for `fit` to refuse.
        self._given_keys = set(trainer_keys)
        self.__dict__.update(trainer_keys)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self._trainer()

    def set_params(self, **params: Any) -> "TextClassifier":
        """Any trainer key can be set, whether or not the constructor was given it."""
        keys = {key: value for key, value in params.items() if key in Settings.model_fields}
        self.__dict__.update(keys)
        return super().set_params(**params)

    def fit(self, X: Any, y: Any) -> "TextClassifier":
        texts, (labels, labelled) = _texts(X), _labels(y)
        check_consistent_length(texts, labelled)
        classes, ids = np.unique(labels, return_inverse=True)
        names = _names(classes)
        rows: list[dict[str, str | None]] = [{"text": text, _HEAD: None} for text in texts]
        for at, label in zip(np.flatnonzero(labelled), ids, strict=True):
            rows[at][_HEAD] = names[label]
        if not labelled.all():
            log.warning(f"Rows with -1, None or NaN, taken as unlabelled: {(~labelled).sum():,}")
        scratch = TemporaryDirectory(prefix="palm-")
        head: dict[str, Any] = {"type": "classify", "label": _HEAD, "labels": names}
        if isinstance(weights := self.class_weights, Mapping):
            head["class_weights"] = {spell_label(key): weight for key, weight in weights.items()}
        elif weights is not None:
            head["class_weights"] = weights
        task = {
            "train": rows,
            "dev": self.dev,
            "reader": {"text": "text", "max_length": self.max_length},
            "heads": {_HEAD: head},
        }
        job = {"backbone": self.backbone, "output": scratch.name, "tasks": {"texts": task}}
        # scikit-learn's users expect no calibration, and have just heard of the unlabelled rows.
        with (
            filtered("palm.training.calibration", lambda said: UNCALIBRATED not in said.msg),
            filtered("palm.training.trainer", lambda said: f"{_HEAD!r} skips" not in said.msg),
        ):
            run_job(read_job(job | {"trainer": self._trainer()}))
        RunFolder(scratch.name).remove_checkpoints()
        self._open(scratch)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        names = _names(self.classes_)
        answers = self._predictor.predict(_texts(X), top_k=len(names))
        ranked = ({one["label"]: one["score"] for one in row[_HEAD]["top"]} for row in answers)
        return np.array([[of[name] for name in names] for of in ranked]).reshape(-1, len(names))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        guesses, (labels, labelled) = self.predict(X), _labels(y)
        check_consistent_length(guesses, labelled, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(accuracy_score(labels, guesses[labelled], sample_weight=weights))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model for `palm.load` and the commands. Its head is `label`."""
        check_is_fitted(self)
        with writing_folder(Path(folder)) as draft:
            shutil.copytree(self._model, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)

    def _trainer(self) -> dict[str, Any]:
        keys = self._given_keys | Settings.model_fields.keys()
        return {key: value for key, value in vars(self).items() if key in keys}

    @property
    def _model(self) -> Path:
        return RunFolder(self._scratch.name).model

    def _open(self, scratch: TemporaryDirectory[str]) -> None:
        """The folder lasts as long as the fitted estimator."""
        device = vars(self).get("device")
        self._predictor = load(scratch.name, allow_plugins=True, device=device)
        self._scratch = scratch

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's files, so that it opens in any process."""
        state = dict(super().__getstate__())
        if state.pop("_scratch", None):
            del state["_predictor"]
            files = [path for path in self._model.rglob("*") if path.is_file()]
            state["_files"] = {f.relative_to(self._model).as_posix(): f.read_bytes() for f in files}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        files = state.pop("_files", None)
        super().__setstate__(state)
        if files:
            scratch = TemporaryDirectory(prefix="palm-")
            for name, content in files.items():
                path = RunFolder(scratch.name).model / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            self._open(scratch)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _texts(X: Any) -> list[str]:
    """From a list, an array, a series or a frame of one column."""
    cells = np.asarray(list(X) if isinstance(X, Iterator) else X, dtype=object)
    if cells.ndim == 0 or cells.shape[1:] not in ((), (1,)):
        given = f"an array of shape {cells.shape}" if cells.ndim else f"one {type(X).__name__}"
        raise InputError(f"X should be a list or one column of texts, not {given}.")
    for number, cell in enumerate(cells.ravel(), start=1):
        if not isinstance(cell, str):
            raise InputError(f"X, row {number}: {shown(cell)} is no text. Drop or fill in the row.")
    return [str(cell) for cell in cells.ravel()]


def _labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The labels in their own type, and for each row whether it has one."""
    if y is None:
        raise InputError("TextClassifier requires y to be passed, but the target y is None.")
    if hasattr(y, "notna"):
        y = y.astype(object).where(y.notna(), None)
    cells = column_or_1d(np.asarray(y, dtype=object), warn=True)
    labelled = np.array([_is_label(cell) for cell in cells], bool)
    labels = cells[labelled].tolist()
    if len({isinstance(label, str) for label in labels}) > 1:
        raise InputError("y mixes strings with other labels. Give them all one type.")
    if "-1" in labels and not all(label.lstrip("+-").isdecimal() for label in labels):
        raise InputError(
            "y has the string '-1' among names, as an array of strings writes -1. Mark unlabelled "
            "rows with None, in a list or an array of dtype object; if it is a class, rename it."
        )
    check_classification_targets(typed := np.array(labels))
    return typed, labelled


def _is_label(cell: Any) -> bool:
    equals_itself = cell == cell  # False for NaN, and no boolean at all for pandas' NA.
    return (equals_itself is True or equals_itself is np.True_) and cell not in (None, -1)


def _names(classes: np.ndarray) -> list[str]:
    """What the model calls each class."""
    if len(classes) < 2:
        raise InputError(
            f"y has {len(classes)} class, and needs at least 2. -1 marks an unlabelled row; if it "
            "is a class here, give it another value."
        )
    names: dict[str, Any] = {}
    for label in classes.tolist():
        if (name := spell_label(label)) is None:
            raise InputError(f"{shown(label)} in y is no label. Write None for an unlabelled row.")
        if names.setdefault(name, label) != label:
            raise InputError(
                f"{shown(label)} and {shown(names[name])} in y are one label to palm. Rename one."
            )
    return list(names)
