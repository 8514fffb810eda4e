"""A job's readers, targets and data. No weights are loaded, and Paddle only for a plug-in head."""

from collections.abc import Mapping
from typing import Any

from palm import hub
from palm.config.schema import HeadSpec, Job, TagSpec, TaskSpec
from palm.config.section import Made
from palm.datasets.mixing import Plan
from palm.errors import PalmError, about, suggest
from palm.inference.manifest import Manifest
from palm.job.teachers import add_unlabelled, taught_by
from palm.plugins import construct, find_class, is_plugin
from palm.readers import READERS
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets import Classes, Target, make_target
from palm.targets.spelling import spell_label
from palm.training.callbacks import Callback
from palm.training.corpus import Corpus, read_corpora
from palm.training.run.selection import Selection

_UNKEEP = "To start a head anew, leave it out of `start_from.heads`; `heads: []` keeps none."


def read_data(job: Job) -> dict[str, Corpus]:
    """Each task's files, read and encoded."""
    source = job.backbone.tokenizer or job.backbone.pretrained
    if source is None and job.start_from:
        source = job.start_from.model
    with about("backbone"):
        tokenizer = Tokenizer.load(source or "", lowercase=job.backbone.lowercase)
        limit = _most_tokens(job)
    specs, kept = job.heads(), kept_heads(job)
    corpora = {}
    for name, task in job.tasks.items():
        targets = {}
        for head, spec in task.heads.items():
            with about(f"tasks.{name}.heads.{head}"):
                owner = spec.share or head
                earlier = kept.get(owner) or (
                    None if task.train else taught_by(owner, specs[owner])
                )
                targets[head] = _make_target(specs[owner], spec.label, earlier)
        with about(f"tasks.{name}.reader"):
            reader = _make_reader(task, tokenizer, targets, limit)
        files = {
            split: file for split in ("train", "dev", "test") if (file := getattr(task, split))
        }
        corpora[name] = Corpus(reader, targets, files, task.group_by)
    shares = {head: spec.share for head, spec in specs.items() if spec.share}
    try:
        read_corpora(corpora.values(), shares)
    except PalmError as error:
        if kept and "`labels`" in str(error):
            raise PalmError(f"{error} A kept head keeps its labels. {_UNKEEP}") from error
        raise
    add_unlabelled(job, corpora)
    return corpora


def plan_updates(job: Job, corpora: Mapping[str, Corpus]) -> Plan:
    """The order of updates, once all that the data alone can tell about the job is checked."""
    Selection([corpora[name] for name, t in job.tasks.items() if not t.auxiliary], job.trainer)
    for spec in job.trainer.callbacks:
        with about("trainer.callbacks"):
            if not isinstance(spec, Made):
                find_class(spec.model_dump()["type"], {}, Callback)
    for name, task in job.tasks.items():
        for head, of_head in task.heads.items():
            with about(f"tasks.{name}.heads.{head}"):
                _check_head(of_head, corpora[name].targets[head])
    rows = {name: len(corpus.train or ()) for name, corpus in corpora.items()}
    return Plan(rows, job.tasks, job.trainer)


def kept_names(job: Job) -> dict[str, str]:
    """The old name of each head that the job keeps from `start_from`, by its new name."""
    if job.start_from is None:
        return {}
    specs, chosen = job.heads(), job.start_from.heads
    earlier = Manifest.open(job.start_from.model, allow_plugins=True)
    pairs = earlier.match_heads(list(specs), chosen)
    own_start = [name for name in pairs if getattr(specs[name], "init_from", None)]
    if own_start and chosen is not None:
        raise PalmError(f"head {own_start[0]!r} has `init_from`, so it cannot also be kept.")
    return {new: old for new, old in pairs.items() if new not in own_start}


def kept_heads(job: Job) -> dict[str, dict[str, Any]]:
    """What the manifest of `start_from` says of each head that the job keeps, by its new name."""
    if job.start_from is None:
        return {}
    with about("start_from"):
        heads, kept = Manifest.open(job.start_from.model, allow_plugins=True).heads(), {}
        for new, old in kept_names(job).items():
            kept[new] = heads[heads[old].get("share", old)]
            if "layer" not in kept[new]:
                raise PalmError("that is a bundle. Name the run or the model it came from.")
            was, now = kept[new]["layer"]["type"], job.heads()[new].type
            if not same_type(was, now):
                raise PalmError(f"head {old!r} was of type {was}, but {new!r} is {now}. {_UNKEEP}")
    return kept


def same_type(saved: str, named: str) -> bool:
    """A plug-in's file moves when it is saved, so only its name and class are compared."""
    return saved.rpartition("/")[2] == named.rpartition("/")[2]


def head_class(spec: HeadSpec) -> Any:
    from palm.heads import HEADS, Head

    return find_class(spec.type, HEADS, Head)


def _check_head(spec: HeadSpec, target: Target) -> None:
    if is_plugin(spec.type) and not spec.share:
        construct(head_class(spec), target, **spec.head_options())
    weights = getattr(spec, "class_weights", None)
    if isinstance(weights, dict) and isinstance(target, Classes):
        for label in [label for label in weights if spell_label(label) not in target.labels]:
            hint = suggest(label, target.labels, noun="labels")
            raise PalmError(f"`class_weights` names {label!r}, which is no label. {hint}")


def _make_target(spec: HeadSpec, label: str | None, kept: Mapping[str, Any] | None) -> Target:
    options = spec.target_options() | ({"label": label} if label else {})
    if is_plugin(spec.type):
        beside = head_class(spec)
        kind = beside.target_type
    else:
        kind, beside = "pairwise" if getattr(spec, "pairwise", False) else spec.type, None
    if isinstance(spec, TagSpec) and "crf" in spec.model_fields_set:
        options["crf"] = spec.crf
    source = getattr(spec, "init_from", None)
    if source and spec.type in ("classify", "tag") and "labels" not in options:
        options["labels"] = hub.read_labels(source)
    if kept and same_type(kept["target"]["type"], kind):
        inherited = {k: v for k, v in kept["target"]["options"].items() if k != "label"}
        options = inherited | options
    return make_target(kind, options, beside=beside)


def _make_reader(
    task: TaskSpec, tokenizer: Tokenizer, targets: Mapping[str, Target], limit: int | None
) -> Reader:
    cls = find_class(task.reader.type, READERS, Reader)
    options = task.reader.given(leaving=("type",))
    reader = construct(cls, tokenizer, **options)
    reader.bind(targets)
    if limit and reader.max_length > limit:
        if "max_length" in options:
            raise PalmError(f"max_length should be at most {limit}, the backbone's positions.")
        return construct(cls, tokenizer, **options, max_length=limit)
    return reader


def _most_tokens(job: Job) -> int | None:
    if source := job.backbone.pretrained or (job.start_from and job.start_from.model):
        saved = Manifest.find(hub.locate(source, weights=False))
        return saved.max_length if saved else hub.max_length(source)
    return None if is_plugin(job.backbone.type) else job.backbone.given().get("max_positions", 512)
