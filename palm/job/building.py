"""A job's backbone, heads and trainer."""

from collections.abc import Mapping, Sequence

from palm import runtime
from palm.backbones import BACKBONES
from palm.backbones.backbone import Backbone
from palm.backbones.pretrained import load_backbone
from palm.config.schema import Job, TaskOptions
from palm.datasets.corpus import Corpus
from palm.errors import PalmError, about
from palm.heads import Head
from palm.heads.shared import Shared
from palm.inference.manifest import Manifest, Part
from palm.job.data import earlier_of
from palm.job.head_keys import head_class
from palm.job.revisions import head_options
from palm.migrations.runs import Identity
from palm.plugins import construct, find_class, is_plugin
from palm.supervision.sources import Distillation
from palm.training.callbacks.callback import Callback
from palm.training.inheriting import same_type
from palm.training.recipe import Request
from palm.training.task import Task
from palm.training.trainer import MultiHeadTrainer


def build_trainer(
    job: Job,
    corpora: Mapping[str, Corpus],
    callbacks: Sequence[Callback] = (),
    began: Identity | None = None,
) -> MultiHeadTrainer:
    """The trainer of a job whose data `read_data` has read."""
    with about("trainer.device"):
        runtime.set_device(job.trainer.device)
    runtime.seed(job.trainer.seed)
    with about("backbone"):
        backbone = _make_backbone(job, corpora)
    heads, tasks = _make_heads(job, corpora), []
    for name, spec in job.tasks.items():
        options = {key: getattr(spec, key) for key in TaskOptions.model_fields}
        task = Task(name, corpora[name].reader, {h: heads[h] for h in spec.heads}, **options)
        task.corpus = corpora[name]
        tasks.append(task)
    settings = {key: value for key, value in job.trainer if key in job.trainer.model_fields_set}
    teachers = [Distillation(head, **spec.given()) for head, spec in job.teachers().items()]
    settings["callbacks"] = [*teachers, *job.trainer.callbacks, *callbacks]
    return MultiHeadTrainer.of(Request(backbone, tasks, settings, earlier_of(job), began=began))


def _make_backbone(job: Job, corpora: Mapping[str, Corpus]) -> Backbone:
    spec = job.backbone
    options = spec.given(leaving=("type", "pretrained", "tokenizer", "lowercase"))
    if spec.pretrained:
        return load_backbone(spec.pretrained, **options)
    if spec.type == "transformer":
        options.pop("revision", None)  # With no `pretrained`, it is the tokenizer's.
    if job.earlier:
        earlier = Manifest.open(job.earlier.model, allow_plugins=True)
        saved = earlier.backbone
        if spec.type == "transformer" or same_type(saved.type, spec.type):
            # The rate for attention is a backbone's own only until `dropout` sets both.
            reset = "dropout" in options and saved.type == "transformer"
            options = saved.options | ({"attention_dropout": None} if reset else {}) | options
        if spec.type == "transformer":
            if is_plugin(saved.type) and not job.earlier.allow_plugins:
                raise PalmError(
                    f"{earlier.folder} names plug-in code: {saved.type}. If you trust it, set "
                    "`start_from.allow_plugins: true`."
                )
            return earlier.make(Part(type=saved.type, options=options), BACKBONES, Backbone)
    cls = find_class(spec.type, BACKBONES, Backbone)
    vocab_size = next((one.reader.tokenizer.vocab_size for one in corpora.values()), None)
    return construct(cls, **{"vocab_size": vocab_size, **options})


def _make_heads(job: Job, corpora: Mapping[str, Corpus]) -> dict[str, Head]:
    specs = [(task, *head) for task, spec in job.tasks.items() for head in spec.heads.items()]
    heads: dict[str, Head] = {}
    for task, name, spec in sorted(specs, key=lambda item: item[2].share is not None):
        target = corpora[task].targets[name]
        with about(f"tasks.{task}.heads.{name}"):
            if spec.share:
                heads[name] = Shared(heads[spec.share], target, weight=spec.weight)
            else:
                heads[name] = construct(head_class(spec.type), target, **head_options(job, spec))
    return heads
