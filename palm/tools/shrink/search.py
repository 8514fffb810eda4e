"""Smaller and smaller models, each cut from the last, until one loses too much."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from palm.datasets.corpus import Corpus
from palm.datasets.scoring import Scores
from palm.errors import PalmError, each_once, filtered
from palm.files.folders import writing_folder
from palm.files.foreign import carry_over
from palm.inference.differences import Reference, metric_of
from palm.inference.predictor import Predictor
from palm.inference.provenance import Shrunk
from palm.model.storage import load_model, save_model
from palm.tools.shrink.cutting import Weights
from palm.tools.shrink.recovery import Recovery
from palm.tools.shrink.request import Request
from palm.tools.shrink.vocabulary import drop_scripts
from palm.training.calibration import calibrate
from palm.training.callbacks.callback import Callback
from palm.training.provenance import record
from palm.training.run.selection import selection_metric
from palm.training.run.signals import postponing_signals
from palm.training.trainer import MultiHeadTrainer

log = logging.getLogger(__name__)

_UNITS_TOGETHER = 16
"""Processors multiply matrices in blocks, so that other widths are no quicker."""
_TIMED_ROWS, _TIMED_ROUNDS = 64, 3
_LEAST_SAVING = 0.12
"""Of the layers' work. A smaller cut does not pay for its training."""


@dataclass(frozen=True)
class Tried:
    layers: int
    units: int
    words: int
    bytes: int
    sentences_per_second: float
    scores: dict[str, float]
    """On dev, by head."""
    drops: dict[str, float]
    """In points, of the heads that are judged: all but those of auxiliary tasks."""
    bounds: dict[str, float]
    """The most that each may lose on new rows, allowing for the noise of dev."""
    fits: bool


class Search:
    """Each model that fits is written at once, so that a search can be stopped at any time."""

    def __init__(
        self, request: Request, *, device: str = "auto", callbacks: Sequence[Callback] = ()
    ) -> None:
        self.request, self.device, self.callbacks = request, device, callbacks
        self.tried: list[Tried] = []
        """The original comes first."""
        self.chosen: Tried | None = None
        self._references: dict[str, Reference] = {}
        self._tests: dict[str, Scores] = {}
        self._margins: dict[str, float] = {}
        self._scripts: list[str] | None = None
        self._too_few_layers = 0

    @property
    def layers_are_cut(self) -> bool:
        """False if no model is chosen, or one that has only lost words."""
        first, chosen = self.tried[0], self.chosen
        return chosen is not None and (chosen.layers, chosen.units) != (first.layers, first.units)

    def run(self, *, vocabulary: bool, layers: bool) -> None:
        with ExitStack() as stack:
            # Every trainer finds the same faults in the same rows, and every save the same folder.
            for part in (MultiHeadTrainer, calibrate, writing_folder, carry_over):
                stack.enter_context(filtered(part.__module__, each_once()))
            self._begin()
            if layers:
                self._check_dev_suffices()
            if vocabulary:
                self._drop_words()
            if layers:
                self._cut()

    def report(self) -> dict[str, Any]:
        heads = {
            head: {
                "metric": reference.metric,
                "dev_rows": len(reference.scored.golds),
                "margin": self._margins.get(head),
                "test": [of[head][reference.metric] for of in self._tests.values() if head in of]
                if self.chosen
                else [],
            }
            for head, reference in self._references.items()
        }
        chosen = next((at for at, one in enumerate(self.tried) if one is self.chosen), None)
        return {"heads": heads, "tried": list(map(asdict, self.tried)), "chosen": chosen}

    def _begin(self) -> None:
        request = self.request
        self._weights = Weights.of(load_model(request.manifest)[0])
        self._recovery = self._recovery_of(self._weights, request.corpora)
        original = self._recovery.original
        scores = original.evaluate("dev")
        for task, corpus in request.corpora.items():
            for head in [head for head in corpus.targets if head in scores]:
                run = request.data.of_run[task]
                metric = metric_of(head, corpus.targets[head], run.best_metric)
                if run.rules.sees_rare_labels and not run.best_metric:
                    metric = selection_metric(corpus, head)
                self._references[head] = Reference(original.scored["dev"][head], metric)
        tasks = [task for task in original.tasks.values() if not task.options.auxiliary]
        self._judged = {head: self._references[head] for task in tasks for head in task.heads}
        for head, reference in self._judged.items():
            if not math.isfinite(reference.score):
                raise PalmError(
                    f"Head {head!r} has no {reference.metric} on dev. Give other --dev."
                )
        self._measure(original, self._weights)
        self._tests["original"] = original.evaluate("test")

    def _check_dev_suffices(self) -> None:
        """Refuse a search in which even a model with all the original's answers could not fit."""
        limit = self.request.max_drop
        for head, reference in self._judged.items():
            if (least := reference.most_drop(reference.scored)) > limit:
                rows, more = len(reference.scored.golds), "more rows with --dev, or " * (limit > 0)
                raise PalmError(
                    f"Head {head!r} has {rows:,} dev rows, too few to show that it loses at most "
                    f"{limit:g} on new text: they cannot rule out {least:.1f} points. Give "
                    f"{more}a --max-drop of {math.ceil(2 * least)} or so. --vocabulary-only needs "
                    "no such proof."
                )

    def _recovery_of(self, weights: Weights, corpora: Mapping[str, Corpus]) -> Recovery:
        manifest, runs, epochs = (
            self.request.manifest,
            self.request.data.of_run,
            self.request.epochs,
        )
        return Recovery(manifest, weights, corpora, runs, epochs=epochs, device=self.device)

    def _drop_words(self) -> None:
        trimmed = drop_scripts(self._recovery.original.model, self.request.corpora.values())
        if trimmed is None:
            log.info("The data uses every script that the vocabulary has, so no word is dropped.")
            return
        log.info(f"Keeping the words of these scripts: {', '.join(trimmed.scripts) or 'none'}.")
        recovery = self._recovery_of(trimmed.weights, self.request.data.read(trimmed.tokenizer))
        self._scripts = trimmed.scripts
        recovery.original.evaluate("dev")
        if self._keep_if_it_fits(recovery.original):
            self._recovery = recovery
        else:
            self._scripts = None

    def _cut(self) -> None:
        """Large cuts come first, so that a small one cannot use up the points that they need."""
        while self._cut_layers(1 / 3):
            pass
        while self._cut_units(1 / 2):
            pass
        while self._cut_layers(1 / 6):
            pass
        self._cut_units(1 / 4)

    def _cut_layers(self, share: float) -> bool:
        layers = self._weights.layers
        count = layers - max(round(layers * share), 1)
        if count <= self._too_few_layers:
            return False
        log.info(f"Cutting {layers} layers to {count}.")
        kept = np.linspace(0, layers - 1, count).round().astype(int).tolist()
        if not (fits := self._recovers(self._weights.with_layers(kept))):
            self._too_few_layers = count
        return fits

    def _cut_units(self, share: float) -> bool:
        weights = self._weights
        count = _UNITS_TOGETHER * math.ceil(weights.units * (1 - share) / _UNITS_TOGETHER)
        if (1 - count / weights.units) * weights.feed_forward_share < _LEAST_SAVING:
            return False
        log.info(f"Cutting each layer's {weights.units:,} feed-forward units to {count:,}.")
        return self._recovers(self._recovery.with_fewer_units(weights, count), refitted=True)

    def _recovers(self, weights: Weights, *, refitted: bool = False) -> bool:
        """Refitted units often need no training."""
        if refitted:
            trainer = self._recovery.trainer(weights)
            calibrate(trainer)
            trainer.evaluate("dev")
            if max(self._bounds(trainer).values()) <= self.request.max_drop:
                return self._keep_if_it_fits(trainer)
        # After a small cut, the run's own rate would do more harm than the cut did.
        gently = weights.layers > 3 / 4 * self._weights.layers
        trainer = self._recovery.recover(weights, self.callbacks, gently=gently)
        calibrate(trainer)
        trainer.evaluate("dev")
        return self._keep_if_it_fits(trainer)

    def _bounds(self, trainer: MultiHeadTrainer) -> dict[str, float]:
        scored = trainer.scored["dev"]
        return {head: one.most_drop(scored[head]) for head, one in self._judged.items()}

    def _keep_if_it_fits(self, trainer: MultiHeadTrainer) -> bool:
        """Once it has been evaluated on dev."""
        weights = Weights.of(trainer.model)
        tried = self._measure(trainer, weights)
        if tried.fits:
            self._save(trainer, tried)
            self._weights = weights
            for head, reference in self._judged.items():
                margin = reference.margin(trainer.scored["dev"][head]) / reference.point
                self._margins[head] = margin
        return tried.fits

    def _measure(self, trainer: MultiHeadTrainer, weights: Weights) -> Tried:
        dev = {head: scored.metrics() for head, scored in trainer.scored["dev"].items()}
        scores = {head: dev[head][reference.metric] for head, reference in self._references.items()}
        drops = {head: one.drop(scores[head]) for head, one in self._judged.items()}
        first = self.tried[0] if self.tried else weights
        # Dropping words changes no answer in the scripts that stay, so there is no noise in that.
        is_cut = (weights.layers, weights.units) != (first.layers, first.units)
        bounds = self._bounds(trainer) if is_cut else drops
        fits = max(bounds.values()) <= self.request.max_drop
        shape = weights.layers, weights.units, weights.words, weights.size
        self.tried.append(Tried(*shape, _rows_a_second(trainer), scores, drops, bounds, fits))
        said = ", ".join(f"{h} {self._references[h].metric} {s:.4f}" for h, s in scores.items())
        verdict = "The original" if len(self.tried) == 1 else "Fits" if fits else "Does not fit"
        log.info(f"{verdict}, on dev: {said}.")
        return self.tried[-1]

    def _save(self, trainer: MultiHeadTrainer, tried: Tried) -> None:
        manifest, first = self.request.manifest, self.tried[0]
        before = manifest.provenance.shrunk
        sizes: dict[str, Any] = {
            key: (getattr(before, key)[0] if before else getattr(first, key), getattr(tried, key))
            for key in ("layers", "units", "words")
        }
        scripts = before.scripts if before and self._scripts is None else self._scripts
        dev = {head: scored.metrics() for head, scored in trainer.scored["dev"].items()}
        test = self._tests["shrunk"] = trainer.evaluate("test")
        provenance = record(manifest.provenance, trainer.tasks, {"dev": dev, "test": test})
        for task, rows in manifest.provenance.rows.items():
            provenance.rows[task] |= {split: rows[split] for split in rows.keys() & {"train"}}
        provenance = provenance.model_copy(update={"shrunk": Shrunk(**sizes, scripts=scripts)})
        codecs = {name: task.codec for name, task in trainer.tasks.items()}
        notes = {"step": manifest.step, "provenance": provenance.model_dump()}
        # A search that is stopped says by `chosen` what the folder holds.
        with postponing_signals():
            save_model(self.request.out, trainer.model, codecs, **notes)
            self.chosen = tried


def _rows_a_second(trainer: MultiHeadTrainer) -> float:
    """Of dev rows, each answered by its own task, in the quickest of a few rounds."""
    tasks = [task for task in trainer.tasks.values() if not task.options.auxiliary]
    codecs = {task.name: task.codec for task in tasks}
    work = [
        [(codecs[task.name], example)]
        for task in tasks
        for example in task.corpus.held_out["dev"].examples[:_TIMED_ROWS]
    ]
    predictor, quickest = Predictor(codecs, trainer.model.predict), math.inf
    for _ in range(_TIMED_ROUNDS):
        started = time.perf_counter()
        predictor.answer(work)
        quickest = min(quickest, time.perf_counter() - started)
    return len(work) / quickest
