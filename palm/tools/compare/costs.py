"""What one model costs beside several, and how long a comparison will take."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from palm.data.row import Row, Source
from palm.datasets.corpus import Corpus
from palm.datasets.mixing import Plan
from palm.files.checksums import DamagedError, read_versioned
from palm.files.folders import write_json
from palm.migrations.experiments import COMPARED_VERSION
from palm.model.opening import open_predictor
from palm.tools.compare.trials import Trial
from palm.training.trainer import MultiHeadTrainer

_SAMPLE_ROWS = 32
_TIMED_UPDATES = 2
_SECONDS_AROUND_A_RUN = 2.0
_PREDICTION_SHARE = 0.3
"""The cost of predicting a token, beside that of training on it."""


def measure_costs(
    joint: Sequence[Trial],
    alone: Sequence[Sequence[Trial]],
    corpora: Mapping[str, Corpus],
    cache: Path,
) -> dict[str, dict[str, Any]]:
    """The joint model against all the baselines together. Each is given as its seeds' trials."""
    sides = {"joint": [joint], "alone": alone}
    timed = [trials[0].record.train_seconds for trials in (joint, *alone)]
    saved: dict[str, Any] = {}
    with suppress(DamagedError):
        saved = read_versioned(cache, version=COMPARED_VERSION)
    rows = _sample(corpora, joint[0].splits)
    if saved.get("runs") != timed:
        saved = {side: sum(_predicting(t[0], rows) for t in sides[side]) for side in sides}
        write_json(cache, {"format_version": COMPARED_VERSION, "runs": timed, **saved})
    return {
        side: {
            "parameters": sum(trials[0].record.parameters for trials in models),
            "train_seconds": sum(fmean(t.record.train_seconds for t in ts) for ts in models),
            "predict_seconds": saved[side],
            "predict_rows": len(rows),
        }
        for side, models in sides.items()
    }


def time_answers(trial: Trial, corpora: Mapping[str, Corpus]) -> float:
    return _predicting(trial, _sample(corpora, trial.splits))


def estimate_seconds(trainer: MultiHeadTrainer, trials: Sequence[Trial]) -> float:
    """From a few updates of each task of the joint model's `trainer`, which is spent afterwards."""
    corpora = {name: task.corpus for name, task in trainer.tasks.items()}
    # Some tasks may sit out the first stage.
    timed = {name: _update_seconds(trainer, name) for name in trainer.stage.feeds}
    pace = dict.fromkeys(trainer.tasks, fmean(timed.values())) | timed
    recipe, total = trainer.recipe, 0.0
    for trial in trials:
        settings, tasks = trial.job.trainer, trial.job.tasks
        plan = Plan({name: recipe.main.plan.rows[name] for name in tasks}, tasks, settings)
        evaluations = -(-plan.steps // settings.eval_every) if settings.eval_every else None
        passes = {"dev": evaluations or len(plan.round_ends), "test": 1}
        for name, quota in plan.quotas.items():
            heads = len(tasks[name].heads)
            rows = sum(passes[s] * len(held.examples) for s, held in corpora[name].held_out.items())
            # Other stages, such as self-training, grow with the main one.
            updates = quota * recipe.quotas[name] / recipe.main.plan.quotas[name]
            updates *= heads + 1 if settings.pcgrad and heads > 1 else 1
            per_update = plan.rows[name] / plan.epoch_updates[name]
            total += pace[name] * (updates + _PREDICTION_SHARE * rows / per_update)
    return total + _SECONDS_AROUND_A_RUN * len(trials)


def _update_seconds(trainer: MultiHeadTrainer, name: str) -> float:
    """The quickest of a few, as the first also warms up."""
    task, times = trainer.tasks[name], []
    rows, epoch = trainer.stage.plan.rows_at(name, 0)
    for _ in range(_TIMED_UPDATES):
        started = time.perf_counter()
        trainer.learner.update(task, trainer.batches(task, rows, epoch), 1, 1.0)
        times.append(time.perf_counter() - started)
    return min(times)


def _sample(corpora: Mapping[str, Corpus], splits: Mapping[str, str]) -> list[Row]:
    """Some rows of each task, also under the column names that every task's reader takes."""
    rows: list[Row] = []
    source = Source("sample", unit="row")
    for corpus in corpora.values():
        for split in [splits[head] for head in corpus.targets if head in splits][:1]:
            for example in corpus.held_out[split].examples[:_SAMPLE_ROWS]:
                columns = {"text": corpus.reader.text, "text_pair": corpus.reader.text_pair}
                texts = {key: example.row.value(name) for key, name in columns.items() if name}
                texts = {key: text for key, text in texts.items() if text is not None}
                labels = {example.row.column(t.label) for t in corpus.targets.values() if t.label}
                own = {key: value for key, value in example.row.items() if key not in labels}
                rows.append(Row(own | texts, source, len(rows) + 1))
    return rows


def _predicting(trial: Trial, rows: Sequence[Row]) -> float:
    """The seconds in which a model answers each of the rows that it can read."""
    predictor = open_predictor(trial.run.path, allow_plugins=True)
    readers = [codec.reader for codec in predictor.codecs.values() if not codec.auxiliary]
    readable = [row for row in rows if any(reader.accepts(row) for reader in readers)]
    predictor.answer(predictor.encode(readable[-1:]))
    started = time.perf_counter()
    predictor.answer(predictor.encode(readable))
    return time.perf_counter() - started
