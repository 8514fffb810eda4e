"""A job's readers, targets and data. No encoder is loaded."""

from collections.abc import Mapping
from typing import Any

from palm import hub
from palm.config.schema import HeadSpec, Job, TaskSpec
from palm.datasets.corpus import Corpus, read_corpora
from palm.datasets.split import Split
from palm.errors import PalmError, about
from palm.inference.manifest import Manifest
from palm.job.head_keys import head_class
from palm.job.revisions import head_options, revision_of
from palm.job.teachers import add_unlabelled, taught_by
from palm.plugins import construct, find_class, is_plugin
from palm.readers import READERS
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets import TARGETS, Target, make_target
from palm.targets.vocabulary import Vocabulary
from palm.training.inheriting import inherit_reader

_UNKEEP = "To start a head anew, leave it out of `start_from.heads`; `heads: []` keeps none."


def read_data(job: Job) -> dict[str, Corpus]:
    """Each task's files, read and encoded."""
    source = job.backbone.tokenizer or job.backbone.pretrained
    if source is None and job.earlier:
        source = job.earlier.model
    with about("backbone"):
        tokenizer = Tokenizer.load(
            source or "", lowercase=job.backbone.lowercase, revision=revision_of(job, source or "")
        )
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
                targets[head] = _make_target(job, specs[owner], spec, earlier)
        with about(f"tasks.{name}.reader"):
            reader = _make_reader(task, tokenizer, targets, limit)
        files = {split: Split(data, f"tasks.{name}.{split}") for split, data in task.data().items()}
        share = task.dev if isinstance(task.dev, float) else None
        corpora[name] = Corpus(
            reader, targets, files, task.group_by, dev_share=share, stratify=task.stratify
        )
        corpora[name].fits_spans = job.format_version > 1
        if job.start_from and job.format_version > 1:
            with about(f"tasks.{name}.reader"):
                earlier_model = Manifest.open(job.start_from.model, allow_plugins=True)
                written = task.reader.model_fields_set
                inherit_reader(corpora[name], earlier_model, kept_names(job), written)
    shares = {head: spec.share for head, spec in specs.items() if spec.share}
    read_corpora(corpora.values(), shares)
    add_unlabelled(job, corpora)
    return corpora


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


def _make_target(
    job: Job, spec: HeadSpec, reading: HeadSpec, kept: Mapping[str, Any] | None
) -> Target:
    """`reading` is `spec`, or a head that shares it and may read its data in another way."""
    own = head_options(job, spec)
    head = head_class(spec.type) if own or spec.type not in TARGETS else None
    kind = head.target_type_for(own) if head else spec.type
    saved = kept["target"]["options"] if kept and same_type(kept["target"]["type"], kind) else {}
    usual = make_target(kind, saved | spec.target_options(), beside=head)
    of_file = {k: value for k, value in reading.target_options().items() if k in usual.file_keys}
    options = spec.target_options() | of_file
    inherited = {key: value for key, value in saved.items() if key not in usual.file_keys}
    label_sets = usual.label_sets if isinstance(usual, Vocabulary) else ()
    growing = [key for key in label_sets if key in saved and key not in options]
    target = make_target(kind, inherited | options | dict.fromkeys(growing), beside=head)
    if isinstance(target, Vocabulary):
        target.earlier = {key: saved[key] or [] for key in growing}
    if own.get("init_from"):
        # Such a head brings its labels, which the data must then fit.
        construct(head_class(spec.type), target, **own)
    return target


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
    if source := job.backbone.pretrained or (job.earlier and job.earlier.model):
        folder = hub.locate(source, weights=False, revision=revision_of(job, source))
        saved = Manifest.find(folder)
        return saved.max_length if saved else hub.max_length(folder)
    return None if is_plugin(job.backbone.type) else job.backbone.given().get("max_positions", 512)
