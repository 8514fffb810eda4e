"""The settings that follow from the data and the encoder, where the user has not set them.

The numbers come from `benchmarks.little_data` and `benchmarks.study`; the manual has the reasons.
"""

import math
from collections.abc import Mapping
from typing import Any

from palm.config.machine import worker_count
from palm.config.schema import TaskOptions
from palm.config.section import validate
from palm.config.settings import Settings
from palm.datasets.mixing import Plan, counts_epochs
from palm.errors import PalmError
from palm.heads import Classify, Head, MultiLabel, Tag
from palm.heads.cosine import CosineHead
from palm.heads.head import Start
from palm.heads.shared import Shared
from palm.migrations.runs import Identity
from palm.supervision.probe import says_nothing
from palm.supervision.sources import Snapshot
from palm.training import small_jobs
from palm.training.facts import Facts
from palm.training.sharing import check_merging, choose_sharing
from palm.training.small_jobs import LITTLE_DATA
from palm.training.task import Task

CHOSEN = (
    *("epochs", "batch_size", "learning_rate", "head_learning_rate", "head_start", "eval_every"),
    *("calibrate", "watch_heads", "decay_words", "precision", "self_training", "steps"),
    *("merge_encoders", "optimizer", "layer_decay", "patience"),
)
"""The settings that a run keeps as it began with them, whatever a later palm would choose."""
_OPEN_IF_NULL = set(CHOSEN) - {"patience"}
CHOSEN_BY_TASK = ("epochs", "batch_size", "rate_scale", "private_layers")

_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 40
_MOST_EVALUATIONS = 5
_FEW_ROWS_A_LABEL = 150
_ROWS_A_LABEL_TO_FINE_TUNE = 5
_MOST_TOKENS_FOR_32 = 256
_NOT_OF_UPDATES = {"seed", "precision", "calibrate", "self_training", "head_start", "watch_heads"}
"""Of the settings that decide a run, those that still count when it makes no update."""


def choose(
    given: Settings, facts: Facts, began: Identity | None
) -> tuple[Settings, dict[str, TaskOptions], dict[str, Start], list[str]]:
    """The trainer's settings, each task's, how each head starts, and notes for the user."""
    written = {k: v for k, v in given if k in given.model_fields_set}
    written = {k: v for k, v in written.items() if v is not None or k not in _OPEN_IF_NULL}
    earlier = {k: v for k, v in began["trainer"].items() if k in CHOSEN} if began else {}
    settings = validate(Settings, earlier | written)
    _choose_settings(settings, written, facts)
    starts = {
        name: _start(task, name, settings, written, facts, began)
        for task in facts.tasks.values()
        for name in task.heads
    }
    options = {name: task.options.model_copy() for name, task in facts.tasks.items()}
    notes = []
    if began:
        for name, own in options.items():
            saved = {key: began["tasks"].get(name, {}).get(key) for key in CHOSEN_BY_TASK}
            options[name] = TaskOptions(**saved | own.given())
            options[name].private_layers = options[name].private_layers or 0
    else:
        if _starts_suffice(settings, written, starts, facts):
            settings.steps, settings.epochs = 0, None
        small = settings.steps != 0 and small_jobs.is_small(starts, facts, _usual_rate(facts))
        if facts.trained and settings.steps is None:
            _choose_length(settings, options, written, small, facts)
        _choose_rate_scales(settings, options, written, starts, facts)
        choose_sharing(settings, options, facts)
        if small and (chosen := _choose_for_small_job(settings, written, facts)):
            notes.append(f"This is a small job, so its defaults include {', '.join(chosen)}.")
    check_merging(settings, facts)
    if settings.batch_size is None:
        rows = min((facts.rows[name] for name in facts.trained), default=0)
        settings.batch_size = settings.batch_size_of(None) * _workers_to_fill(rows)
    return settings, options, starts, notes


def default_rate(width: int, layers: int, scale: float = 1.0) -> float:
    """Wider and deeper encoders want lower rates: 2e-4 for MiniLM-L6 and 5e-5 for BERT-base."""
    return float(f"{min(2e-4 * scale * (384 / width) * (6 / max(layers, 1)), 5e-4):.1e}")


def _usual_rate(facts: Facts) -> float:
    return default_rate(facts.backbone.hidden_size, facts.depth, facts.backbone.usual_rate)


def default_head_rate(rate: float) -> float:
    """Heads start from random weights, so they go faster: ten times, but not past 2e-3."""
    return max(rate, min(float(f"{10 * rate:.6e}"), 2e-3))


def _choose_settings(settings: Settings, written: Mapping[str, Any], facts: Facts) -> None:
    trained = facts.trained
    rate, is_chosen = settings.learning_rate, settings.learning_rate is None
    if rate is None:
        rate = _usual_rate(facts)
    if settings.head_learning_rate is None:
        settings.head_learning_rate = default_head_rate(rate)
    only_gains = (name in facts.gaining and _only_classifies(t) for name, t in trained.items())
    if is_chosen and trained and all(only_gains):
        # At the full rate, the encoder draws every like text towards a class that is added.
        rate = float(f"{rate / 10:.1e}")
    settings.learning_rate = rate
    if settings.decay_words is None:
        settings.decay_words = "weight_decay" in written
    learns = facts.pretrained and bool(trained) and settings.steps != 0
    if settings.head_start is None:
        settings.head_start = "auto" if facts.pretrained else "random"
    if settings.watch_heads is None:
        # Tasks added by `extend` train nothing together.
        settings.watch_heads = learns and len(trained) == len(facts.tasks) > 1


def _choose_for_small_job(
    settings: Settings, written: Mapping[str, Any], facts: Facts
) -> list[str]:
    """Gives, in words, what it has set."""
    chosen = []
    has_rates = any(group.learning_rate is not None for group in settings.groups)
    if not (has_rates or {"learning_rate", "layer_decay"} & written.keys()):
        settings.learning_rate = small_jobs.top_rate(_usual_rate(facts))
        settings.layer_decay = round(small_jobs.EMBEDDINGS_RATE ** (1 / facts.depth), 2)
        chosen.append(f"a higher rate with layer_decay {settings.layer_decay}")
    if "optimizer" not in written:
        settings.optimizer = small_jobs.OPTIMIZER
        chosen.append("less momentum")
    if small_jobs.may_stop_early(written, facts):
        settings.patience = small_jobs.PATIENCE
        chosen.append(f"patience {settings.patience}")
    return chosen


def _start(
    task: Task,
    name: str,
    settings: Settings,
    written: Mapping[str, Any],
    facts: Facts,
    began: Identity | None,
) -> Start:
    head, rows, method = task.heads[name], facts.rows[task.name], settings.head_start
    if name in facts.kept:
        return Start.KEPT
    if head.built_on:
        return Start.GIVEN
    if head.target.bi_encoder:
        is_fitted = isinstance(head, CosineHead) and written.get("head_start") != "random"
        return Start.COSINE if is_fitted else Start.RANDOM
    if isinstance(head, CosineHead) and _has_cosine(task, name, head, written, facts, began):
        return Start.COSINE
    if method == "random":
        return Start.RANDOM
    if name in task.corpus.told_by_one_window and head.is_linear:
        return Start.WINDOW_PROBE
    if isinstance(head, Classify) and _classifies_a_text(task, head):
        if method == "fitted" or _has_few_rows(task, name):
            return _probe(task, name, head, settings, facts)
        return Start.RANDOM
    if rows and isinstance(head, Tag) and head.is_linear:
        return Start.PROBE if method == "fitted" else Start.PROBE_IF_LOW_VARIANCE
    reads_one_text = not task.corpus.reader.text_pair
    if rows and isinstance(head, MultiLabel) and head.is_linear and reads_one_text:
        return Start.NAMES
    return Start.RANDOM


def _probe(task: Task, name: str, head: Classify, settings: Settings, facts: Facts) -> Start:
    """A classifier with anything beyond labelled rows for every class gets the larger probe."""
    material, counts = facts.materials[task.name], head.target.counts
    if not counts and name not in facts.taught:
        # One name such as `w2` may be a word, but most of them are not.
        codes = [
            label
            for label, words in zip(head.target.labels, head.names, strict=True)
            if says_nothing(words)
        ]
        if 2 * len(codes) < len(head.target.labels):
            return Start.SEMI_SUPERVISED_PROBE
        if settings.steps != 0:
            raise PalmError(
                f"Head {name!r} has no labelled rows, so it learns from its labels' names, and "
                f"{codes[0]!r} says nothing. Describe each, as in `labels: {{{codes[0]}: a "
                "question about a bill}`, or give the task a `train` file."
            )
    lacks_rows = settings.self_training and len(counts) < len(head.target.labels)
    if counts and (material.weak or name in material.teachers or lacks_rows):
        return Start.SEMI_SUPERVISED_PROBE
    return Start.PROBE if counts else Start.RANDOM


def _starts_suffice(
    settings: Settings, written: Mapping[str, Any], starts: Mapping[str, Start], facts: Facts
) -> bool:
    """With a few rows a class, fine-tuning only loses what a probe has learned from the text.

    So it does what a weak cosine has found, as the pairs are then learned by heart.
    Any key about updates shows that the user wants some.
    """
    if written.keys() & settings.deciding().keys() - _NOT_OF_UPDATES:
        return False
    for name, material in facts.materials.items():
        task = facts.tasks[name]
        if task.options.given().keys() & {*CHOSEN_BY_TASK, "mix_ratio"} - {"private_layers"}:
            return False
        keeps_cosine = name in facts.unchecked and not (material.weak or material.teachers)
        for head, layer in () if keeps_cosine else task.heads.items():
            teacher, gold = material.teachers.get(head), len(material.gold or material.weak or ())
            has_text = teacher is not None and isinstance(teacher.model, Snapshot)
            few = gold < _ROWS_A_LABEL_TO_FINE_TUNE * len(getattr(layer.target, "labels", ()))
            if starts[head] is not Start.SEMI_SUPERVISED_PROBE or not few:
                return False
            if not (has_text or (teacher is None and (material.weak or not material.gold))):
                return False
    return True


def _has_cosine(
    task: Task,
    name: str,
    head: CosineHead,
    written: Mapping[str, Any],
    facts: Facts,
    began: Identity | None,
) -> bool:
    """As asked, as its run began, or else if its pairs are few."""
    reader, rows = task.corpus.reader, facts.rows[task.name]
    asked = task.written[name].get("likeness")
    able = (
        rows
        and reader.joined_pair
        and reader.tokenizer.pair.separator is not None
        and "tokens" in facts.backbone.outputs
    )
    if asked and rows and not able:
        raise PalmError(f"Head {name!r}: `likeness` needs a `reader.text_pair`. Remove it.")
    if asked is not None:
        return asked
    if began:
        saved = began["tasks"].get(task.name, {}).get("heads", {}).get(name, {})
        return bool(saved.get("likeness"))
    others = (other for one in facts.tasks.values() for other in one.heads.values())
    shared = any(isinstance(other, Shared) and other.owner is head for other in others)
    fits = facts.pretrained and written.get("head_start") != "random"
    return bool(fits and able and rows < LITTLE_DATA and not shared and head.can_add_cosine)


def _classifies_a_text(task: Task, head: Head) -> bool:
    """Vectors of a pair or of single words say too little until the encoder has been trained."""
    return isinstance(head, Classify) and head.is_linear and not task.corpus.reader.text_pair


def _only_classifies(task: Task) -> bool:
    return all(_classifies_a_text(task, head) for head in task.heads.values())


def _has_few_rows(task: Task, head: str) -> bool:
    """So few that a head at random would scramble what the encoder knew."""
    train, counts = task.corpus.train, getattr(task.heads[head].target, "counts", {})
    rows = train.labelled[head] if train else 0
    return rows < max(LITTLE_DATA, _FEW_ROWS_A_LABEL * len(counts))


def _choose_length(
    settings: Settings,
    options: Mapping[str, TaskOptions],
    written: Mapping[str, Any],
    small: bool,
    facts: Facts,
) -> None:
    """Each task gets what it would get alone. The trainer has the first one's."""
    tasks = facts.trained
    rows = {name: facts.rows[name] for name in tasks}
    first = next((name for name in tasks if not options[name].auxiliary), next(iter(tasks)))
    by_task = counts_epochs(options, settings)
    wanted: dict[str, dict[str, Any]] = {
        "batch_size": {n: _rows_in_batch(task, rows[n], small) for n, task in tasks.items()},
        "epochs": {n: _epochs(task, rows[n], small) for n, task in tasks.items()},
    }
    for key in [key for key in wanted if key not in written]:
        setattr(settings, key, wanted[key][first])
        for name, value in wanted[key].items() if by_task else ():
            if getattr(options[name], key) is None and value != wanted[key][first]:
                setattr(options[name], key, value)
    # Scoring dev after each of many short epochs would take longer than training.
    is_open = not (settings.patience or {"epochs", "eval_every"} & written.keys())
    if is_open and (settings.epochs or 0) > _MOST_EVALUATIONS:
        settings.eval_every = math.ceil(Plan(rows, options, settings).steps / _MOST_EVALUATIONS)


def _rows_in_batch(task: Task, rows: int, is_small: bool) -> int:
    """Where each window has labels of its own, an update has about a batch of windows."""
    windows, longest = task.windows_a_row, task.window_lengths.max()
    pools = task.corpus.reader.encoder.pools and all(
        head.target.window_pooling for head in task.heads.values()
    )
    size = _batch_size(rows if pools else round(rows * windows))
    if is_small:
        size = max(size, small_jobs.least_batch(task))
    if pools:
        return size // 2 if size > 16 and longest > _MOST_TOKENS_FOR_32 else size
    return max(size >> round(math.log2(windows)), 1)


def _batch_size(rows: int) -> int:
    return 8 if rows < 500 else 16 if rows < LITTLE_DATA else 32 * _workers_to_fill(rows)


def _workers_to_fill(rows: int) -> int:
    """Each worker gets a whole batch, as far as that leaves an epoch enough updates."""
    return min(max(rows // LITTLE_DATA, 1), worker_count())


def _epochs(task: Task, rows: int, is_small: bool) -> int:
    """More passes over fewer windows, and half as many for a text's one class or a bi-encoder."""
    heads = task.heads.values()
    is_quick = task.corpus.reader.bi_encoder
    usual = max(0.5 if is_quick or _classifies_a_text(task, h) else h.usual_passes for h in heads)
    passes = min(200 * usual / math.sqrt(rows * task.windows_a_row), _MOST_EPOCHS)
    if is_small:
        return max(round(passes * small_jobs.PASSES), small_jobs.FEWEST_EPOCHS)
    return max(round(passes), _FEWEST_EPOCHS)


def _choose_rate_scales(
    settings: Settings,
    options: Mapping[str, TaskOptions],
    written: Mapping[str, Any],
    starts: Mapping[str, Start],
    facts: Facts,
) -> None:
    rates_set = bool({"learning_rate", "head_learning_rate"} & written.keys()) or any(
        group.learning_rate is not None for group in settings.groups
    )
    for name, own in options.items():
        task = facts.tasks[name]
        scale = max(_rate_scale(head, starts[h], facts) for h, head in task.heads.items())
        if own.rate_scale is None and not rates_set and scale != 1:
            own.rate_scale = scale


def _rate_scale(head: Head, start: Start, facts: Facts) -> float:
    """A head that is fitted starts near its goal, and the full rate would only carry it away."""
    if start in (Start.PROBE, Start.SEMI_SUPERVISED_PROBE) and isinstance(head, Classify):
        return 0.5
    if start is Start.WINDOW_PROBE:
        return 0.5
    if not facts.pretrained:
        return 1
    return 0.5 if start is Start.COSINE or getattr(head, "likeness", False) else head.usual_rate
