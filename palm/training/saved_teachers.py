"""Opening and loading a teacher that lies in a folder: palm's own, or a fine-tuned model."""

import math
from pathlib import Path

import numpy as np

from palm.attrs import Arrays
from palm.backbones.pretrained import load_backbone
from palm.backbones.pretrained_heads import read_head
from palm.config.schema import TeacherSpec
from palm.datasets.rows import sample
from palm.errors import PalmError
from palm.heads.layers import ACTIVATIONS
from palm.inference.manifest import Manifest
from palm.kernels import choose_kernels
from palm.model.model import to_tensors
from palm.model.opening import open_predictor
from palm.runtime import paddle
from palm.supervision.fine_tuned import OUTPUT, FineTuned, is_fine_tuned
from palm.supervision.soft_labels import TeacherHead, choose_head
from palm.supervision.sources import Loaded
from palm.targets import LabelSets, Tags, Values
from palm.training.task import Task

_TEXTS_FOR_SCALE = 64


def open_teacher(
    spec: TeacherSpec, task: Task, head: str, *, may_rescale: bool
) -> tuple[Manifest | FineTuned, str]:
    """The model, with the name of its head that teaches.

    Args:
        may_rescale: Whether no other head, and no earlier model, depends on this head's scale.
    """
    assert spec.model
    if not is_fine_tuned(spec.model):
        manifest = Manifest.open(spec.model, allow_plugins=spec.allow_plugins)
        return manifest, choose_head(list(manifest.heads()), head, spec.head)
    if spec.head or spec.allow_plugins:
        key = "head" if spec.head else "allow_plugins"
        raise PalmError(f"`{key}` is for palm's own models, and {spec.model} is none. Remove it.")
    corpus, target = task.corpus, task.corpus.targets[head]
    listed = "labels" in corpus.written[head]
    model = FineTuned.open(spec.model, target, corpus.reader, has_listed_labels=listed)
    # Loaded here too, so that `check` refuses weights that are missing or do not fit.
    loaded = load_fine_tuned(model)
    has_scale = "mean" in corpus.written[head] or corpus.files.keys() & {"train", "weak"}
    if isinstance(target, Values) and may_rescale and not has_scale:
        _standardise(target, task, head, loaded)
    return model, OUTPUT


def take_thresholds(task: Task, head: str, model: Manifest | FineTuned, output: str) -> bool:
    """A multilabel head with no labels learns its teacher's scores, so it needs its thresholds."""
    corpus, target = task.corpus, task.corpus.targets[head]
    has_own = corpus.has_dev(head) or "threshold" in corpus.written[head]
    if not isinstance(target, LabelSets) or target.rows or has_own:
        return False
    target.calibration = model.calibration(output) if isinstance(model, Manifest) else {}
    return True


def load_saved(folder: Path) -> Loaded:
    predictor = open_predictor(folder, allow_plugins=True)
    return Loaded(predictor.codecs, predictor.runtime)


def load_fine_tuned(model: FineTuned) -> Loaded:
    target = model.codec.targets[OUTPUT]
    head = read_head(model.folder, "tag" if isinstance(target, Tags) else "classify")
    outputs = len(getattr(target, "labels", ())) or 1
    if head is None or head.output[1].size != outputs:
        raise PalmError(
            f"The weights in {model.folder} have no classifier with the {outputs} outputs that its "
            "settings name. Save or copy the model again."
        )
    backbone = load_backbone(model.folder, pooling="first")
    backbone.use_kernels(choose_kernels("auto"))
    backbone.eval()

    def linear(vectors: paddle.Tensor, arrays: tuple[np.ndarray | None, ...]) -> paddle.Tensor:
        return paddle.nn.functional.linear(vectors, *map(paddle.to_tensor, arrays))

    @paddle.no_grad()
    def runtime(inputs: Arrays, heads: tuple[str, ...]) -> dict[str, Arrays]:
        vectors = backbone(to_tensors(inputs))["tokens"]
        if head.dense and head.activation:
            vectors = ACTIVATIONS[head.activation](linear(vectors[:, 0], head.dense))
        logits = linear(vectors, head.output).numpy()
        is_value = isinstance(target, Values)
        return {OUTPUT: {"values": logits[:, 0]} if is_value else {"logits": logits}}

    return Loaded(model.codecs(), runtime)


def _standardise(target: Values, task: Task, head: str, model: Loaded) -> None:
    """With no labels, the mean and the deviation are those of the teacher's values.

    They are rounded, so that a run that is resumed on another processor finds the same.
    """
    theirs, texts = TeacherHead(OUTPUT, model.codecs, task.codec, head), task.corpus.unlabelled
    values = [
        theirs.target.decode(outputs, read)["value"]
        for rows in (sample([texts], _TEXTS_FOR_SCALE, seed=0) if texts else ())
        for examples in rows.examples()
        for read, outputs in theirs.run(examples, model, by_word=False)
    ]
    if values and (deviation := float(np.std(values))):
        digits = 1 - math.floor(math.log10(deviation))
        target.mean, target.scale = round(float(np.mean(values)), digits), round(deviation, digits)
