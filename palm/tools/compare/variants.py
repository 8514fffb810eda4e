"""The job with some of its heads left out, and all else as it was for those that stay."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from palm.config.schema import HeadSpec, Job, TaskSpec
from palm.config.settings import GroupSpec, Settings
from palm.datasets.corpus import Corpus
from palm.datasets.mixing import Plan
from palm.inference.manifest import Manifest
from palm.readers.encodings import choose_encoding


def restrict(job: Job, corpora: Mapping[str, Corpus], plan: Plan, heads: Collection[str]) -> Job:
    """A job in which these heads get the same rows in the same number of updates as in `job`."""
    specs = _heads(job, corpora, heads)
    quotas = {name: plan.quotas[name] for name, t in job.tasks.items() if specs.keys() & t.heads}
    tasks = {}
    for name, quota in quotas.items():
        # With `steps`, ratios that equal the quotas give exactly those.
        ratio = {"mix_ratio": float(quota), "epochs": None}
        if len(quotas) == 1:
            ratio |= {"mix_ratio": None, "private_layers": 0}
        tasks[name] = _task(job.tasks[name], corpora[name], specs).model_copy(update=ratio)
    changes: dict[str, Any] = {
        "tasks": tasks,
        "trainer": _settings(job.trainer, specs, sum(quotas.values()), plan.steps),
    }
    if len(quotas) == 1:
        changes["trainer"].merge_encoders = False
    if start := job.start_from:
        earlier = Manifest.open(start.model, allow_plugins=True)
        pairs = earlier.match_heads(list(job.heads()), start.heads)
        owners = {name: job.heads()[name].share or name for name, s in specs.items() if not s.share}
        kept = {name: pairs[owner] for name, owner in owners.items() if owner in pairs}
        changes["start_from"] = start.model_copy(update={"heads": kept})
    return job.model_copy(update=changes)


def without_teacher(job: Job, head: str) -> Job:
    job = job.model_copy(deep=True)
    job.heads()[head].teacher = None
    return job


def prune_groups(job: Job, whole: Job, parameters: Sequence[str]) -> list[GroupSpec]:
    """The groups of `job`, less the patterns that only the other heads of `whole` had use for."""
    names = [name for name in parameters if name.startswith("backbone.")]
    heirs: dict[str, str] = {}
    for head in job.heads():
        owner = whole.heads()[head].share or head
        if owner not in job.heads():
            heirs.setdefault(owner, head)
        scope = f"heads.{owner}."
        names += [f"heads.{head}.{n[len(scope) :]}" for n in parameters if n.startswith(scope)]
    groups = []
    for group in job.trainer.groups:
        found = {}
        for pattern in group.match:
            parts = pattern.split(".")
            if parts[0] == "heads" and len(parts) > 1:
                pattern = ".".join(["heads", heirs.get(parts[1], parts[1]), *parts[2:]])
            found[pattern] = {
                n for n in names if any(fnmatchcase(n, pattern + e) for e in ("", ".*"))
            }
        if used := [pattern for pattern, matched in found.items() if matched]:
            groups.append(group.model_copy(update={"match": used}))
        names = [name for name in names if not any(name in matched for matched in found.values())]
    return groups


def _heads(job: Job, corpora: Mapping[str, Corpus], heads: Collection[str]) -> dict[str, HeadSpec]:
    """Where the owner of shared parameters goes, the first head that shares them inherits them."""
    every = job.heads()
    targets = {head: t for corpus in corpora.values() for head, t in corpus.targets.items()}
    specs = {name: spec for name, spec in every.items() if name in heads}
    heirs: dict[str, str] = {}
    for name, spec in specs.items():
        if spec.share is None or spec.share in heads:
            continue
        if heirs.setdefault(spec.share, name) != name:
            specs[name] = spec.model_copy(update={"share": heirs[spec.share]})
            continue
        owner, options = every[spec.share], targets[name].options()
        own = {**options, "weight": spec.weight, "teacher": spec.teacher}
        own |= {key: options.get(key) for key in ("rename", "offsets")}
        keys = {"label", "labels", "scheme", "weight", "teacher", "rename", "offsets"}
        keys &= type(owner).model_fields.keys()
        specs[name] = owner.model_copy(update={key: own[key] for key in keys if key in own})
    return specs


def _task(task: TaskSpec, corpus: Corpus, specs: Mapping[str, HeadSpec]) -> TaskSpec:
    heads = {name: specs[name] for name in task.heads if name in specs}
    if len(heads) == len(task.heads):
        return task.model_copy(update={"heads": heads})
    # The heads that go may have decided which columns are read, and how much of them.
    reader = {key: getattr(corpus.reader, key) for key in ("text", "text_pair", "max_length")}
    targets = {name: corpus.targets[name] for name in heads}
    if choose_encoding(targets) is not type(corpus.reader.encoder):
        reader |= dict.fromkeys(("stride", "max_question_length"))
    if not any(target.window_pooling for target in targets.values()):
        reader |= dict.fromkeys(("truncate", "window"))
    return task.model_copy(update={"heads": heads, "reader": task.reader.model_copy(update=reader)})


def _settings(settings: Settings, heads: Collection[str], steps: int, whole: int) -> Settings:
    def scaled(count: float) -> int:
        return max(round(count * steps / whole), 1)

    metrics = [name for name in settings.best_metric or () if name.partition(".")[0] in heads]
    return settings.model_copy(
        update={
            "steps": steps,
            "epochs": None,
            "temperature": 1.0,
            "warmup": scaled(settings.warmup) if settings.warmup >= 1 else settings.warmup,
            "eval_every": settings.eval_every and scaled(settings.eval_every),
            "best_metric": metrics or None,
            "pcgrad": settings.pcgrad and len(heads) > 1,
            "affinity": False,
            "watch_heads": False,
        }
    )
