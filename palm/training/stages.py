"""Which rows each task learns from, who labels them, and in what order.

A new source of labels is a `Teacher` or a stage here. The learner needs no change for it.
"""

from collections.abc import Mapping
from typing import Any

from palm.config.schema import TaskOptions, TeacherSpec
from palm.config.settings import Settings
from palm.datasets.corpus import Corpus
from palm.datasets.mixing import Plan
from palm.datasets.rows import Rows
from palm.errors import PalmError, about, suggest
from palm.inference.manifest import Manifest
from palm.model.transfer import gained_labels
from palm.supervision.feed import Feed
from palm.supervision.soft_labels import Labeller, choose_head
from palm.supervision.sources import Distillation, Supervision, Teacher
from palm.supervision.unlabelled import make_up_rows
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.targets.spelling import shown
from palm.training.inheriting import Earlier
from palm.training.recipe import Request, Stage
from palm.training.task import Task

_ROWS_TO_REMEMBER = 100
"""With so many rows of each old label, a head that gains labels needs no teacher."""
_EARLIER_MODELS_SHARE = 0.5


class Curriculum:
    """The supervision of every task. Its rows are known first, as the defaults follow from them."""

    def __init__(self, request: Request, tasks: Mapping[str, Task], given: Settings) -> None:
        self.tasks = tasks
        self.warnings: list[str] = []
        self.identities: dict[str, dict[str, Any]] = {}
        self.unjudged: set[str] = set()
        self._teachers = {name: dict(request.teachers.get(name, {})) for name in tasks}
        self._made_up: dict[str, list[Rows]] = {}
        for named in given.made(Distillation):
            self._add_named_teacher(named.student, named.spec)
        if earlier := request.earlier:
            for task in tasks.values():
                for head in [head for head in task.heads if head in earlier.kept]:
                    self._keep_old_labels(task, head, earlier)
        self._main = {name: self._main_supervision(task) for name, task in tasks.items()}

    @property
    def main_rows(self) -> dict[str, int]:
        """The size of each task in the main stage."""
        return {name: sum(len(one.rows) for one in parts) for name, parts in self._main.items()}

    @property
    def gaining(self) -> set[str]:
        """The tasks in which the earlier model teaches a head its old labels."""
        return set(self._made_up)

    def stages(
        self, settings: Settings, options: Mapping[str, TaskOptions]
    ) -> tuple[list[Stage], Stage]:
        """All the stages in order, and the main one."""
        for name, task in self.tasks.items():
            if not self._main[name] and settings.steps != 0 and not task.is_carried:
                raise PalmError(f"Task {name!r} has no `train` file. Name one, or set steps=0.")
        feeds = {name: Feed(parts) for name, parts in self._main.items() if parts}
        main = Stage("labelled rows", feeds, Plan(self.main_rows, options, settings))
        return [main], main

    def _main_supervision(self, task: Task) -> list[Supervision]:
        corpus, teachers = task.corpus, self._teachers[task.name]
        rows = [corpus.labelled, corpus.unlabelled, *self._made_up.get(task.name, ())]
        return [Supervision(some, teachers) for some in rows if some]

    def _add_named_teacher(self, head: str, spec: TeacherSpec) -> None:
        task = next((task for task in self.tasks.values() if head in task.heads), None)
        if task is None:
            heads = [head for task in self.tasks.values() for head in task.heads]
            hint = suggest(head, heads, noun="heads")
            raise PalmError(f"There is no head {head!r} to be taught. {hint}")
        with about(f"tasks.{task.name}.heads.{head}.teacher"):
            manifest = Manifest.open(spec.model, allow_plugins=spec.allow_plugins)
            output = choose_head(list(manifest.heads()), head, spec.head)
            teacher = Teacher(manifest, output, spec.weight, spec.final_weight, spec.temperature)
            self.warnings += Labeller(teacher, manifest.codecs(), task.codec, head).warnings()
        self._add(task, head, teacher, spec.head, manifest)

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
