"""A job's readers, targets and data. No encoder is loaded."""

from collections.abc import Mapping

from palm import hub
from palm.config.schema import HeadSpec, Job, TaskSpec
from palm.datasets.corpus import Corpus
from palm.datasets.split import Split
from palm.errors import PalmError, about
from palm.inference.manifest import Manifest
from palm.job.head_keys import head_class
from palm.job.revisions import head_options, revision_of
from palm.migrations.runs import Identity
from palm.plugins import construct, find_class, is_plugin
from palm.readers import READERS
from palm.readers.encodings.text import TextEncoding
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.supervision.unlabelled import read_all
from palm.targets import TARGETS, Target, make_target
from palm.training.inheriting import Earlier, inherit


def read_data(job: Job, began: Identity | None = None) -> dict[str, Corpus]:
    """Each task's files, read and encoded; for a run that has `began`, as it read them then."""
    source = job.backbone.tokenizer or job.backbone.pretrained
    if source is None and job.earlier:
        source = job.earlier.model
    with about("backbone"):
        tokenizer = Tokenizer.load(
            source or "", lowercase=job.backbone.lowercase, revision=revision_of(job, source or "")
        )
        encoder = _encoder_input(job)
    specs, earlier, corpora = job.heads(), earlier_of(job), {}
    for name, task in job.tasks.items():
        targets = {}
        for head, spec in task.heads.items():
            with about(f"tasks.{name}.heads.{head}"):
                targets[head] = _make_target(job, specs[spec.share or head], spec)
        with about(f"tasks.{name}.reader"):
            reader = _make_reader(task, tokenizer, targets, encoder)
        files = {split: Split(data, f"tasks.{name}.{split}") for split, data in task.data().items()}
        corpora[name] = corpus = Corpus(
            reader,
            targets,
            files,
            task.group_by,
            dev_share=task.dev if isinstance(task.dev, float) else None,
            stratify=task.stratify,
            split_by=task.split_by,
            encoder=encoder,
        )
        corpus.reader_written = set(task.reader.model_fields_set)
        with about(f"tasks.{name}"):
            inherit(corpus, earlier, job.teachers(), began)
    shares = {head: spec.share for head, spec in specs.items() if spec.share}
    read_all(corpora.values(), shares)
    return corpora


def earlier_of(job: Job) -> Earlier | None:
    specs = job.heads()
    pretrained = [name for name, spec in specs.items() if getattr(spec, "init_from", None)]
    if job.extend:
        tasks = {name: task.heads for name, task in job.tasks.items()}
        with about("extend"):
            return Earlier.to_extend(tasks=tasks, pretrained=pretrained, **job.extend.model_dump())
    if start := job.start_from:
        keys = start.model_dump(include={"replay", "allow_plugins"})
        with about("start_from"):
            return Earlier.to_start_from(
                start.model, list(specs), start.heads, start.rename, pretrained=pretrained, **keys
            )
    return None


def _make_target(job: Job, spec: HeadSpec, reading: HeadSpec) -> Target:
    """`reading` is `spec`, or a head that shares it and may read its data in another way."""
    own = head_options(job, spec)
    head = head_class(spec.type) if own or spec.type not in TARGETS else None
    kind = head.target_type_for(own) if head else spec.type
    file_keys = make_target(kind, spec.target_options(), beside=head).file_keys
    of_file = {key: value for key, value in reading.target_options().items() if key in file_keys}
    target = make_target(kind, spec.target_options() | of_file, beside=head)
    if own.get("init_from"):
        # Such a head brings its labels, which the data must then fit.
        construct(head_class(spec.type), target, **own)
    return target


def _make_reader(
    task: TaskSpec, tokenizer: Tokenizer, targets: Mapping[str, Target], encoder: hub.EncoderInput
) -> Reader:
    cls = find_class(task.reader.type, READERS, Reader)
    options = task.reader.given(leaving=("type",))
    reader = construct(cls, tokenizer, **options)
    reader.bind(targets)
    if (limit := encoder.positions) and reader.max_length > limit:
        if "max_length" in options:
            raise PalmError(f"max_length should be at most {limit}, the backbone's positions.")
        if isinstance(reader.encoder, TextEncoding):
            limit = min(limit, encoder.trained_length or limit)
        return construct(cls, tokenizer, **options, max_length=limit)
    return reader


def _encoder_input(job: Job) -> hub.EncoderInput:
    if source := job.backbone.pretrained or (job.earlier and job.earlier.model):
        revision = revision_of(job, source)
        saved = Manifest.find(hub.locate(source, weights=False, revision=revision))
        return saved.encoder_input if saved else hub.encoder_input(source, revision)
    positions = job.backbone.given().get("max_positions", 512)
    return hub.EncoderInput(None if is_plugin(job.backbone.type) else positions)
