"""What a model has failed to learn: a head at its baseline, or a label that it never gives."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from palm.data.example import Example
from palm.datasets.rows import sample
from palm.datasets.scoring import Annotated, Scored, Scores
from palm.heads.head import Start
from palm.hub import recommended
from palm.inference.differences import difference, jackknife
from palm.inference.provenance import Provenance
from palm.targets import Classes
from palm.targets.confidence import spread
from palm.targets.protocols import HasBaseline, PairsLabels, offers
from palm.targets.spelling import shown
from palm.training.callbacks.callback import Training
from palm.training.evaluation import score_rows
from palm.training.run.selection import selection_metric
from palm.training.task import Task

log = logging.getLogger(__name__)

_TRAINING_ROWS = 100
"""Those that judge a head with no dev or test rows."""
_ROWS_TRIED = (slice(1), slice(1, 4), slice(4, 20))
"""Of a label's training rows, in rounds, as the first one is nearly always enough."""
_MOST_NAMED = 10


def warn_of_failures(trainer: Training) -> dict[str, str]:
    """Once dev and test are scored. Gives the warning of each head that has learned nothing."""
    recipe, failed, said = trainer.recipe, {}, []
    for task in trainer.tasks.values():
        is_zero_shot = Start.SEMI_SUPERVISED_PROBE in map(recipe.starts.get, task.heads)
        if task.options.auxiliary or not (task.has_training_rows or is_zero_shot):
            continue
        for head, (rows, scored) in _judges(trainer, task).items():
            verdict = head not in recipe.unjudged and _at_baseline(task, head, scored)
            # A few dev rows may lack what the test rows show that it has learned.
            tested = trainer.scored.get("test", {}).get(head, scored)
            if verdict and (tested is scored or _at_baseline(task, head, tested)):
                advice = _advice(task, scored, trainer.provenance)
                failed[head] = (
                    f"Head {head!r} may have learned nothing: on {rows}, {verdict}. {advice}"
                )
            if labels := _never_given(trainer, task, head, scored):
                said.append(_lost_labels(task, head, labels))
    for warning in (*failed.values(), *said):
        log.warning(warning)
    return failed


def warn_of_lost_starts(trainer: Training, records: Sequence[Mapping[str, Any]]) -> None:
    """From the lines of `metrics.jsonl`. Other heads or the user's keys may keep such a model."""
    first: Scores = next(
        (line["dev"] for line in records if "dev" in line and not line["step"]), {}
    )
    for task in trainer.tasks.values():
        for head in task.heads.keys() & first.keys() & {*trainer.recipe.cosine_heads}:
            metric = selection_metric(task.corpus, head)
            was, now = first[head][metric], trainer.scored["dev"][head].metrics()[metric]
            if round(now, 3) < round(was, 3):
                log.warning(
                    f"Head {head!r} ends with {metric} {now:.3f} on dev, and the untrained cosine "
                    f"gave {was:.3f}. To keep the better, train it alone, with `keep_model: best`."
                )


def _judges(trainer: Training, task: Task) -> dict[str, tuple[str, Scored]]:
    """For each head its dev rows, or else its test rows, or else some that it was trained on."""
    judges: dict[str, tuple[str, Scored]] = {}
    for split in ("test", "dev"):
        scored = trainer.scored.get(split, {})
        for head in [head for head in task.heads if head in scored]:
            judges[head] = f"{len(scored[head].golds):,} {split} rows", scored[head]
    if len(judges) < len(task.heads) and (train := task.corpus.labelled):
        [some] = sample([train], _TRAINING_ROWS, seed=0)
        rows = Annotated.read((row.reread() for row in some.each()), task.codec)
        for head, own in score_rows(trainer.learner, trainer.recipe, task, rows).items():
            judges.setdefault(head, (f"{len(own.golds):,} of its own training rows", own))
    return judges


def _at_baseline(task: Task, head: str, scored: Scored) -> str | None:
    """Its score beside the baseline's, unless it is better beyond noise."""
    target, rows = scored.target, len(scored.golds)
    if not offers(target, HasBaseline) or not (baseline := scored.baseline()) or rows < 2:
        return None
    ours, theirs, main = scored.metrics(), baseline.metrics(), scored.target.metric
    if theirs[main] == 1 or scored.target.lower_is_better(main):
        # Rows that all have one label cannot tell.
        return None
    # Finding a rare class hardly moves the accuracy.
    metrics = {main, selection_metric(task.corpus, head)} if isinstance(target, Classes) else {main}
    # The standard error of a share or a correlation is under 1 / √rows, and resampling takes time.
    if any(ours[metric] - theirs[metric] > 3 / math.sqrt(rows) for metric in metrics):
        return None
    resampled = jackknife(scored), jackknife(baseline)
    if any(difference(*([side[metric]] for side in resampled)).low > 0 for metric in metrics):
        return None
    noise = ". So few rows cannot tell that gain from noise" if ours[main] > theirs[main] else ""
    rule = target.baseline_rule
    return f"its {main} is {ours[main]:.3f}, and {rule} gives {theirs[main]:.3f}{noise}"


def _advice(task: Task, scored: Scored, origin: Provenance) -> str:
    """Names the encoder that is likeliest to do better on such rows."""
    reader = task.corpus.reader
    if not recommended.looks_english(example.text for example in spread(scored.examples, 200)):
        of_words = any(example.words for example in scored.examples)
        better = [recommended.MULTILINGUAL] * (not of_words) + [recommended.MULTILINGUAL_WORDS]
        why = "reads other languages than English"
    elif reader.text_pair and not reader.bi_encoder and isinstance(scored.target, Classes):
        better, why = [recommended.ENGLISH_PAIRS], "was pretrained to compare two texts"
    else:
        better = [recommended.LARGER_ENGLISH if origin.pretrained else recommended.ENGLISH]
        why = "is a strong start for English"
    base = origin.base
    untried = better[better.index(base) + 1 :] if base in better else better
    more = "label more rows, or look for wrong labels with `palm check --suspects`"
    if not untried:
        return f"Train for longer, {more}."
    return f"Try `backbone: {untried[0]}`, which {why}; or {more}."


def _never_given(trainer: Training, task: Task, head: str, scored: Scored) -> list[str]:
    """The labels that the head gives neither on the scored rows nor on its own training rows."""
    try:
        found = {gold for gold, given in scored.label_pairs() if gold == given}
    except (LookupError, TypeError, ValueError):
        return []  # A plug-in may extend a built-in target and have other answers.
    missing = _training_rows(task, head, found)
    for part in _ROWS_TRIED:
        if examples := [example for own in missing.values() for example in own[part]]:
            target = task.corpus.targets[head]
            rows = Annotated(examples, {head: [target.gold(example) for example in examples]})
            answered = score_rows(trainer.learner, trainer.recipe, task, rows)[head]
            for _, given in answered.label_pairs():
                missing.pop(given or "", None)
    return sorted(missing)


def _training_rows(
    task: Task, head: str, found: Collection[str | None]
) -> dict[str, list[Example]]:
    """Some for each label but those `found`."""
    rows: dict[str, list[Example]] = defaultdict(list)
    for example, labels in _labelled(task, head, found):
        for label in labels:
            if len(rows[label]) < _ROWS_TRIED[-1].stop:
                rows[label].append(example)
    return dict(rows)


def _labelled(
    task: Task, head: str, found: Collection[str | None]
) -> Iterator[tuple[Example, set[str]]]:
    """Each training row with those of its labels that are not `found`."""
    target: Any = task.corpus.targets[head]
    train = task.corpus.labelled
    if not train or not all(offers(target, part) for part in (PairsLabels, HasBaseline)):
        return
    counts: Mapping[str, int] = getattr(target, "counts", {})
    if counts and all(label in found for label in counts):
        return
    # A plug-in may extend a built-in target and have other answers.
    with suppress(LookupError, TypeError, ValueError):
        for examples in train.examples():
            for example in examples:
                if (gold := target.gold(example)) is not None:
                    [answer] = target.baseline_answers([gold])
                    pairs = target.pair_labels(gold, answer)
                    yield example, {label for label, _ in pairs if label and label not in found}


def _lost_labels(task: Task, head: str, labels: Sequence[str]) -> str:
    named = ", ".join(map(shown, labels[:_MOST_NAMED]))
    named += f" and {len(labels) - _MOST_NAMED:,} more" if labels[_MOST_NAMED:] else ""
    can_weigh = getattr(task.heads[head], "class_weights", "") is None
    return (
        f"Head {head!r} never gives {named}, not even on the rows that it was trained on. Label "
        f"more such rows, {'set `class_weights: balanced`, ' * can_weigh}or raise `trainer.epochs`."
    )
