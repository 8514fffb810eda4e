"""The settings that follow from the data and the encoder, where the user has not set them.

The numbers come from `benchmarks.little_data` and `benchmarks.study`; docs/defaults.md has why.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

from palm.backbones.backbone import Backbone
from palm.config.schema import TaskOptions
from palm.config.section import validate
from palm.config.settings import Settings
from palm.datasets.mixing import Plan, counts_epochs
from palm.heads import Head
from palm.model.private import can_branch
from palm.training.optim.groups import is_frozen
from palm.training.task import Task

CHOSEN = (
    *("epochs", "batch_size", "learning_rate", "head_learning_rate", "head_start"),
    *("eval_every", "calibrate", "watch_heads", "decay_words", "precision"),
)
CHOSEN_BY_TASK = ("epochs", "batch_size", "rate_scale", "private_layers")

_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 40
_MOST_EVALUATIONS = 5
LITTLE_DATA, _FEW_ROWS_A_LABEL = 2500, 150

Choice = tuple[Settings, dict[str, TaskOptions]]


def choose(
    given: Mapping[str, Any],
    tasks: Mapping[str, Task],
    backbone: Backbone,
    *,
    pretrained: bool,
    kept: Mapping[str, int],
) -> Choice:
    """The trainer's settings and each task's. `kept` heads come with their private layers."""
    usual = {"calibrate": True, "decay_words": "weight_decay" in given}
    settings = validate(Settings, {**usual, **given})
    options = {name: task.given.model_copy() for name, task in tasks.items()}
    trained = {name: task for name, task in tasks.items() if task.corpus.train}
    trains = bool(trained) and settings.steps != 0
    _choose_rates(settings, backbone)
    gaining = [task.corpus.made_up and _only_classifies(task) for task in trained.values()]
    if gaining and all(gaining) and "learning_rate" not in given:
        # At the full rate, the encoder draws every like text towards a class that is added.
        settings.learning_rate = float(f"{(settings.learning_rate or 0) / 10:.1e}")
    if "head_start" not in given and pretrained and trains:
        new = [(t, h) for t in trained.values() for name, h in t.heads.items() if name not in kept]
        able = [head for task, head in new if starts_fitted(task, head, "fitted")]
        few = set(map(_has_few_rows, able))
        varies = len(few) == 2 or any(head.has_word_start for _, head in new)
        settings.head_start = "auto" if varies else "fitted" if True in few else "random"
    if "watch_heads" not in given:
        # Tasks added by `extend` train nothing together.
        settings.watch_heads = pretrained and trains and len(trained) == len(tasks) > 1
    if trains and settings.steps is None:
        _choose_length(settings, options, trained, given)
    rates_set = bool({"learning_rate", "head_learning_rate"} & given.keys()) or any(
        group.learning_rate is not None for group in settings.groups
    )
    branches = pretrained and trains and _can_train_copies(backbone, tasks.values(), settings)
    for name, own in options.items():
        heads = tasks[name].heads
        # A fitted head starts near its goal, and the full rate would only carry it away.
        scale = max(
            0.5
            if h not in kept and starts_fitted(tasks[name], head, settings.head_start)
            else (head.usual_rate if pretrained else 1)
            for h, head in heads.items()
        )
        if own.rate_scale is None and not rates_set and scale != 1:
            own.rate_scale = scale
        if own.private_layers is None:
            count = _private_layers(tasks[name], tasks.values(), backbone) if branches else 0
            own.private_layers = max(count, *(kept.get(head, 0) for head in heads))
    return settings, options


def as_begun(
    given: Mapping[str, Any],
    tasks: Mapping[str, Task],
    backbone: Backbone,
    began: Mapping[str, Any],
) -> Choice:
    """What was chosen for a run that has begun, whatever would be chosen today."""
    earlier = {key: began["trainer"][key] for key in CHOSEN if key in began["trainer"]}
    options = {}
    for name, task in tasks.items():
        saved = began["tasks"].get(name, {})
        chosen = {key: saved.get(key) for key in CHOSEN_BY_TASK}
        options[name] = TaskOptions(**chosen | task.given.given())
        options[name].private_layers = options[name].private_layers or 0
    settings = validate(Settings, {**earlier, **given})
    _choose_rates(settings, backbone)
    return settings, options


def starts_fitted(task: Task, head: Head, head_start: str) -> bool:
    """Vectors of a pair or of single words say too little until the encoder has been trained."""
    able = head.has_linear_start and task.corpus.train and not task.corpus.reader.text_pair
    return bool(able) and (head_start == "fitted" or (head_start == "auto" and _has_few_rows(head)))


def _has_few_rows(head: Head) -> bool:
    """So few that a head at random would scramble what the encoder knew."""
    counts = getattr(head.target, "counts", {})
    return 0 < sum(counts.values()) < max(LITTLE_DATA, _FEW_ROWS_A_LABEL * len(counts))


def default_rate(width: int, layers: int, scale: float = 1.0) -> float:
    """Wider and deeper encoders want lower rates: 2e-4 for MiniLM-L6 and 5e-5 for BERT-base."""
    return float(f"{min(2e-4 * scale * (384 / width) * (6 / max(layers, 1)), 5e-4):.1e}")


def default_head_rate(rate: float) -> float:
    """Heads start from random weights, so they go faster: ten times, but not past 2e-3."""
    return max(rate, min(float(f"{10 * rate:.6e}"), 2e-3))


def _choose_rates(settings: Settings, backbone: Backbone) -> None:
    if settings.learning_rate is None:
        width, scale = backbone.hidden_size, backbone.usual_rate
        settings.learning_rate = default_rate(width, _depth(backbone), scale)
    if settings.head_learning_rate is None:
        settings.head_learning_rate = default_head_rate(settings.learning_rate)


def _choose_length(
    settings: Settings,
    options: Mapping[str, TaskOptions],
    tasks: Mapping[str, Task],
    given: Mapping[str, Any],
) -> None:
    """Each task gets what it would get alone. The trainer has the first one's."""
    rows = {name: len(task.corpus.train or ()) for name, task in tasks.items()}
    first = next((name for name in tasks if not options[name].auxiliary), next(iter(tasks)))
    by_task = counts_epochs(options, settings)
    wanted: dict[str, dict[str, Any]] = {
        "batch_size": {name: _batch_size(count) for name, count in rows.items()},
        "epochs": {name: _epochs(task, rows[name]) for name, task in tasks.items()},
    }
    for key in [key for key in wanted if key not in given]:
        setattr(settings, key, wanted[key][first])
        for name, value in wanted[key].items() if by_task else ():
            if getattr(options[name], key) is None and value != wanted[key][first]:
                setattr(options[name], key, value)
    # Scoring dev after each of many short epochs would take longer than training.
    if (
        not {"epochs", "eval_every", "patience"} & given.keys()
        and (settings.epochs or 0) > _MOST_EVALUATIONS
    ):
        settings.eval_every = math.ceil(Plan(rows, options, settings).steps / _MOST_EVALUATIONS)


def _can_train_copies(backbone: Backbone, tasks: Collection[Task], settings: Settings) -> bool:
    """Copies of frozen layers would be frozen too, unless `extend` is what froze them."""
    if not can_branch(backbone):
        return False
    last = f"layers.{_depth(backbone) - 1}."
    top = [(name, p) for name, p in backbone.named_parameters() if name.startswith(last)]
    return any(task.is_carried for task in tasks) or not all(
        is_frozen(f"backbone.{name}", parameter, settings.groups) for name, parameter in top
    )


def _private_layers(task: Task, tasks: Collection[Task], backbone: Backbone) -> int:
    depth, others = _depth(backbone), [other for other in tasks if other is not task]
    extending = any(other.is_carried for other in others)
    # An auxiliary task is there to be shared with, so it alone is no reason for any.
    if not extending and sum(not one.given.auxiliary for one in tasks) < 2:
        return 0
    # A pair needs the lower layers changed too, and shares no pass with single texts anyway.
    if task.corpus.reader.joined_pair and not all(o.corpus.reader.joined_pair for o in others):
        return max(depth - 1, 0)
    return math.ceil(2 * depth / 3) if extending else depth // 3


def _batch_size(rows: int) -> int:
    return 8 if rows < 500 else 16 if rows < LITTLE_DATA else 32


def _epochs(task: Task, rows: int) -> int:
    """More passes over fewer rows, and half as many for a text's one class."""
    single, heads = not task.corpus.reader.text_pair, task.heads.values()
    usual = max(0.5 if single and head.has_linear_start else head.usual_passes for head in heads)
    passes = round(200 * usual / math.sqrt(rows))
    return min(max(passes, _FEWEST_EPOCHS), _MOST_EPOCHS)


def _only_classifies(task: Task) -> bool:
    return not task.corpus.reader.text_pair and all(h.has_linear_start for h in task.heads.values())


def _depth(backbone: Backbone) -> int:
    return max((backbone.depth_of(name) for name, _ in backbone.named_parameters()), default=0)
