"""A job's backbone, heads and trainer."""

from collections.abc import Mapping, Sequence
from typing import Any

from palm import runtime
from palm.backbones import BACKBONES
from palm.backbones.backbone import Backbone
from palm.backbones.pretrained import load_backbone
from palm.config.schema import HeadSpec, Job, TaskOptions
from palm.datasets.corpus import Corpus
from palm.errors import PalmError, about
from palm.heads import Head
from palm.heads.shared import Shared
from palm.inference.manifest import Manifest
from palm.job.data import kept_heads, kept_names, same_type
from palm.job.head_keys import head_class
from palm.job.revisions import head_options
from palm.job.teachers import make_teachers
from palm.plugins import construct, find_class, is_plugin
from palm.training.callbacks import Callback
from palm.training.task import Task
from palm.training.trainer import MultiHeadTrainer


def build_trainer(
    job: Job, corpora: Mapping[str, Corpus], callbacks: Sequence[Callback] = ()
) -> MultiHeadTrainer:
    """The trainer of a job whose data `read_data` has read."""
    with about("trainer.device"):
        runtime.set_device(job.trainer.device)
    runtime.seed(job.trainer.seed)
    with about("backbone"):
        backbone = _make_backbone(job, next(iter(corpora.values())).reader.tokenizer.vocab_size)
    heads = _make_heads(job, corpora)
    tasks = []
    for name, spec in job.tasks.items():
        options = {key: getattr(spec, key) for key in TaskOptions.model_fields}
        if job.format_version == 1:
            options["private_layers"] = spec.private_layers or 0
        task = Task(name, corpora[name].reader, {h: heads[h] for h in spec.heads}, **options)
        task.corpus = corpora[name]
        tasks.append(task)
    # In version 1 every default was the setting's own; since then some follow from the data.
    written = job.trainer.model_fields_set
    settings = {
        key: value for key, value in job.trainer if key in written or job.format_version == 1
    }
    settings["callbacks"] = [*make_teachers(job), *job.trainer.callbacks, *callbacks]
    trainer = MultiHeadTrainer(backbone, tasks, **settings)
    if job.start_from:
        with about("start_from"):
            trainer.load_parts(job.start_from.model, kept_names(job), job.start_from.rename)
    if job.extend:
        with about("extend"):
            trainer.extend(**job.extend.model_dump())
    return trainer


def _make_backbone(job: Job, vocab_size: int) -> Backbone:
    spec = job.backbone
    options = spec.given(leaving=("type", "pretrained", "tokenizer", "lowercase"))
    if spec.pretrained:
        if job.format_version == 1:
            options["pooling"] = options.get("pooling") or "mean"
        return load_backbone(spec.pretrained, **options)
    if spec.type == "transformer":
        options.pop("revision", None)  # With no `pretrained`, it is the tokenizer's.
    if job.earlier:
        earlier = Manifest.open(job.earlier.model, allow_plugins=True)
        saved = earlier.backbone
        if spec.type == "transformer" or same_type(saved["type"], spec.type):
            # The rate for attention is a backbone's own only until `dropout` sets both.
            reset = "dropout" in options and saved["type"] == "transformer"
            options = saved["options"] | ({"attention_dropout": None} if reset else {}) | options
        if spec.type == "transformer":
            if is_plugin(saved["type"]) and not job.earlier.allow_plugins:
                raise PalmError(
                    f"{earlier.folder} names plug-in code: {saved['type']}. If you trust it, set "
                    "`start_from.allow_plugins: true`."
                )
            return earlier.make({**saved, "options": options}, BACKBONES, Backbone)
    cls = find_class(spec.type, BACKBONES, Backbone)
    return construct(cls, **{"vocab_size": vocab_size, **options})


def _make_heads(job: Job, corpora: Mapping[str, Corpus]) -> dict[str, Head]:
    kept = kept_heads(job)
    specs = [(task, *head) for task, spec in job.tasks.items() for head in spec.heads.items()]
    heads: dict[str, Head] = {}
    for task, name, spec in sorted(specs, key=lambda item: item[2].share is not None):
        target = corpora[task].targets[name]
        with about(f"tasks.{task}.heads.{name}"):
            if spec.share:
                heads[name] = Shared(heads[spec.share], target, weight=spec.weight)
            else:
                options = _inherited(kept.get(name), spec) | head_options(job, spec)
                heads[name] = construct(head_class(spec.type), target, **options)
    return heads


def _inherited(kept: Mapping[str, Any] | None, spec: HeadSpec) -> dict[str, Any]:
    """A kept head's options, so that it has the same shape unless the job says otherwise."""
    options = kept["layer"]["options"] if kept else {}
    return {key: options[key] for key in options.keys() - spec.model_fields_set - {"weight"}}
