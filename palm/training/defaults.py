"""The settings that palm chooses where the user has not."""

from collections.abc import Mapping
from typing import Any

from palm.backbones.backbone import Backbone
from palm.config.section import validate
from palm.config.settings import Settings

CHOSEN = ("learning_rate", "head_learning_rate")


def complete(
    given: Mapping[str, Any], backbone: Backbone, chosen: Mapping[str, Any] | None
) -> Settings:
    """All settings. `chosen` are those of a run that has begun, which keeps them."""
    earlier = {key: value for key, value in (chosen or {}).items() if key in CHOSEN}
    settings = validate(
        Settings, earlier | {k: v for k, v in given.items() if v is not None or k not in CHOSEN}
    )
    if settings.learning_rate is None:
        layers = max((backbone.depth_of(n) for n, _ in backbone.named_parameters()), default=0)
        settings.learning_rate = default_rate(backbone.hidden_size, layers)
    if settings.head_learning_rate is None:
        settings.head_learning_rate = default_head_rate(settings.learning_rate)
    return settings


def default_rate(width: int, layers: int) -> float:
    """Wider and deeper encoders want lower rates: 2e-4 for MiniLM-L6 and 5e-5 for BERT-base."""
    return float(f"{min(2e-4 * (384 / width) * (6 / max(layers, 1)), 5e-4):.1e}")


def default_head_rate(rate: float) -> float:
    """Heads start from random weights, so they go faster: ten times, but not past 2e-3."""
    return max(rate, min(float(f"{10 * rate:.6e}"), 2e-3))
