"""The bodies of the server's requests and replies, as its OpenAPI document describes them."""

import json
from collections.abc import Collection, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from palm.files.strict_json import strict_json
from palm.inference.predictor import Answer, Predictor
from palm.plugins import name_class
from palm.readers.reader import Reader
from palm.release import version
from palm.serving.options import Limits
from palm.targets import TARGETS
from palm.targets.protocols import Ranks, offers

_ROW = {
    "anyOf": [
        {"type": "string"},
        {"type": "array", "items": {"type": "string"}},
        {"type": "object"},
    ]
}
_Names = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1}),
]


class PredictRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"inputs": ["a flight to new york"]}]}
    )

    # Rows are checked by the readers, whose errors name the row and the column.
    inputs: list[Any] = Field(
        description="Rows: each a text, a list of words, or an object of columns, whose `id` "
        "comes back with its answer.",
        json_schema_extra={"items": _ROW},  # type: ignore[dict-item]
    )
    task: _Names | None = Field(
        default=None, description="One task or several; by default, every task that can read a row."
    )
    heads: _Names | None = Field(
        default=None, description="One head or several, which alone answer. In place of `task`."
    )
    top_k: int | None = Field(
        default=None,
        ge=1,
        strict=True,
        description="A head that ranks labels adds its best as `top`.",
    )


class Predictions(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="For each row: by head, and its `id`.")
    warnings: list[str] = Field([], description="Present if rows were cut, repaired or unreadable.")


class Problem(BaseModel):
    detail: str


class Health(BaseModel):
    status: str = "ok"


class HeadInfo(BaseModel):
    task: str
    type: str
    labels: list[Any] | None
    ranks: bool = Field(description="Whether `top_k` adds its best labels.")


class TaskInfo(BaseModel):
    columns: list[str] = Field(description="What a row needs. `text` and `text_pair` stand in.")
    optional_columns: list[str] = Field(description="A second text that a row may have.")
    max_length: int
    auxiliary: bool = Field(description="If so, it answers only when a request names it.")


class ModelInfo(BaseModel):
    checksum: str | None = Field(description="That of its `palm.json`, which covers every file.")
    version: str = Field(description="Of the palm that serves it.")
    heads: dict[str, HeadInfo]
    tasks: dict[str, TaskInfo]
    dev_scores: dict[str, dict[str, float | None]] = Field(description="By head and metric.")
    limits: Limits


def describe_predictor(predictor: Predictor, limits: Limits) -> ModelInfo:
    heads, tasks, manifest = {}, {}, predictor.manifest
    for task, codec in predictor.codecs.items():
        reader, columns = codec.reader, columns_of(codec.reader)
        tasks[task] = TaskInfo(
            columns=columns,
            optional_columns=[reader.text_pair] if reader.text_pair and len(columns) < 2 else [],
            max_length=reader.max_length,
            auxiliary=codec.auxiliary,
        )
        for head, target in codec.targets.items():
            heads[head] = HeadInfo(
                task=task,
                type=name_class(type(target), TARGETS)[0],
                labels=getattr(target, "labels", None),
                ranks=offers(target, Ranks),
            )
    return ModelInfo(
        checksum=manifest.checksum if manifest else None,
        version=version(),
        heads=heads,
        tasks=tasks,
        dev_scores=manifest.dev_scores() if manifest else {},
        limits=limits,
    )


def columns_of(reader: Reader) -> list[str]:
    return [name for name in (reader.text or "text", reader.joined_pair) if name]


def with_ids(
    answers: Sequence[Answer], rows: Sequence[Any], heads: Collection[str]
) -> list[dict[str, Any]]:
    """Each answer after its row's `id`, which gives way to a head of that name, as in `--keep`."""
    name = "id"
    while name in heads:
        name = f"input_{name}"
    return [
        {name: _finite(row["id"]), **answer} if isinstance(row, dict) and "id" in row else answer
        for row, answer in zip(rows, answers, strict=True)
    ]


def to_json(content: Any) -> str:
    return json.dumps(content, allow_nan=False, separators=(",", ":"))


def _finite(value: Any) -> Any:
    """Python writes a missing number as NaN, which a reply cannot hold."""
    return value if isinstance(value, str | int) else json.loads(strict_json(value))
