"""Which rows each task learns from, who labels them, and in what order.

A new source of labels is a `Teacher` or a stage here. The learner needs no change for it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from palm.config.schema import TaskOptions, TeacherSpec
from palm.config.settings import Settings
from palm.datasets.corpus import Corpus
from palm.datasets.mixing import Plan
from palm.datasets.rows import Rows
from palm.errors import PalmError, about, suggest
from palm.heads.head import Start
from palm.inference.manifest import Manifest
from palm.model.transfer import gained_labels
from palm.supervision.feed import Feed
from palm.supervision.made_up import make_up_rows
from palm.supervision.soft_labels import TeacherHead, choose_head, teaching_of
from palm.supervision.sources import Distillation, Material, Supervision, Teacher
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.targets.spelling import shown
from palm.training.inheriting import Earlier
from palm.training.larger_teacher import check_encoder
from palm.training.recipe import Request, Stage
from palm.training.self_training import (
    FEWEST_TEXTS,
    can_self_train,
    lacking_labels,
    self_training_stages,
    teacher_for,
    weak_stages,
)
from palm.training.task import Task

_ROWS_TO_REMEMBER = 100
"""With so many rows of each old label, a head that gains labels needs no teacher."""
_EARLIER_MODELS_SHARE = 0.5
_SELF_TRAINED = "classify, multilabel, regress, tag and extract"


class Curriculum:
    """The supervision of every task. Its rows are known first, as the defaults follow from them."""

    def __init__(self, request: Request, tasks: Mapping[str, Task], given: Settings) -> None:
        self.tasks = tasks
        self.warnings: list[str] = []
        self.identities: dict[str, dict[str, Any]] = {}
        self.unjudged: set[str] = set()
        self._teachers = {name: dict(request.teachers.get(name, {})) for name in tasks}
        self._made_up: dict[str, list[Rows]] = {}
        self._larger: dict[str, str] = {}
        for named in given.made(Distillation):
            self._add_named_teacher(named.student, named.spec)
        if earlier := request.earlier:
            for task in tasks.values():
                for head in [head for head in task.heads if head in earlier.kept]:
                    self._keep_old_labels(task, head, earlier)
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
        return {name: sum(len(one.rows) for one in parts) for name, parts in self._main.items()}

    @property
    def gaining(self) -> set[str]:
        """The tasks in which the earlier model teaches a head its old labels."""
        return set(self._made_up)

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
        length = settings if feeds else settings.model_copy(update={"steps": 0})
        main = Stage("labelled rows", feeds, Plan(self.main_rows, options, length))
        if settings.steps == 0:
            return [main], main
        materials = self.materials
        before = weak_stages(materials, settings, options)
        return [*before, main, *self_training_stages(materials, settings, options)], main

    def _check_sources(self, task: Task, starts: Mapping[str, Start]) -> None:
        if task.corpus.train or task.corpus.weak:
            return
        taught = {*self._teachers[task.name], *self._larger}
        from_names = Start.SEMI_SUPERVISED_PROBE in map(starts.get, task.heads)
        if not (task.corpus.unlabelled or from_names):
            raise PalmError(f"Task {task.name!r} has no `train` file. Name one, or set steps=0.")
        for head in [h for h in task.heads if h not in taught and starts[h] is Start.RANDOM]:
            raise PalmError(
                f"Head {head!r} has nothing to learn from. Give it a `teacher`, or its task a "
                "`train` file. Only a classify head on a pretrained encoder can do with `labels`."
            )

    def _material(self, task: Task, self_trains: bool) -> Material:
        """A head learns from unlabelled text by itself, unless a saved model teaches it."""
        corpus, taught, teachers = task.corpus, self._teachers[task.name], {}
        for name, head in task.heads.items():
            texts, labels = (
                lacking_labels(task, name),
                corpus.train.labelled[name] if corpus.train else 0,
            )
            if name in self._larger:
                teachers[name] = teacher_for(name, head.target, self._larger[name])
            elif name in taught or not self_trains or not can_self_train(head.target):
                continue
            elif texts >= max(FEWEST_TEXTS, labels):
                teachers[name] = teacher_for(name, head.target, None)
            elif corpus.unlabelled:
                self.warnings.append(
                    f"Head {name!r} does not learn from {texts:,} unlabelled texts: beside its "
                    f"{labels:,} labels, it would take {max(FEWEST_TEXTS, labels):,} to help."
                )
        able = self_trains and any(can_self_train(head.target) for head in task.heads.values())
        if corpus.unlabelled and not (able or taught or teachers):
            raise PalmError(
                f"Task {task.name!r} has no use for `unlabelled`: with `trainer.self_training` on, "
                f"it serves these heads: {_SELF_TRAINED}. Remove it, or give a head a `teacher`."
            )
        gold, texts_of_train = corpus.labelled, None
        if gold and teachers:
            has = np.array([gold.dataset.has_label(head) for head in task.heads])
            lacks = ~has[[head in teachers for head in task.heads]].all(axis=0)
            texts_of_train = gold.subset(np.flatnonzero(lacks)) if lacks.any() else None
            gold = gold.subset(np.flatnonzero(has.any(axis=0))) if has.any() else None
        texts_of_task = [rows for rows in (texts_of_train, corpus.unlabelled) if rows]
        return Material(gold, corpus.weak, texts_of_task if teachers else [], teachers)

    def _main_supervision(self, task: Task) -> list[Supervision]:
        """Rows with no label are here only if a saved model labels them."""
        corpus, teachers = task.corpus, self._teachers[task.name]
        if not teachers:
            gold = None if task.is_carried else self.materials[task.name].gold
            return [Supervision(gold)] if gold else []
        rows = [corpus.labelled, corpus.unlabelled, *self._made_up.get(task.name, ())]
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
            manifest = Manifest.open(spec.model, allow_plugins=spec.allow_plugins)
            output = choose_head(list(manifest.heads()), head, spec.head)
            teacher = Teacher(manifest, output, spec.weight, spec.final_weight, spec.temperature)
            theirs = TeacherHead(output, manifest.codecs(), task.codec, head)
            for warning in teaching_of(theirs, teacher).warnings():
                self.warnings.append(f"{theirs.source.name} {warning}")
        self._add(task, head, teacher, spec.head, manifest)

    def _add_larger_teacher(self, task: Task, head: str, encoder: str) -> None:
        if not can_self_train(task.heads[head].target):
            raise PalmError(f"only these heads can have one: {_SELF_TRAINED}.")
        if not lacking_labels(task, head):
            raise PalmError(
                "a larger encoder teaches by labelling text. Give the task `unlabelled`."
            )
        check_encoder(encoder)
        self._larger[head] = encoder
        self.identities[head] = {"backbone": Path(encoder).name}

    def _keep_old_labels(self, task: Task, head: str, earlier: Earlier) -> None:
        """A head that gains labels from a few rows learns its old ones from the earlier model."""
        target: Any = task.heads[head].target
        manifest, old, corpus = earlier.manifest, earlier.kept[head], task.corpus
        if not (gained := gained_labels(target, manifest, old)):
            return
        self.warnings.append(f"Head {head!r} gains the labels {shown(gained)}.")
        known = [label for label in target.labels if label not in gained]
        shown_enough = all(target.counts[label] >= _ROWS_TO_REMEMBER for label in known)
        if head in self._teachers[task.name] or not corpus.train or shown_enough:
            return
        risk = f"Head {head!r} may forget its old labels"
        if not offers(target, LearnsSoftLabels):
            self.warnings.append(f"{risk}. Add some rows that have them.")
        elif manifest.plugins:
            self.warnings.append(
                f"{risk}, as a model with plug-ins is not run unasked. Name that model as the "
                "head's `teacher`, or add rows of the old labels."
            )
        else:
            share = _EARLIER_MODELS_SHARE
            teacher = Teacher(manifest, old, share, share, new_labels=tuple(gained))
            self._add(task, head, teacher, old, manifest)
            self._made_up.setdefault(task.name, []).append(make_up_rows(corpus, known))
            old_labels = {*known} - {"O"}
            if 2 * len(_labels_in_dev(corpus, head) & old_labels) < len(old_labels):
                self.unjudged.add(head)
                self.warnings.append(
                    f"Head {head!r} has dev rows for under half of its old labels, so it keeps its "
                    "earlier calibration, and no score shows what it forgets. Add some to `dev`."
                )

    def _add(
        self, task: Task, head: str, teacher: Teacher, named: str | None, model: Manifest
    ) -> None:
        self._teachers[task.name][head] = teacher
        keys = {key: getattr(teacher, key) for key in ("weight", "final_weight", "temperature")}
        self.identities[head] = {"head": named, **keys, "model": model.checksum}


def _labels_in_dev(corpus: Corpus, head: str) -> set[str]:
    target = corpus.targets[head]
    counter: Any = type(target)(**target.options() | {"labels": None})
    for example in corpus.held_out["dev"].examples if corpus.has_dev(head) else ():
        counter.observe(example.row)
    return set(counter.counts)
