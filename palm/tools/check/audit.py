"""What a job's data holds and what training would do with it, before any compute is spent."""

import logging
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from palm.config.schema import Job
from palm.datasets.corpus import Corpus
from palm.datasets.dataset import Dataset
from palm.datasets.scoring import chunks
from palm.errors import filtered
from palm.job.running import prepare
from palm.targets import Target
from palm.targets.extractions.findings import as_relation
from palm.targets.spelling import loosely, shown
from palm.tools.check.repeats import Repeats

if TYPE_CHECKING:
    from palm.training.task import Task
    from palm.training.trainer import MultiHeadTrainer

_FITTED = ("PROBE", "SEMI_SUPERVISED_PROBE", "WINDOW_PROBE", "COSINE")
_MOST_UNKNOWN = 0.05
_MOST_FOR_ONE_LABEL = 0.9
_FULL_STOP = re.compile(r"[.。](?!\d)")


def audit(job: Job, *, suspects: bool = False) -> dict[str, Any]:
    """The JSON of `palm check`."""
    # Its warnings are given at the end, with the others.
    with filtered("palm.training.trainer", lambda record: record.levelno < logging.WARNING):
        fit = prepare(job)
    trainer = fit.trainer
    trainer.dry_run()
    plan, tasks = trainer.recipe.main.plan, {}
    warnings = list(trainer.warnings)
    for name, task in trainer.tasks.items():
        corpus = task.corpus
        rows = {split: len(annotated.examples) for split, annotated in corpus.held_out.items()}
        taught = {"train": corpus.train, "weak": corpus.weak, "unlabelled": corpus.unlabelled}
        tasks[name] = facts = {
            "rows": {split: len(own) for split, own in taught.items() if own} | rows,
            "updates": plan.quotas[name],
            "passes": plan.quotas[name] / (plan.epoch_updates[name] or 1),
            "training": _training(trainer, task),
            "heads": {
                head: {"labelled": 0, "labels": _all_labels(target, {})}
                for head, target in corpus.targets.items()
            },
        }
        if corpus.train is not None and "train" in corpus.files:
            repeats = Repeats(corpus)
            facts |= {
                "lengths": _lengths(corpus, corpus.train),
                "unknown_token_rate": _unknown_rate(corpus, corpus.train),
                "heads": {
                    head: _head(corpus, corpus.train, head, repeats) for head in corpus.targets
                },
                "overlap": {split: len(leaks) for split, leaks in repeats.leaks.items()},
                "leaks": repeats.leaks,
            }
            warnings += [*_warnings(name, facts), *repeats.warnings()]
    stages = [
        {"name": stage.name, "rows": sum(stage.plan.rows.values()), "updates": stage.plan.steps}
        for stage in trainer.recipe.stages
    ]
    found: dict[str, Any] = {
        "tasks": tasks,
        "stages": stages,
        "warnings": list(dict.fromkeys(warnings)),
    }
    if teachers := job.teachers():
        found["teachers"] = {head: spec.model or spec.backbone for head, spec in teachers.items()}
    if suspects:
        # Only now, as it loads Paddle, which a mistake in the data must not wait for.
        from palm.tools.check.label_issues import find_label_issues

        return found | {"suspects": find_label_issues(trainer)}
    return found


def _training(trainer: "MultiHeadTrainer", task: "Task") -> dict[str, Any]:
    """What the job has set or palm has chosen."""
    settings, options = trainer.settings, trainer.recipe.options[task.name]
    rates = (settings.learning_rate, settings.head_learning_rate)
    encoder, heads = ((rate or 0) * (options.rate_scale or 1) for rate in rates)
    # A tagger's probe under `auto` is not listed, as the encoder's weights decide it.
    starts = trainer.recipe.to_initialize(task.name)
    fitted = [head for head, start in starts.items() if start.name in _FITTED]
    return {
        "batch_size": trainer.recipe.batch_size(task.name),
        "learning_rate": encoder,
        "head_learning_rate": heads,
        "private_layers": options.private_layers,
        "fitted_heads": fitted,
    }


def _lengths(corpus: Corpus, train: Dataset) -> dict[str, int]:
    """Of the rows as they are uncut. Only those that fill a window need tokenising again."""
    limit, counts = corpus.reader.max_length, train.window_counts
    lengths = np.maximum.reduceat(train.window_lengths, np.cumsum(counts) - counts).astype(np.int64)
    full = np.flatnonzero((lengths >= limit) | (counts > 1))
    at_line = dict(zip(train.lines(full), full.tolist(), strict=True))
    if len(set(train.lines(range(len(train))))) == len(train):
        long = ((at_line[row.line], row) for row in corpus.rows("train") if row.line in at_line)
    else:
        # Lines tell rows apart in most formats, but a JSON file may have them all on one.
        wanted = set(full.tolist())
        long = ((index, row) for index, row in enumerate(corpus.rows("train")) if index in wanted)
    for chunk in chunks(long if len(full) else ()):
        examples = corpus.reader.encode([row for _, row in chunk])
        lengths[[index for index, _ in chunk]] = [example.length for example in examples]
    return {
        "median": int(np.median(lengths)),
        "p95": int(np.percentile(lengths, 95, method="higher")),
        "longest": int(lengths.max()),
        "max_length": limit,
        "over_max_length": int((lengths > limit).sum()),
    }


def _unknown_rate(corpus: Corpus, train: Dataset) -> float:
    tokenizer, lengths = corpus.reader.tokenizer, train.window_lengths
    prefixed = corpus.reader.encoder.tokenizer
    is_joined = corpus.reader.joined_pair and not corpus.reader.bi_encoder
    template = prefixed.pair if is_joined else prefixed.single
    text_tokens = int(lengths.sum()) - template.size * len(lengths)
    return train.count_token(tokenizer.unk_id) / max(text_tokens, 1)


def _head(corpus: Corpus, train: Dataset, head: str, repeats: Repeats) -> dict[str, Any]:
    counts = train.label_counts(head)
    return {
        "labelled": train.labelled[head],
        "labels": _all_labels(corpus.targets[head], counts),
        "conflicting_duplicates": len(repeats.conflicts[head]),
        "conflicts": repeats.conflicts[head],
    }


def _all_labels(target: Target, counts: Mapping[str, int]) -> dict[str, int]:
    """Those that the model will have, with or without rows, the commonest first."""
    relations = map(as_relation, getattr(target, "relation_labels", ()))
    labels = dict.fromkeys([*getattr(target, "labels", ()), *relations], 0) | dict(counts)
    return dict(sorted(labels.items(), key=lambda item: -item[1]))


def _warnings(task: str, facts: dict[str, Any]) -> Iterator[str]:
    if (rate := facts["unknown_token_rate"]) > _MOST_UNKNOWN:
        yield (
            f"Task {task!r}: {rate:.0%} of its tokens are unknown to the tokenizer. "
            "Choose a backbone for its language, or check `backbone.lowercase`."
        )
    if 0 < facts["passes"] < 1:
        yield f"Task {task!r} gets updates for only {facts['passes']:.0%} of its rows."
    for head, of_head in facts["heads"].items():
        label, count = next(iter(of_head["labels"].items()), ("", 0))
        one_each = sum(of_head["labels"].values()) == of_head["labelled"]
        if one_each and count > _MOST_FOR_ONE_LABEL * of_head["labelled"]:
            share = count / of_head["labelled"]
            yield f"Head {head!r}: {share:.0%} of its rows are {label!r}, so accuracy says little."
        yield from _lookalikes(head, of_head["labels"])


def _lookalikes(head: str, counts: dict[str, int]) -> Iterator[str]:
    """Labels apart by case or spacing alone are not named here, as reading the rows did that."""
    commonest: dict[str, str] = {}
    for label, count in counts.items():
        bare = _FULL_STOP.sub("", loosely(label))
        other = commonest.setdefault(bare, label)
        if bare and loosely(other) != loosely(label):
            yield (
                f"Head {head!r}: the labels {shown(label)} ({count:,}) and {shown(other)} "
                f"({counts[other]:,}) differ only by a full stop. If they are one, join them."
            )
