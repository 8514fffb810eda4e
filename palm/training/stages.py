"""Which rows each task learns from, who labels them, and in what order.

A new source of labels is a `Teacher` or a stage here. The learner needs no change for it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from palm.config.schema import TaskOptions, TeacherSpec
from palm.config.settings import Settings
from palm.datasets.mixing import Plan
from palm.errors import PalmError, about, suggest
from palm.heads import Classify, Head
from palm.heads.head import Start
from palm.heads.shared import Shared
from palm.supervision.feed import Feed
from palm.supervision.soft_labels import TeacherHead, teaching_of
from palm.supervision.sources import Distillation, Material, Supervision, Teacher
from palm.supervision.unlabelled import without_scored_rows
from palm.training.forgetting import Rehearsal
from palm.training.inheriting import Earlier
from palm.training.larger_teacher import check_encoder
from palm.training.merged_stage import merged_stage
from palm.training.recipe import Request, Stage
from palm.training.saved_teachers import open_teacher, take_thresholds
from palm.training.self_training import (
    FurtherStages,
    can_self_train,
    lacking_labels,
    teacher_for,
    texts_needed,
)
from palm.training.task import Task

_SELF_TRAINED = "classify, multilabel, regress, tag and extract"


class StagePlanner:
    """The supervision of every task. Its rows are known first, as the defaults follow from them."""

    def __init__(self, request: Request, tasks: Mapping[str, Task], given: Settings) -> None:
        self.tasks, self._earlier = tasks, request.earlier
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self.identities: dict[str, dict[str, Any]] = {}
        self.unjudged: set[str] = set()
        self._teachers = {name: dict(request.teachers.get(name, {})) for name in tasks}
        self._rehearsals: dict[str, Rehearsal] = {}
        self._larger: dict[str, str] = {}
        for named in given.made(Distillation):
            self._add_named_teacher(named.student, named.spec)
        if earlier := request.earlier:
            for task in tasks.values():
                self._add_earlier_model(task, earlier)
        began = request.began["trainer"] if request.began else {}
        self_trains = request.settings.get("self_training", began.get("self_training", True))
        self.materials = {
            name: self._material(task, self_trains)
            for name, task in tasks.items()
            if not task.is_carried
        }
        self._main = {name: self._main_supervision(task) for name, task in tasks.items()}

    @property
    def main_rows(self) -> dict[str, int]:
        """The size of each task in the main stage."""
        return {
            name: sum(len(one.rows) * one.repeats for one in parts)
            for name, parts in self._main.items()
        }

    @property
    def gaining(self) -> set[str]:
        """The tasks in which the earlier model teaches a head its old labels on made-up rows."""
        return {name for name, rehearsal in self._rehearsals.items() if rehearsal.made_up}

    @property
    def taught(self) -> set[str]:
        """The heads that a saved model teaches."""
        return {head for teachers in self._teachers.values() for head in teachers}

    def stages(
        self, settings: Settings, options: Mapping[str, TaskOptions], starts: Mapping[str, Start]
    ) -> tuple[list[Stage], Stage]:
        """All the stages in order, and the main one."""
        for name in self.materials if settings.steps != 0 else ():
            self._check_sources(self.tasks[name], starts)
        feeds = {name: Feed(parts) for name, parts in self._main.items() if parts}
        length = settings if feeds else settings.model_copy(update={"steps": 0, "epochs": None})
        main = Stage("labelled rows", feeds, Plan(self.main_rows, options, length))
        if settings.steps == 0:
            return [main], main
        apart = self._sharing_no_head() if settings.merge_encoders else ()
        further = FurtherStages(main, self.materials, settings, options, apart)
        rounds = list(further.rounds())
        # The merged stage takes the place of the last round.
        last = rounds.pop().texts if settings.merge_encoders and rounds else {}
        stages = [*further.of_weak_labels(), main, *further.of_unlabelled_text(rounds)]
        if settings.merge_encoders:
            stages.append(merged_stage(further, self.tasks, last))
        self._check_zero_shot(stages, starts)
        if settings.steps and len(stages) > 1:
            self.warnings.append(
                "trainer.steps counts the updates on the labelled rows. The run's other stages "
                f"add {sum(one.plan.steps for one in stages) - main.plan.steps:,} more."
            )
        return stages, main

    def _sharing_no_head(self) -> list[str]:
        def trainers(head: Head) -> int:
            return sum(task.trains(head) for task in self.tasks.values())

        return [n for n, task in self.tasks.items() if max(map(trainers, task.heads.values())) == 1]

    def _check_zero_shot(self, stages: list[Stage], starts: Mapping[str, Start]) -> None:
        """A head that has only its labels' names would not follow an encoder that others move."""
        first = next((stage for stage in stages if stage.plan.steps), None)
        feeds = first.feeds.values() if first else ()
        taught = {head for feed in feeds for one in feed.supervisions for head in one.teachers}
        for task in self.tasks.values() if first else ():
            for name, head in task.heads.items():
                is_probed = starts[name] is Start.SEMI_SUPERVISED_PROBE
                if is_probed and not getattr(head.target, "counts", ()) and name not in taught:
                    raise PalmError(
                        f"Head {name!r} has no labelled rows, and training the others would spoil "
                        "what it takes from its labels' names. Label some rows for it, or train "
                        "the others first and add it with `extend`."
                    )

    def _check_sources(self, task: Task, starts: Mapping[str, Start]) -> None:
        is_kept = all(starts[head] is Start.KEPT for head in task.heads)
        if task.corpus.train or task.corpus.weak or is_kept:
            return
        taught = {*self._teachers[task.name], *self._larger}
        from_names = Start.SEMI_SUPERVISED_PROBE in map(starts.get, task.heads)
        if not (task.corpus.unlabelled or from_names):
            raise PalmError(f"Task {task.name!r} has no `train` file. Name one, or set steps=0.")
        taught |= {name for name, head in task.heads.items() if isinstance(head, Shared)}
        for head in [h for h in task.heads if h not in taught and starts[h] is Start.RANDOM]:
            raise PalmError(
                f"Head {head!r} has nothing to learn from. Give it a `teacher`, or its task a "
                "`train` file. Only a classify head on a pretrained encoder can do with `labels`."
            )

    def _material(self, task: Task, self_trains: bool) -> Material:
        """A head learns from unlabelled text by itself, unless a saved model teaches it."""
        corpus, taught, teachers = task.corpus, self._teachers[task.name], {}
        at_risk = self._at_risk(task.name)
        for name, head in task.heads.items():
            texts, labels = (
                lacking_labels(task, name),
                corpus.train.labelled[name] if corpus.train else 0,
            )
            if name in self._larger:
                teachers[name] = teacher_for(name, head.target, self._larger[name])
            elif name in taught or at_risk or not self_trains or not can_self_train(head.target):
                continue
            elif not (corpus.unlabelled or head.has_built_in_loss):
                continue  # A plug-in's loss may not take a teacher, and none was asked for.
            elif texts >= texts_needed(task, name):
                teachers[name] = teacher_for(name, head.target, None)
            elif corpus.unlabelled:
                self.warnings.append(
                    f"Head {name!r} does not learn from {texts:,} unlabelled texts: beside its "
                    f"{labels:,} labels, it would take {texts_needed(task, name):,} to help."
                )
        able = self_trains and any(can_self_train(head.target) for head in task.heads.values())
        if corpus.unlabelled and not (able or taught or teachers or at_risk):
            raise PalmError(
                f"Task {task.name!r} has no use for `unlabelled`: with `trainer.self_training` on, "
                f"it serves these heads: {_SELF_TRAINED}. Remove it, or give a head a `teacher`."
            )
        gold, texts_of_train = corpus.labelled, None
        if gold and teachers:
            has = np.array([gold.dataset.has_label(head) for head in task.heads])
            lacks = ~has[[head in teachers for head in task.heads]].all(axis=0)
            if lacks.any():
                blank = gold.subset(np.flatnonzero(lacks))
                texts_of_train, left_out = without_scored_rows(corpus, blank)
                self.warnings += left_out
            gold = gold.subset(np.flatnonzero(has.any(axis=0))) if has.any() else None
        texts_of_task = [rows for rows in (texts_of_train, corpus.unlabelled) if rows]
        teachers = teachers if texts_of_task else {}
        return Material(gold, corpus.weak, texts_of_task if teachers else [], teachers)

    def _main_supervision(self, task: Task) -> list[Supervision]:
        """Rows with no label are here only if a saved model labels them."""
        corpus, teachers = task.corpus, self._teachers[task.name]
        gold = None if task.is_carried else self.materials[task.name].gold
        if teachers or self._at_risk(task.name):
            gold = corpus.labelled
        if gold and task.name in self._rehearsals:
            return self._rehearsals[task.name].supervisions(gold, teachers)
        rows = (gold or corpus.weak, corpus.unlabelled if teachers else None)
        return [Supervision(some, teachers) for some in rows if some]

    def _add_named_teacher(self, head: str, spec: TeacherSpec) -> None:
        task = next((task for task in self.tasks.values() if head in task.heads), None)
        if task is None:
            heads = [head for task in self.tasks.values() for head in task.heads]
            hint = suggest(head, heads, noun="heads")
            raise PalmError(f"There is no head {head!r} to be taught. {hint}")
        with about(f"tasks.{task.name}.heads.{head}.teacher"):
            if spec.model is None:
                return self._add_larger_teacher(task, head, spec.backbone or "")
            model, output = open_teacher(spec, task, head, may_rescale=self._stands_alone(head))
            # It remembers its answers, as a later stage may hold the same rows.
            weights = spec.weight, spec.final_weight
            teacher = Teacher(model, output, *weights, spec.temperature, answers={})
            theirs = TeacherHead(output, model.codecs(), task.codec, head)
            for warning in teaching_of(theirs, teacher).warnings():
                self.warnings.append(f"{theirs.source.name} {warning}")
        if self._stands_alone(head) and take_thresholds(task, head, model, output):
            self.unjudged.add(head)
        self._teachers[task.name][head] = teacher
        self._identify(head, teacher, spec.head, model.checksum)

    def _stands_alone(self, head: str) -> bool:
        """Whether its parameters are new, and no other head's."""
        heads = {name: one for task in self.tasks.values() for name, one in task.heads.items()}
        shared = (one for one in heads.values() if isinstance(one, Shared))
        is_shared = any(heads[head] in (one, one.owner) for one in shared)
        return not is_shared and not (self._earlier and head in self._earlier.kept)

    def _add_larger_teacher(self, task: Task, head: str, encoder: str) -> None:
        if not can_self_train(task.heads[head].target):
            raise PalmError(f"only these heads can have one: {_SELF_TRAINED}.")
        if not lacking_labels(task, head):
            raise PalmError(
                "a larger encoder teaches by labelling text. Give the task `unlabelled`."
            )
        layer, is_kept = task.heads[head], self._earlier and head in self._earlier.kept
        if is_kept or not (getattr(layer.target, "counts", True) or isinstance(layer, Classify)):
            raise PalmError(
                "a larger encoder starts anew, so it needs labelled rows for all that the head is "
                "to know. Give a new head a `train` file, or name a saved model as its teacher."
            )
        check_encoder(encoder)
        self._larger[head] = encoder
        self.identities[head] = {
            "backbone": Path(encoder).name if Path(encoder).is_dir() else encoder
        }

    def _identify(self, head: str, teacher: Teacher, named: str | None, checksum: str) -> None:
        keys = {key: getattr(teacher, key) for key in ("weight", "final_weight", "temperature")}
        self.identities[head] = {"head": named, **keys, "model": checksum}

    def _add_earlier_model(self, task: Task, earlier: Earlier) -> None:
        rehearsal = Rehearsal(task, earlier, {*self._teachers[task.name], *self._larger})
        self.warnings += rehearsal.warnings
        self.notes += rehearsal.notes
        self.unjudged |= rehearsal.unjudged
        if rehearsal.teachers:
            self._rehearsals[task.name] = rehearsal
        for head, teacher in rehearsal.teachers.items():
            self._identify(head, teacher, teacher.output, earlier.manifest.checksum)

    def _at_risk(self, task: str) -> set[str]:
        return self._rehearsals[task].at_risk if task in self._rehearsals else set()
