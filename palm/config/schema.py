"""The keys of a job, apart from its `trainer` section."""

import os
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

from palm.config.memory_rows import MemoryRows
from palm.config.section import (
    Amount,
    Count,
    Name,
    Names,
    Number,
    Positive,
    Section,
    Share,
    Whole,
    by_type,
    invalid,
)
from palm.config.settings import Settings

FORMAT_VERSION = 2
"""Only a job of a later version is treated otherwise: it is refused."""

Labels = Annotated[list[str | bool | int | float], Field(min_length=1)]
Format = Literal[
    "tsv", "csv", "jsonl", "json", "parquet", "conll", "conllu", "squad", "text",
    "fasttext", "rasa", "parallel",
]  # fmt: skip
Fraction = Annotated[Number, Field(gt=0, lt=1)]


class BackboneSpec(Section):
    """What every backbone takes. A plug-in's other keys go to its constructor."""

    model_config = ConfigDict(extra="allow")
    type: Name = "transformer"
    pretrained: Name | None = None
    tokenizer: Name | None = None
    lowercase: bool | None = None
    dropout: Share | None = None


class TransformerSpec(BackboneSpec):
    model_config = ConfigDict(extra="forbid")
    revision: Name | None = None
    pooling: (
        Literal["mean", "first", "pooler", "max", "weighted_mean", "mean_sqrt_length", "last"]
        | None
    ) = None
    hidden_size: Count | None = None
    layers: Count | None = None
    attention_heads: Count | None = None
    intermediate_size: Count | None = None
    max_positions: Count | None = None


class ReaderSpec(Section):
    model_config = ConfigDict(extra="allow")
    type: Name = "text"
    text: Name | None = None
    text_pair: Name | None = None
    bi_encoder: bool | None = None
    max_length: Count | None = None
    window: Count | None = None
    stride: Count | None = None
    truncate: bool | None = None
    prefix: str | None = None
    pair_prefix: str | None = None
    max_question_length: Count | None = None
    mask_rate: Fraction | None = None
    format: Format | None = None
    columns: Names | None = None
    encoding: Name | None = None
    delimiter: Name | None = None
    quoting: bool | None = None
    header_line: Count | None = None
    decimal: Literal[".", ","] | None = None
    shape: Name | None = None
    marks: Names | None = None
    ignore: Names | None = None


class TextReaderSpec(ReaderSpec):
    model_config = ConfigDict(extra="forbid")


class TeacherSpec(Section):
    model: Name | None = None
    backbone: Name | None = None
    head: Name | None = None
    weight: Annotated[Number, Field(gt=0, le=1)] = 1.0
    final_weight: Annotated[Number, Field(ge=0, le=1)] = 0.0
    temperature: Positive = 1.0
    allow_plugins: bool = False

    @model_validator(mode="after")
    def _saved_or_to_train(self) -> "TeacherSpec":
        if not self.model and not self.backbone:
            fix = "Name a run, a model or a bundle, or give a larger encoder as `backbone`."
            raise invalid([(("model",), f"is missing. {fix}")])
        fields = type(self).model_fields
        idle = [key for key, value in self if key != "backbone" and value != fields[key].default]
        if self.backbone and idle:
            raise invalid([((key,), "has no effect beside `backbone`. Remove it.") for key in idle])
        return self


Teacher = Annotated[
    TeacherSpec | None, BeforeValidator(lambda v: {"model": v} if isinstance(v, str) else v)
]


class HeadSpec(Section):
    """What every head takes. Its type adds the keywords of its constructor and of its target's."""

    target_keys: ClassVar[tuple[str, ...]] = ("label", "labels")

    type: Name
    label: Name | None = None
    share: Name | None = None
    weight: Amount | dict[Name, Amount] = 1.0
    teacher: Teacher = None

    def target_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.given().items() if key in self.target_keys}

    def head_options(self) -> dict[str, Any]:
        return self.given(leaving=("type", "share", "teacher", "target", *self.target_keys))


class PluginHeadSpec(HeadSpec):
    """Its code is not run as the job is read, so its keys are checked when it is made."""

    model_config = ConfigDict(extra="allow")

    labels: Labels | None = None
    target: dict[str, Any] = {}

    def target_options(self) -> dict[str, Any]:
        return {**self.target, **super().target_options()}


AnyReader = Annotated[
    SerializeAsAny[ReaderSpec], by_type({"text": TextReaderSpec}, ReaderSpec, "text")
]
AnyBackbone = Annotated[
    SerializeAsAny[BackboneSpec],
    by_type({"transformer": TransformerSpec}, BackboneSpec, "transformer"),
    BeforeValidator(lambda value: {"pretrained": value} if isinstance(value, str) else value),
]


class TaskOptions(Section):
    """The keys of a task that are also keywords of `Task`."""

    mix_ratio: Annotated[Positive, Field(le=1e6)] | None = None
    auxiliary: bool = False
    batch_size: Count | None = None
    epochs: Annotated[Count | Positive, Field(le=1e8)] | None = None
    rate_scale: Positive | None = None
    private_layers: Whole | None = None
    group_by: Name | None = None
    stratify: Names | None = None
    split_by: Name | None = None


def files_or_rows(value: Any) -> str | list[str] | MemoryRows:
    if isinstance(value, MemoryRows):
        return value
    if _is_path(value):
        return os.fspath(value)
    if isinstance(value, list | tuple) and value and all(map(_is_path, value)):
        return [os.fspath(file) for file in value]
    return MemoryRows(value)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and value != ""


def _data(value: Any) -> Any:
    return None if value is None else files_or_rows(value)


def _data_or_share(value: Any) -> Any:
    if not isinstance(value, int | float):
        return _data(value)
    if not 0 < value < 1:
        raise ValueError(f"should be a file, or a share between 0 and 1, not {value!r}.")
    return value


class TaskSpec(TaskOptions):
    train: Annotated[Any, BeforeValidator(_data)] = None
    dev: Annotated[Any, BeforeValidator(_data_or_share)] = None
    test: Annotated[Any, BeforeValidator(_data)] = None
    unlabelled: Annotated[Any, BeforeValidator(_data)] = None
    weak: Annotated[Any, BeforeValidator(_data)] = None
    reader: AnyReader = Field({}, validate_default=True)  # type: ignore[assignment]
    heads: dict[Name, SerializeAsAny[HeadSpec]] = Field(
        min_length=1, description="`heads: {topic: {type: classify, label: topic}}`, say."
    )

    def data(self) -> dict[str, str | list[str] | MemoryRows]:
        """The splits that have rows of their own."""
        named = {"train": self.train, "dev": self.dev, "test": self.test}
        named |= {"unlabelled": self.unlabelled, "weak": self.weak}
        return {split: data for split, data in named.items() if not isinstance(data, float | None)}


class StartSpec(Section):
    model: Name = Field(description="the run folder or model folder to start from.")
    heads: dict[Name, Name] | list[Name] | None = None
    rename: dict[Name, Name] = {}
    replay: bool = True
    allow_plugins: bool = False


class ExtendSpec(Section):
    model: Name = Field(description="the run folder or model folder to update.")
    layers_from: Name | None = None
    remove: Names | None = None
    replay: bool = True
    allow_plugins: bool = False


class ExportSpec(Section):
    format: Literal["paddle", "onnx"] = "paddle"
    int8: bool = False
    heads: Names | None = None

    @model_validator(mode="after")
    def _int8_is_onnx(self) -> "ExportSpec":
        if self.int8 and "format" not in self.model_fields_set:
            self.format = "onnx"
        return self


class Job(Section):
    format_version: Annotated[Whole, Field(le=FORMAT_VERSION)] = FORMAT_VERSION
    backbone: AnyBackbone = Field(description="`backbone: {pretrained: <hub id or folder>}`.")
    output: Name = Field(description="the folder to write the run to.")
    tasks: dict[Name, TaskSpec] = Field(
        description="each task by name, with its `train` file and its `heads`."
    )
    trainer: Settings = Field({}, validate_default=True)  # type: ignore[assignment]
    start_from: StartSpec | None = None
    extend: ExtendSpec | None = None
    export: ExportSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if value is not None}
        earlier = data.keys() & {"start_from", "extend"}
        data |= {key: {"model": data[key]} for key in earlier if isinstance(data[key], str)}
        if isinstance(data.get("export"), bool):
            data["export"] = {} if data["export"] else None
        if isinstance(data.get("extend"), dict) and data["extend"].get("remove"):
            data.setdefault("tasks", {})
        return {"backbone": {}, **data} if earlier else data

    @property
    def earlier(self) -> StartSpec | ExtendSpec | None:
        """The model that gives the encoder and the tokenizer, if one does."""
        return self.start_from or self.extend

    def heads(self) -> dict[str, HeadSpec]:
        return {name: head for task in self.tasks.values() for name, head in task.heads.items()}

    def teachers(self) -> dict[str, TeacherSpec]:
        return {name: head.teacher for name, head in self.heads().items() if head.teacher}
