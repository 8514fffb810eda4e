"""The bodies of the server's requests and replies, as its OpenAPI document describes them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from palm.inference.predictor import Predictor
from palm.plugins import name_class
from palm.serving.limits import Limits
from palm.targets import TARGETS

_ROW = {
    "anyOf": [
        {"type": "string"},
        {"type": "array", "items": {"type": "string"}},
        {"type": "object"},
    ]
}


class PredictRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"inputs": ["a flight to new york"]}]}
    )

    # Rows are checked by the readers, whose errors name the row and the column.
    inputs: list[Any] = Field(
        description="Rows: each a text, a list of words, or an object of columns.",
        json_schema_extra={"items": _ROW},  # type: ignore[dict-item]
    )
    task: str | list[str] | None = Field(
        None, description="One task or several; by default, every task that can read a row."
    )


class Predictions(BaseModel):
    predictions: list[dict[str, dict[str, Any]]] = Field(description="For each row, by head.")
    warnings: list[str] = Field([], description="Present if rows were cut or repaired.")


class Problem(BaseModel):
    detail: str


class Health(BaseModel):
    status: str = "ok"


class HeadInfo(BaseModel):
    task: str
    type: str
    labels: list[Any] | None


class TaskInfo(BaseModel):
    columns: list[str] = Field(description="What a row needs. `text` and `text_pair` stand in.")
    max_length: int
    auxiliary: bool = Field(description="If so, it answers only when a request names it.")


class ModelInfo(BaseModel):
    heads: dict[str, HeadInfo]
    tasks: dict[str, TaskInfo]
    limits: Limits


def describe_predictor(predictor: Predictor, limits: Limits) -> ModelInfo:
    heads, tasks = {}, {}
    for task, route in predictor.routes.items():
        reader = route.reader
        columns = [name for name in (reader.text or "text", reader.joined_pair) if name]
        tasks[task] = TaskInfo(
            columns=columns, max_length=reader.max_length, auxiliary=route.auxiliary
        )
        for head, target in route.targets.items():
            kind = name_class(type(target), TARGETS)[0]
            heads[head] = HeadInfo(task=task, type=kind, labels=getattr(target, "labels", None))
    return ModelInfo(heads=heads, tasks=tasks, limits=limits)
