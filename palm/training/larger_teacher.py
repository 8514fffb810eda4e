"""A head's task on a larger encoder, which is trained only in order to label text."""

from typing import Any

import numpy as np

from palm import hub
from palm.attrs import Arrays
from palm.backbones.pretrained import load_backbone
from palm.datasets.rows import sample
from palm.heads.head import Start
from palm.heads.shared import Shared
from palm.model.frozen import frozen_vectors
from palm.model.model import Model
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.supervision.probe import MOST_ROWS
from palm.supervision.sources import Loaded
from palm.training.labelling import as_teacher
from palm.training.recipe import Recipe, Request
from palm.training.self_training import lacking_labels, texts_needed
from palm.training.task import Task

_SAME_SETTINGS = ("seed", "device", "threads", "precision", "kernels")


def request_for(encoder: str, recipe: Recipe, task: Task, name: str) -> Request:
    """It reads the same files, and holds out the same rows."""
    corpus, head = task.corpus, task.heads[name]
    backbone = load_backbone(encoder)
    # The larger encoder has prompts of its own.
    chosen = [key for key in ("prefix", "pair_prefix") if corpus.reader.is_open(key)]
    keys = {key: value for key, value in corpus.reader.options().items() if key not in chosen}
    keys["max_length"] = min(keys["max_length"], backbone.max_length or keys["max_length"])
    if keys.get("window"):
        keys["window"] = min(keys["window"], keys["max_length"])
    reader = type(corpus.reader)(Tokenizer.load(encoder), **keys)
    target = type(head.target)(**head.target.options() | _descriptions(head.target))
    layer = head.owner if isinstance(head, Shared) else head
    own = {k: v for k, v in task.written[name].items() if k not in ("init_from", "weight")}
    files: dict[str, Any] = {k: split for k, split in corpus.files.items() if k != "test"}
    if corpus.dev_share:
        files |= {split: [dict(row) for row in corpus.rows(split)] for split in ("train", "dev")}
    larger = Task(task.name, reader, {name: type(layer)(target, **own)}, **files)
    settings = {key: getattr(recipe.settings, key) for key in _SAME_SETTINGS}
    # A probe on a larger encoder's frozen vectors does about as well as fine-tuning on few rows.
    is_probed = recipe.starts[name] is Start.SEMI_SUPERVISED_PROBE
    # The teacher is probed only if it has text enough to learn from by itself.
    is_probed &= lacking_labels(task, name) >= texts_needed(task, name)
    settings |= {"steps": 0} if is_probed else {"self_training": False}
    if not is_probed:
        larger.corpus.files = {k: v for k, v in larger.corpus.files.items() if k != "unlabelled"}
    return Request(backbone, [larger], settings)


def as_larger_teacher(model: Model, recipe: Recipe) -> Loaded:
    """A probe answers from the vectors that it was fitted on, which saves a pass over the text."""
    teacher = as_teacher(model, recipe.tasks)
    if recipe.steps:
        return teacher
    ((task, material),), (head,) = recipe.materials.items(), model.heads
    texts = sample(material.texts, MOST_ROWS, recipe.settings.seed)
    windows = [w for rows in texts for chunk in rows.examples() for e in chunk for w in e.windows]
    reader = recipe.tasks[task].corpus.reader
    if not windows:
        return teacher
    vectors = frozen_vectors(model.backbone, reader, windows)
    known = {tuple(window.ids): vector for window, vector in zip(windows, vectors, strict=True)}
    weight, bias = (parameter.numpy() for parameter in model.heads[head].output.parameters())

    def runtime(inputs: Arrays, heads: tuple[str, ...]) -> dict[str, Arrays]:
        padded = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
        keys = [tuple(ids[real == 1].tolist()) for ids, real in padded]
        if not all(key in known for key in keys):
            return teacher.runtime(inputs, heads)
        return {head: {"logits": np.array([known[key] for key in keys]) @ weight + bias}}

    return Loaded(teacher.codecs, runtime)


def check_encoder(encoder: str) -> None:
    """Refuse a mistyped name before any training."""
    hub.locate(encoder, weights=False)


def _descriptions(target: Any) -> dict[str, Any]:
    described = getattr(target, "descriptions", None)
    return {"labels": {name: described.get(name) for name in target.labels}} if described else {}
