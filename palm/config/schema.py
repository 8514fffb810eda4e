"""The keys of a job, apart from its `trainer` section."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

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
)
from palm.config.settings import Settings

Labels = Annotated[list[str | bool | int | float], Field(min_length=1)]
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
    pooling: Literal["mean", "first", "pooler"] | None = None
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
    max_length: Count | None = None
    stride: Count | None = None
    max_question_length: Count | None = None
    mask_rate: Fraction | None = None
    format: (
        Literal["tsv", "csv", "jsonl", "json", "parquet", "conll", "conllu", "squad", "text"] | None
    ) = None
    columns: Names | None = None
    encoding: Name | None = None
    delimiter: Name | None = None
    quoting: bool | None = None
    header_line: Count | None = None
    decimal: Literal[".", ","] | None = None


class TextReaderSpec(ReaderSpec):
    model_config = ConfigDict(extra="forbid")


class TeacherSpec(Section):
    model: Name = Field(description="the run folder, model folder or bundle to learn from.")
    head: Name | None = None
    weight: Annotated[Number, Field(gt=0, le=1)] = 1.0
    final_weight: Annotated[Number, Field(ge=0, le=1)] = 0.0
    temperature: Positive = 1.0
    allow_plugins: bool = False


Teacher = Annotated[
    TeacherSpec | None, BeforeValidator(lambda v: {"model": v} if isinstance(v, str) else v)
]


class HeadSpec(Section):
    """What every head takes. `target_keys` go to its target, the others to the head."""

    target_keys: ClassVar[tuple[str, ...]] = ("label", "labels")
    type: Name
    label: Name | None = None
    share: Name | None = None
    weight: Amount | dict[Name, Amount] = 1.0
    dropout: Share | None = None

    def target_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.given().items() if key in self.target_keys}

    def head_options(self) -> dict[str, Any]:
        return self.given(leaving=("type", "share", "teacher", "target", *self.target_keys))


class ClassifySpec(HeadSpec):
    labels: Labels | None = None
    class_weights: Literal["balanced"] | dict[str, Amount] | None = None
    label_smoothing: Share | None = None
    init_from: Name | None = None
    teacher: Teacher = None


class MultiLabelSpec(HeadSpec):
    target_keys = ("label", "labels", "separator", "threshold")
    labels: Labels | None = None
    separator: Name | None = None
    threshold: Fraction | None = None
    teacher: Teacher = None


class RegressSpec(HeadSpec):
    teacher: Teacher = None


class MatchSpec(HeadSpec):
    labels: Labels | None = None
    pairwise: bool = False
    margin: Positive | None = None


class TagSpec(HeadSpec):
    target_keys = ("label", "labels", "scheme")
    labels: Labels | None = None
    scheme: Literal["auto", "bio", "iob1", "bioes", "plain"] | None = None
    crf: bool = False
    init_from: Name | None = None
    teacher: Teacher = None


class SpanSpec(HeadSpec):
    target_keys = ("label", "max_answer_length", "n_best", "null_threshold", "unanswerable")
    max_answer_length: Count | None = None
    n_best: Count | None = None
    null_threshold: Number | None = None
    unanswerable: bool | None = None
    init_from: Name | None = None


class MaskedSpec(HeadSpec):
    target_keys = ("label", "top_k")
    top_k: Count | None = None
    init_from: Name | None = None


class PluginHeadSpec(HeadSpec):
    model_config = ConfigDict(extra="allow")
    labels: Labels | None = None
    target: dict[str, Any] = {}

    def target_options(self) -> dict[str, Any]:
        return {**self.target, **super().target_options()}


HEAD_SPECS: dict[str, type[HeadSpec]] = {
    "classify": ClassifySpec,
    "multilabel": MultiLabelSpec,
    "regress": RegressSpec,
    "match": MatchSpec,
    "tag": TagSpec,
    "span": SpanSpec,
    "mlm": MaskedSpec,
}
AnyHead = Annotated[SerializeAsAny[HeadSpec], by_type(HEAD_SPECS, PluginHeadSpec)]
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
    group_by: Name | None = None


class TaskSpec(TaskOptions):
    train: Name | None = None
    dev: Name | None = None
    test: Name | None = None
    unlabelled: Name | None = None
    reader: AnyReader = Field({}, validate_default=True)  # type: ignore[assignment]
    heads: dict[Name, AnyHead] = Field(
        min_length=1, description="`heads: {topic: {type: classify, label: topic}}`, say."
    )


class StartSpec(Section):
    model: Name = Field(description="the run folder or model folder to start from.")
    heads: dict[Name, Name] | list[Name] | None = None
    rename: dict[Name, Name] = {}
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
    format_version: Annotated[Whole, Field(le=1)] = 1
    backbone: AnyBackbone = Field(description="`backbone: {pretrained: <hub id or folder>}`.")
    output: Name = Field(description="the folder to write the run to.")
    tasks: dict[Name, TaskSpec] = Field(
        min_length=1, description="each task by name, with its `train` file and its `heads`."
    )
    trainer: Settings = Field({}, validate_default=True)  # type: ignore[assignment]
    start_from: StartSpec | None = None
    export: ExportSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if value is not None}
        if isinstance(data.get("start_from"), str):
            data["start_from"] = {"model": data["start_from"]}
        if isinstance(data.get("export"), bool):
            data["export"] = {} if data["export"] else None
        return {"backbone": {}, **data} if "start_from" in data else data

    def heads(self) -> dict[str, HeadSpec]:
        return {name: head for task in self.tasks.values() for name, head in task.heads.items()}
