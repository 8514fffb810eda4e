"""What the page asks and gets: each head's answer to a typed text, with its own warnings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from palm.serving.batcher import Reply
from palm.serving.messages import ModelInfo, PredictRequest
from palm.targets.target import Prediction

_TOP_LABELS = 5
_IN_PLAIN_WORDS = {
    r"^rows cut to (\d+) tokens.*": r"The text is too long for this head, which read \1 tokens",
    r"^questions cut to (\d+) tokens": r"The question is too long, and was cut to \1 tokens",
    r"^rows of which most tokens are not.*": "Most of the text is not in the model's vocabulary",
    r"^rows with ": "The text has ",
    r"^rows of over (\d+) words, ": r"The text has over \1 words, and was ",
}
"""A reader's notes count the rows of a file, and here there is one text."""


class TryRequest(BaseModel):
    texts: list[str] = Field(min_length=1, max_length=2)


@dataclass(frozen=True)
class HeadAnswer:
    name: str
    answer: Prediction | None
    warnings: list[str]
    error: str | None = None


def request_for(task: str, texts: Sequence[str], model: ModelInfo) -> PredictRequest | None:
    """None if the task needs more texts."""
    reads = model.tasks[task]
    if len(texts) < len(reads.columns):
        return None
    row = dict(zip([*reads.columns, *reads.optional_columns], texts, strict=False))
    ranks = any(model.heads[head].ranks for head in _heads(task, model))
    return PredictRequest(inputs=[row], task=[task], top_k=_TOP_LABELS if ranks else None)


def answered(task: str, model: ModelInfo, reply: Reply) -> Iterator[HeadAnswer]:
    for head in _heads(task, model):
        own = [note for note in reply.source.notes if "the head " not in note or repr(head) in note]
        yield HeadAnswer(head, reply.predictions[0][head], [_plain(note) for note in own])


def unanswered(
    task: str, model: ModelInfo, *, warning: str | None = None, error: str | None = None
) -> list[HeadAnswer]:
    return [HeadAnswer(h, None, [warning] if warning else [], error) for h in _heads(task, model)]


def _heads(task: str, model: ModelInfo) -> list[str]:
    return [name for name, head in model.heads.items() if head.task == task]


def _plain(note: str) -> str:
    for pattern, words in _IN_PLAIN_WORDS.items():
        note = re.sub(pattern, words, note)
    return f"{note[:1].upper()}{note[1:]}."
