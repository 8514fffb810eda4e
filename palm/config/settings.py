"""The `trainer` section of a job, which is also the keywords of a trainer in Python."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from palm.config.section import (
    Amount,
    Count,
    Made,
    Names,
    Plugin,
    Positive,
    Section,
    Share,
    Whole,
    by_type,
    invalid,
)

T = TypeVar("T")

_USUAL_BATCH = 32


class AdamSpec(Section):
    type: str
    beta1: Share = 0.9
    beta2: Share = 0.999
    epsilon: Positive = 1e-8


class SGDSpec(Section):
    type: str
    momentum: Share = 0.9


class AdagradSpec(Section):
    type: str
    epsilon: Positive = 1e-10


class EMASpec(Section):
    type: str
    decay: Share = 0.99


class WindowSpec(Section):
    type: str
    rate: Positive = 0.15
    minimum: Count = 100
    maximum: Count = 10_000

    @model_validator(mode="after")
    def _ordered(self) -> "WindowSpec":
        if self.minimum > self.maximum:
            raise invalid([(("minimum",), f"should be at most `maximum`, {self.maximum}.")])
        return self


class _NoPlugin(Section):
    type: Literal["ema", "window"]


_OPTIMIZERS = {"adamw": AdamSpec, "adam": AdamSpec, "sgd": SGDSpec, "adagrad": AdagradSpec}
OptimizerSpec = Annotated[SerializeAsAny[Section], by_type(_OPTIMIZERS, Plugin, "adamw")]
AverageSpec = Annotated[
    SerializeAsAny[Section], by_type({"ema": EMASpec, "window": WindowSpec}, _NoPlugin, "ema")
]
CallbackSpec = Annotated[SerializeAsAny[Section], by_type({}, Plugin)]


class GroupSpec(Section):
    """Settings for the parameters whose names match; what it leaves out follows the trainer."""

    match: Names = Field(min_length=1, description="a pattern such as `backbone.embeddings.*`.")
    optimizer: OptimizerSpec | None = None
    learning_rate: Amount | None = None
    weight_decay: Amount | None = None
    frozen: bool = False
    l1: Amount = 0.0
    l2: Amount = 0.0
    max_norm: Positive | None = None

    @model_validator(mode="after")
    def _frozen_alone(self) -> "GroupSpec":
        idle = [key for key, value in self if value and key not in ("match", "frozen")]
        if self.frozen and idle:
            raise invalid([((key,), "has no effect on a frozen group. Remove it.") for key in idle])
        return self


class Settings(Section):
    """Where a length, a rate or a switch is None, `training.defaults` chooses from the data."""

    epochs: Annotated[Count | Positive, Field(le=1e8)] | None = None
    steps: Whole | None = None
    batch_size: Count | None = None
    accumulate: Count = 1
    temperature: Positive = 1.0
    seed: Whole = 0

    optimizer: OptimizerSpec = Field("adamw", validate_default=True)  # type: ignore[assignment]
    learning_rate: Amount | None = None
    head_learning_rate: Amount | None = None
    head_start: Literal["random", "fitted", "auto"] | None = None
    layer_decay: Annotated[Positive, Field(le=1)] = 1.0
    weight_decay: Amount = 0.01
    decay_words: bool | None = None
    clip_norm: Positive | None = 1.0
    schedule: Literal["linear", "cosine", "constant", "noam"] = "linear"
    warmup: Whole | Amount = 0.1
    groups: list[GroupSpec] = []
    loss_weighting: Literal["fixed", "uncertainty"] = "fixed"
    average: AverageSpec | None = None
    pcgrad: bool = False
    self_training: bool = True
    merge_encoders: bool | None = None

    eval_every: Count | None = None
    best_metric: Names | None = None
    calibrate: bool = True
    keep_model: Literal["best", "last"] = "best"
    patience: Count | None = None

    log_every: Count = 10
    save_every: Count | None = 500
    keep_checkpoints: Count = 3
    watch_heads: bool | None = None
    affinity: bool = False
    tensorboard: bool = False
    callbacks: list[CallbackSpec] = []

    kernels: Literal["auto", "fused", "plain"] = "auto"
    static: bool = False
    shard: bool = False
    threads: Count | None = None
    device: Annotated[str, Field(pattern=r"^\w+(:\d+)?$")] = "auto"
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "auto"

    @field_validator("warmup")
    @classmethod
    def _share_or_steps(cls, warmup: float) -> float:
        if warmup > 1 and warmup != int(warmup):
            raise ValueError(f"should be a share below 1 or a whole number of steps, not {warmup}.")
        return warmup

    @model_validator(mode="after")
    def _consistent(self) -> "Settings":
        if self.static and self.kernels == "fused":
            raise invalid([(("kernels",), "cannot be fused in a static program. Remove one key.")])
        if self.schedule == "noam" and not self.warmup:
            raise invalid([(("warmup",), "should be above 0, as the Noam schedule scales by it.")])
        if self.epochs is None and self.steps is None:
            vars(self)["epochs"] = 3  # Not as a key that the user has set.
        return self

    def batch_size_of(self, own: int | None) -> int:
        """That of a task, given its `own`."""
        return own or self.batch_size or _USUAL_BATCH

    def made(self, kind: type[T]) -> list[T]:
        """The objects of a kind that came ready made among the `callbacks`."""
        made = (spec._component for spec in self.callbacks if isinstance(spec, Made))
        return [component for component in made if isinstance(component, kind)]

    def warnings(self, updates: int) -> list[str]:
        found = []
        if self.steps is not None and self.epochs is not None:
            found.append(f"trainer.steps is set, so trainer.epochs ({self.epochs}) is not used.")
        if self.warmup > updates > 0:
            found.append(
                f"trainer.warmup ({self.warmup}) is longer than the run's {updates} updates, so "
                "the rate never reaches its peak."
            )
        return found

    def deciding(self) -> dict[str, Any]:
        """The settings that a resumed run must share with the run that it continues."""
        free = {"log_every", "save_every", "keep_checkpoints", "tensorboard", "callbacks"}
        return self.model_dump(exclude=free | {"threads", "device", "kernels", "static", "shard"})
