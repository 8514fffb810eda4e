"""`check_head`: one call that tests a head on a tiny encoder."""

import copy
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from palm import runtime
from palm.attrs import IGNORE, TOKENS, Arrays
from palm.backbones.backbone import Tensors
from palm.backbones.transformer import Transformer
from palm.datasets.codec import Codec
from palm.datasets.corpus import Rules
from palm.errors import PalmError
from palm.heads import Head
from palm.inference.manifest import Manifest
from palm.inference.passes import run_examples
from palm.model.model import Model
from palm.model.storage import load_model
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets.protocols import MakesSamples, offers
from palm.targets.target import Target
from palm.training.callbacks.callback import Callback, Training
from palm.training.task import Task
from palm.training.trainer import Trainer

__all__ = ["check_head"]

_NAME = "checked"
_MORE_PADDING = 3
_TEXTS = (
    *("red fox", "old grey owl", "tall green pine tree", "cold clear deep blue lake"),
    *("warm sand", "slow brown river", "far high white peak", "soft wet dark spring moss"),
)


def check_head(
    head: Head | type[Head],
    rows: Sequence[Mapping[str, Any]] | None = None,
    *,
    score: float = 0.95,
    steps: int = 200,
    **reader: Any,
) -> None:
    """Train a copy of a head on a few rows, and raise AssertionError with all that is wrong.

    Args:
        head: A head that is in no model yet, or its class.
        rows: Labelled rows, as in a data file. A built-in target, or a subclass, needs none.
        score: What the target's own metric must reach on those rows.
        steps: The most updates that this may take.
        reader: Keys of the reader, such as the `text` column.
    """
    if head.built_on:
        raise PalmError("This head is already part of a model. Give check_head a new one.")
    own: Any = head() if isinstance(head, type) else copy.deepcopy(head)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        task = _make_task(own, _rows_for(own.target) if rows is None else rows, reader, folder)
        trainer = _make_trainer(task, steps, watch := _GradientWatch())
        reached = _overfit(trainer, own.target, score)
        problems = [
            *(f"gradients: {problem}" for problem in watch.problems(trainer.model)),
            *(f"padding: {problem}" for problem in _padding_problems(trainer, task)),
            *(f"unlabelled rows: {problem}" for problem in _label_problems(trainer, task)),
            *(f"saving: {problem}" for problem in _saving_problems(trainer, task, folder)),
        ]
    if not _meets(own.target, reached, score):
        problems.append(
            f"overfitting: after {steps} updates, {own.target.metric} on the training rows is "
            f"{reached:.3f}, short of {score}. Does the loss train what `forward` gives?"
        )
    if problems:
        raise AssertionError("\n  ".join([f"{type(own).__name__} fails check_head:", *problems]))


def _rows_for(target: Target) -> list[dict[str, Any]]:
    paired = target.paired
    if not offers(target, MakesSamples):
        raise PalmError(f"check_head cannot make rows for {type(target).__name__}. Give some.")
    rows = target.sample_rows(_TEXTS)
    if not paired:
        return rows
    pairs = ({"text": text, "text_pair": text.split()[0]} for text in _TEXTS)
    return [pair | row for pair, row in zip(pairs, rows, strict=False)]


def _make_task(
    head: Head, rows: Sequence[Mapping[str, Any]], keys: Mapping[str, Any], folder: Path
) -> Task:
    data, vocabulary = folder / "rows.jsonl", folder / "vocab.txt"
    content = "".join(json.dumps(dict(row), ensure_ascii=False) + "\n" for row in rows)
    data.write_text(content, encoding="utf-8")
    letters = sorted(set("".join(content.split())))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *re.findall(r"\w+", content), *letters]
    pieces += [f"##{letter}" for letter in letters]
    vocabulary.write_text("\n".join(dict.fromkeys(pieces)) + "\n", encoding="utf-8")
    reader = Reader(Tokenizer.load(vocabulary, lowercase=False), **keys)
    task = Task(_NAME, reader, {_NAME: head}, train=data, dev=data)
    # It is scored on its training rows on purpose.
    task.corpus.rules = Rules(separates_duplicates=False)
    return task


def _make_trainer(task: Task, steps: int, watch: Callback) -> Trainer:
    reader = task.corpus.reader
    runtime.seed(0)
    backbone = Transformer(
        vocab_size=reader.tokenizer.vocab_size,
        hidden_size=32,
        layers=1,
        attention_heads=2,
        max_positions=max(reader.max_length, 512) + _MORE_PADDING,
        dropout=0.0,
    )
    return Trainer(
        backbone,
        task,
        steps=steps,
        learning_rate=5e-3,
        head_learning_rate=1e-2,
        schedule="constant",
        warmup=0,
        kernels="plain",
        # Loading builds heads from seed 0, which would restore by luck what was never saved.
        seed=1,
        callbacks=[watch],
    )


def _overfit(trainer: Trainer, target: Target, score: float) -> float:
    for update in trainer.updates():
        if update.step % 10 == 0 and _meets(
            target, trainer.evaluate()[_NAME][target.metric], score
        ):
            break
    return trainer.evaluate()[_NAME][target.metric]


def _meets(target: Target, reached: float, score: float) -> bool:
    return reached <= score if target.lower_is_better(target.metric) else reached >= score


class _GradientWatch(Callback):
    """Watches every update, since a layer below one that starts at zero gets zeros at first."""

    def __init__(self) -> None:
        self.reached: set[str] = set()

    def before_update(self, trainer: Training, task: Task, gradients: Tensors) -> None:
        fresh = gradients.keys() - self.reached
        self.reached |= {name for name in fresh if gradients[name].numpy().any()}

    def problems(self, model: Model) -> Iterator[str]:
        for name, parameter in model.heads[_NAME].named_parameters():
            if not parameter.stop_gradient and f"heads.{_NAME}.{name}" not in self.reached:
                yield f"{name} never gets one. Use it on the way to the loss, or remove it."
        if not any(name.startswith("backbone.") for name in self.reached):
            yield "none reaches the backbone. Is an input detached, or turned into an array?"


def _padding_problems(trainer: Trainer, task: Task) -> Iterator[str]:
    rows = np.arange(len(task.corpus.train or ()))
    hook = trainer.model.backbone.register_forward_post_hook(_fill_padding)
    outputs = [_outputs(trainer.model, task.codec, task, together=t) for t in (False, True)]
    parts = [rows] if task.heads[_NAME].compares_rows else list(rows.reshape(-1, 1))
    apart = [_losses(trainer, task, part, padding=0) for part in parts]
    together = _losses(trainer, task, rows, padding=_MORE_PADDING)
    hook.remove()
    for name in _differing(*outputs):
        yield (
            f"the output {name!r} changes with a row's padding or its neighbours. Read the "
            "input `mask`, and use nothing random outside training."
        )
    for name, loss in together.items():
        if not np.allclose(loss, sum(part[name] for part in apart), rtol=1e-3, atol=1e-4):
            yield (
                f"the {name} of a padded batch is not the total of its rows'. Give a sum over "
                "the real labels, and their count."
            )


def _fill_padding(backbone: Transformer, inputs: Any, outputs: Tensors) -> Tensors:
    """This encoder's zeros would hide a missing mask, which another backbone would reveal."""
    padding = (outputs["mask"] == 0).astype("float32").unsqueeze(-1)
    return {**outputs, "tokens": outputs["tokens"] + 10 * padding}


def _label_problems(trainer: Trainer, task: Task) -> Iterator[str]:
    rows = np.arange(len(task.corpus.train or ()))
    if not task.heads[_NAME].target.label:
        return
    for name, loss in _losses(trainer, task, rows, padding=0, labelled=False).items():
        if loss.any():
            yield f"the {name} has a sum or a count with no labels. Skip palm.IGNORE and NaN."


def _saving_problems(trainer: Trainer, task: Task, folder: Path) -> Iterator[str]:
    before = _outputs(trainer.model, task.codec, task, together=True)
    try:
        trainer.save(folder / "model")
        model, codecs = load_model(Manifest.open(folder / "model", allow_plugins=True))
    except PalmError as error:
        yield str(error)
        return
    model.backbone.use_kernels(trainer.learner.kernels)
    for name in _differing(before, _outputs(model, codecs[_NAME], task, together=True)):
        yield (
            f"the output {name!r} differs once the model is loaded. Keep state in parameters, "
            "buffers or extra state, and pass the head's options by keyword."
        )


def _outputs(model: Model, codec: Codec, task: Task, *, together: bool) -> list[Arrays]:
    """Each window's outputs, from one batch with more padding than it needs, or from its own."""

    def run(inputs: Arrays, heads: Sequence[str]) -> dict[str, Arrays]:
        return model.predict(_pad(inputs, codec.reader, _MORE_PADDING * together), heads)

    work = [(codec, example) for example in task.corpus.held_out["dev"].examples]
    answers = run_examples(run, work, len(work) if together else 1)
    return [window for answer in answers for window in answer[_NAME]]


def _differing(first: Sequence[Arrays], second: Sequence[Arrays]) -> list[str]:
    names = {
        name
        for ours, theirs in zip(first, second, strict=True)
        for name, array in ours.items()
        if array.shape != theirs[name].shape or not np.allclose(array, theirs[name], 1e-3, 1e-4)
    }
    return sorted(names)


def _losses(
    trainer: Trainer, task: Task, rows: np.ndarray, *, padding: int, labelled: bool = True
) -> dict[str, np.ndarray]:
    """Each loss's sum and count over some rows, with dropout off."""
    attrs, totals = task.heads[_NAME].target.label_attrs, dict[str, np.ndarray]()
    for batch in trainer.batches(task, rows, 0):
        labels = {}
        for name, array in batch.labels[_NAME].items():
            blank = np.nan if array.dtype.kind == "f" else IGNORE
            widths = [(0, padding * (axis == TOKENS)) for axis in attrs[name].shape]
            kept = array if labelled else np.full_like(array, blank)
            labels[name] = np.pad(kept, widths, constant_values=blank)
        inputs = _pad(batch.inputs, task.corpus.reader, padding)
        for name, loss in trainer.program(_NAME, "eval")(inputs, {_NAME: labels}).losses.items():
            key = f"loss {name.partition('.')[2]}".strip()
            totals[key] = totals.get(key, 0) + np.array([loss.sum.item(), loss.count.item()])
    return totals


def _pad(inputs: Arrays, reader: Reader, count: int) -> Arrays:
    return {
        name: np.pad(array, [(0, 0), (0, count)], constant_values=reader.padding(name))
        for name, array in inputs.items()
    }
