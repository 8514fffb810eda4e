"""What a user asks for, and the recipe that `resolve` makes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from palm.backbones.backbone import Backbone
from palm.config.schema import TaskOptions
from palm.config.settings import Settings
from palm.datasets.mixing import Plan
from palm.heads.head import Start
from palm.migrations.runs import Identity
from palm.supervision.feed import Feed
from palm.supervision.sources import Material, Teacher
from palm.training.inheriting import Earlier
from palm.training.task import Task


@dataclass(frozen=True)
class Request:
    """A job and a Python program both come to this.

    Args:
        settings: Only those that the user has set.
        teachers: By task and head, besides any `Distillation` among the callbacks.
        began: The identity of the run that is resumed, whose choices then hold.
    """

    backbone: Backbone
    tasks: Sequence[Task]
    settings: Mapping[str, Any]
    earlier: Earlier | None = None
    teachers: Mapping[str, Mapping[str, Teacher]] = field(default_factory=dict)
    began: Identity | None = None


@dataclass(frozen=True, eq=False)
class Stage:
    """A stretch of a run with its own rows and its own rise and fall of the learning rate."""

    name: str
    feeds: Mapping[str, Feed]
    """By task. A task that sits the stage out has none."""
    plan: Plan
    rate_scales: Mapping[str, float] = field(default_factory=dict)
    """By task, where its rates here are only a share of its usual ones."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that is decided before the first update.

    Args:
        options: By task, with every default filled in.
        starts: How each head gets its first weights.
        main: The stage that trains on the labelled rows, whose length the settings give.
        unjudged: Kept heads whose rows, dev included, show too few of their old labels.
    """

    settings: Settings
    tasks: Mapping[str, Task]
    options: Mapping[str, TaskOptions]
    starts: Mapping[str, Start]
    stages: Sequence[Stage]
    main: Stage
    earlier: Earlier | None
    teacher_identities: Mapping[str, Mapping[str, Any]]
    """By head, what identifies the teacher that the user has named, or the earlier model."""
    materials: Mapping[str, Material]
    unjudged: frozenset[str]
    warnings: Sequence[str]
    notes: Sequence[str] = ()
    """What the run will do that the user has not asked for in so many words."""

    @cached_property
    def steps(self) -> int:
        return sum(stage.plan.steps for stage in self.stages)

    @cached_property
    def quotas(self) -> dict[str, int]:
        """Each task's updates in all."""
        return self.updates_until(self.steps)

    @cached_property
    def cosine_heads(self) -> list[str]:
        """Those of bi-encoders, which are as good as the encoder's cosine before any update."""
        tasks = [
            t for t in map(self.tasks.__getitem__, self.main.feeds) if t.corpus.reader.bi_encoder
        ]
        return [head for task in tasks for head in task.heads if self.starts[head] is Start.COSINE]

    def to_initialize(self, task: str) -> dict[str, Start]:
        """A task's heads with their starts, but for those that are frozen or have no rows."""
        return {
            name: self.starts[name]
            for name, head in self.tasks[task].heads.items()
            if (
                self.main.plan.quotas[task]
                or self.starts[name] is Start.SEMI_SUPERVISED_PROBE
                or name in self.cosine_heads
            )
            and self.starts[name] is not Start.GIVEN
            and not any(parameter.stop_gradient for parameter in head.parameters())
        }

    @property
    def scores_start(self) -> bool:
        """Whether dev is scored before the first update, which training must then improve on.

        Fine-tuning can lose a class of a few rows, which a weighted probe has found.
        """
        heads = (item for task in self.tasks.values() for item in task.heads.items())
        weighted = (name for name, head in heads if getattr(head.target, "class_weights", None))
        probes = (Start.PROBE, Start.SEMI_SUPERVISED_PROBE, Start.WINDOW_PROBE)
        is_probed = any(self.starts[name] in probes for name in weighted)
        return is_probed or bool(self.cosine_heads) or not self.stages[0].plan.steps

    def first_step(self, stage: Stage) -> int:
        """The number of updates that come before a stage."""
        return sum(one.plan.steps for one in self.stages[: self.stages.index(stage)])

    def stage_at(self, step: int) -> Stage:
        """The stage of the update that follows `step` finished ones, or the last one."""
        running = (one for one in self.stages if step < self.first_step(one) + one.plan.steps)
        return next(running, self.stages[-1])

    def updates_until(self, step: int) -> dict[str, int]:
        done = [one.plan.updates_until(max(step - self.first_step(one), 0)) for one in self.stages]
        return {task: sum(of[task] for of in done) for task in self.tasks}

    @property
    def private_layers(self) -> dict[str, int]:
        """By task, as the run means to end."""
        counts = {name: options.private_layers or 0 for name, options in self.options.items()}
        # If all have private layers, the encoder's own would lie idle, so one task takes those.
        return counts | {min(counts, key=counts.__getitem__): 0}

    @property
    def merged(self) -> Stage | None:
        """The last stage, if until then each task trains a whole encoder of its own."""
        return self.stages[-1] if self.settings.merge_encoders else None

    @cached_property
    def merge_step(self) -> int | None:
        """The number of updates after which the tasks' encoders are merged."""
        return self.first_step(self.merged) if self.merged else None

    def batch_size(self, task: str) -> int:
        return self.settings.batch_size_of(self.options[task].batch_size)
