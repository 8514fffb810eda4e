"""Which runs a comparison needs, and which rows judge each head."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import quote

from palm.config.schema import Job
from palm.datasets.split import Split, content_of
from palm.errors import PalmError
from palm.inference.differences import metric_of
from palm.job.filling import as_chosen
from palm.job.running import prepare
from palm.migrations.runs import Identity
from palm.tools.compare.trials import Terms, Trial
from palm.tools.compare.variants import prune_groups, restrict, without_teacher
from palm.tools.experiments import has_lost_keys, keys_set
from palm.training.run.folder import RunFolder

log = logging.getLogger(__name__)


def design_for(job: Job, *, seeds: int, ablate: bool) -> "Design":
    """A stored comparison goes on with the defaults that it began with, until its job changes."""
    design = Design(job, seeds=seeds, ablate=ablate)
    joints = [design.joint[0].run.path, *sorted(design.folder.glob("joint/seed-*"))]
    began = next(filter(None, (RunFolder(path).began_with() for path in joints)), None)
    if began is None:
        return design
    first = design.joint_trial(seed := began["trainer"]["seed"])
    if not first.is_stale or has_lost_keys(job, first.record.keys_set):
        return design
    as_begun = Design(job, seeds=seeds, ablate=ablate, began=began)
    if as_begun.joint_trial(seed).is_stale:
        return design
    log.info("This comparison goes on with the defaults that it began with.")
    return as_begun


class Design:
    """`joint` has a trial for each seed, as has each head in `alone` and each task in `without`."""

    def __init__(
        self, job: Job, *, seeds: int, ablate: bool, began: Identity | None = None
    ) -> None:
        auxiliary = [name for name, task in job.tasks.items() if task.auxiliary]
        if len(job.heads()) < 2:
            raise PalmError("The job has one head, so there is nothing to compare. Add another.")
        if job.extend:
            raise PalmError(
                "Tasks added by `extend` train nothing together, so none can hurt another."
            )
        if ablate and not auxiliary:
            raise PalmError("--ablate leaves out auxiliary tasks, and the job has none. Remove it.")
        self.folder = Path(job.output) / "compare"
        self.trainer = prepare(job, began=began).trainer
        """Of the joint model. It shows what the job leaves to palm, and is never trained."""
        written, job = keys_set(job), as_chosen(job, self.trainer)
        self.corpora = {name: task.corpus for name, task in self.trainer.tasks.items()}
        self.plan = self.trainer.recipe.main.plan
        if idle := [name for name, quota in self.plan.quotas.items() if not quota]:
            raise PalmError(
                f"Task {idle[0]!r} gets no updates to compare. It needs a `train` file, and enough "
                "`trainer.epochs` or `trainer.steps`."
            )
        self._seeds = range(job.trainer.seed, job.trainer.seed + seeds)
        self.splits = dict(self._judges(job))
        if not self.splits:
            raise PalmError("No head can be judged. Give a task a labelled `test` or `dev` file.")
        self._terms = Terms(self.splits, written, began, self.corpora)

        # Stopping early would give the runs different numbers of updates.
        settings: dict[str, str | None] = {"patience": None}
        if not self._tests_are_apart(job):
            settings |= {"keep_model": "last"}
        trainer = job.trainer.model_copy(update=settings)
        # A task with fewer heads must hold out the same rows.
        tasks = {
            name: task.model_copy(update={"stratify": self.corpora[name].stratify})
            if self.corpora[name].dev_share
            else task
            for name, task in job.tasks.items()
        }
        self.job = job.model_copy(update={"trainer": trainer, "tasks": tasks, "export": None})
        self.joint = self.trials_of("joint", self.job)
        self.alone = {head: self._baseline(head) for head in self.splits}
        self.without = {task: self._ablation(task) for task in auxiliary if ablate}

    def trials(self) -> list[Trial]:
        """Each one once, and seed by seed."""
        by_seed = zip(self.joint, *self.alone.values(), *self.without.values(), strict=True)
        return list(dict.fromkeys(trial for trials in by_seed for trial in trials))

    def joint_trial(self, seed: int) -> Trial:
        """Also of a seed that only an earlier sitting had."""
        if seed in self._seeds:
            return self.joint[self._seeds.index(seed)]
        return Trial(self.joint[0].job, self.folder / "joint" / f"seed-{seed}", seed, self._terms)

    def rows(self, head: str, split: str) -> int:
        corpus = next(corpus for corpus in self.corpora.values() if head in corpus.targets)
        golds = corpus.held_out[split].golds[head] if split in corpus.held_out else ()
        return sum(gold is not None for gold in golds)

    def metric(self, head: str) -> str:
        target = self.trainer.model.heads[head].target
        return metric_of(head, target, self.job.trainer.best_metric or ())

    def lower_is_better(self, head: str) -> bool:
        return self.trainer.model.heads[head].target.lower_is_better(self.metric(head))

    def _judges(self, job: Job) -> Iterator[tuple[str, str]]:
        for head in [head for t in job.tasks.values() if not t.auxiliary for head in t.heads]:
            if usable := [split for split in ("test", "dev") if self.rows(head, split) > 1]:
                yield head, usable[0]
            else:
                log.warning(
                    f"Head {head!r} is not compared: it needs labelled `test` or `dev` rows."
                )

    def _tests_are_apart(self, job: Job) -> bool:
        """Whether dev may choose the checkpoints without touching any rows that judge."""
        given = [task.data() for task in job.tasks.values()]
        devs, tests = (
            {tuple(content_of(p)) for data in given if key in data for p in Split(data[key]).parts}
            for key in ("dev", "test")
        )
        return "dev" not in self.splits.values() and not devs & tests

    def _baseline(self, head: str) -> list[Trial]:
        name, job = _folder_name("alone", head), self._restricted([head])
        teacher = job.teachers().get(head)
        if teacher and _is_within(teacher.model, self.folder / name):
            job = without_teacher(job, head)
        return self.trials_of(name, job)

    def _ablation(self, task: str) -> list[Trial]:
        heads = [head for head in self.job.heads() if head not in self.job.tasks[task].heads]
        if len(heads) == 1:
            return self.alone[heads[0]]
        return self.trials_of(_folder_name("without", task), self._restricted(heads))

    def _restricted(self, heads: Collection[str]) -> Job:
        return restrict(self.job, self.corpora, self.plan, heads)

    def trials_of(self, name: str, job: Job) -> list[Trial]:
        job = job.model_copy(deep=True)
        names = [name for name, _ in self.trainer.model.named_parameters()]
        job.trainer.groups = prune_groups(job, self.job, names)
        return [Trial(job, self.folder / name / f"seed-{n}", n, self._terms) for n in self._seeds]

    def protect_teachers(self) -> None:
        for head, teacher in self.job.teachers().items():
            for trial in self.trials():
                if not trial.is_done and _is_within(teacher.model, trial.run.path):
                    raise PalmError(
                        f"The job has changed, so {trial.run.path} must be trained again, but it "
                        f"is the teacher of head {head!r}. Copy it elsewhere and name the copy."
                    )


def _folder_name(kind: str, name: str) -> str:
    """Whatever a head or a task is called, its runs stay inside the comparison's folder."""
    return f"{kind}-" + "".join(c if c.isalnum() else quote(c, safe="") for c in name)


def _is_within(path: str | None, folder: Path) -> bool:
    return path is not None and Path(path).resolve().is_relative_to(folder.resolve())
