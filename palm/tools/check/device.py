"""Proof that a device trains as the CPU does: a few updates of a small encoder on both."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from palm import runtime
from palm.attrs import Arrays
from palm.backbones.transformer import Transformer
from palm.heads import Classify, Tag
from palm.kernels import device_attention
from palm.model.placing import on_device
from palm.model.state import assign
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.runtime import paddle
from palm.training.learner import NotFiniteError
from palm.training.task import Task
from palm.training.trainer import Trainer

UPDATES, _UNTIMED = 6, 2
_BATCH, _WORDS, _HEADS, _HEAD_SIZE = 16, 200, 2, 64
_VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(_WORDS))]
_DTYPES = {"fp32": paddle.float32, "bf16": paddle.bfloat16, "fp16": paddle.float16}
_MOST_FULL_GAP, _MOST_HALF_GAP = 0.01, 0.1
_SPREAD = 0.08
"""Of the first weights. At the usual 0.02, attention is so even that wrong scores would pass."""
_SETTINGS: dict[str, Any] = {
    "steps": UPDATES,
    "batch_size": _BATCH,
    "learning_rate": 1e-3,
    # With the usual epsilon, AdamW would turn the rounding of a gradient near 0 into a whole step.
    "optimizer": {"type": "adamw", "epsilon": 1e-3},
}


@dataclass(frozen=True)
class Trial:
    """The updates in one precision.

    Args:
        gap: How far its weights end from the CPU's, as a share of how far those have moved. None
            if they are not finite, or the updates failed.
        error: Why they failed, if they did.
    """

    precision: str
    attention: str
    gap: float | None
    allowed: float
    tokens_per_second: float
    error: str | None = None

    @property
    def passed(self) -> bool:
        return self.gap is not None and self.gap <= self.allowed


@dataclass(frozen=True)
class DeviceReport:
    """`precision` is what a job would train in. There is a trial of that, and one of float32."""

    device: str
    precision: str
    trials: list[Trial]
    passed: bool


class _Run(NamedTuple):
    start: Arrays
    end: Arrays | None
    precision: str
    attention: str
    tokens_per_second: float
    error: str | None = None


def check_device(name: str) -> DeviceReport:
    with on_device(name), TemporaryDirectory(prefix="palm-check-") as folder:
        device = str(paddle.get_device())
        (vocabulary := Path(folder, "vocab.txt")).write_text("\n".join(_VOCABULARY) + "\n")
        reference = _train(vocabulary, None, device="cpu", precision="fp32", kernels="plain")
        runs = [_train(vocabulary, reference.start, device=device, precision="auto")]
        if runs[0].precision != "fp32":
            runs.append(_train(vocabulary, reference.start, device=device, precision="fp32"))
    trials = [_judge(run, reference) for run in runs]
    return DeviceReport(device, runs[0].precision, trials, all(one.passed for one in trials))


def _train(vocabulary: Path, start: Arrays | None, **settings: str) -> _Run:
    """Without dropout and from given weights, as each device has random numbers of its own."""
    runtime.set_device(settings["device"])
    runtime.seed(0)
    sizes = {"hidden_size": _HEADS * _HEAD_SIZE, "attention_heads": _HEADS, "layers": 2}
    options: dict[str, Any] = {**sizes, "initializer_range": _SPREAD, "dropout": 0.0}
    backbone = Transformer(vocab_size=len(_VOCABULARY), **options)
    heads = {"class": Classify("class", dropout=0.0), "tags": Tag("tags", dropout=0.0)}
    task = Task("trial", Reader(Tokenizer.load(vocabulary), text="tokens"), heads, train=_rows())
    trainer = Trainer(backbone, task, **_SETTINGS, **settings)
    parameters = dict(trainer.model.named_parameters())
    for name, weights in (start or {}).items():
        assign(parameters[name], weights)
    start = start or {name: parameter.numpy() for name, parameter in parameters.items()}
    precision = trainer.learner.precision.name
    method = device_attention.choose(_DTYPES[precision], _HEAD_SIZE)
    attention = method.__name__.replace("_", " ") if method else trainer.learner.kernels.name
    try:
        ends, tokens = zip(
            *[(time.perf_counter(), u.tokens) for u in trainer.updates()], strict=True
        )
    except Exception as error:  # A kernel that the device lacks may raise any built-in kind.
        return _Run(start, None, precision, attention, 0.0, _reason(error))
    end = {name: parameter.numpy() for name, parameter in parameters.items()}
    speed = sum(tokens[_UNTIMED:]) / (ends[-1] - ends[_UNTIMED - 1])
    return _Run(start, end, precision, attention, speed)


def _reason(error: Exception) -> str:
    if isinstance(error, NotFiniteError):
        return "A loss or gradient is not finite."
    # Paddle's summary comes after its C++ traceback.
    return " ".join(str(error).split())[-300:] or type(error).__name__


def _rows() -> list[dict[str, object]]:
    """Of several lengths, so that there is padding. A word's number decides its labels."""
    draw = np.random.default_rng(0)
    texts = [draw.integers(_WORDS, size=draw.integers(4, 40)) for _ in range(UPDATES * _BATCH)]
    return [
        {
            "tokens": [f"w{word}" for word in words],
            "class": "ab"[words[0] % 2],
            "tags": ["O" if word % 4 else "B-x" for word in words],
        }
        for words in texts
    ]


def _judge(run: _Run, reference: _Run) -> Trial:
    assert reference.end, reference.error
    gap = run.end and _distance(run.end, reference.end) / _distance(reference.start, reference.end)
    allowed = _MOST_FULL_GAP if run.precision == "fp32" else _MOST_HALF_GAP
    finite = gap if isinstance(gap, float) and math.isfinite(gap) else None
    return Trial(run.precision, run.attention, finite, allowed, run.tokens_per_second, run.error)


def _distance(weights: Arrays, others: Arrays) -> float:
    return math.hypot(*(np.linalg.norm(weights[name] - others[name]) for name in weights))
