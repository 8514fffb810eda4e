"""Multi-task NLP training on PaddlePaddle: one encoder, many heads, one model to serve.

The names below are palm's public API. Each is imported at first use, so that `import palm` is
quick and needs no Paddle.
"""

from importlib import import_module
from typing import Any

_PUBLIC = {
    "palm.api": ("train", "load"),
    "palm.export.bundle": ("export_model",),
    "palm.analysis.comparing.comparison": ("compare",),
    "palm.training.methods.distillation": ("Distillation",),
    "palm.analysis.report": ("Reporter",),
    "palm.errors": ("PalmError",),
    "palm.attrs": ("Attr", "IGNORE"),
    "palm.readers.tokenizers.tokenizer": ("Tokenizer",),
    "palm.readers.reader": ("Reader",),
    "palm.data.row": ("Row", "Source"),
    "palm.data.example": ("Example",),
    "palm.targets": (
        *("Target", "Classes", "LabelSets", "Values", "Matches", "Preferences", "Tags"),
        *("Answers", "MaskedTokens"),
    ),
    "palm.backbones.backbone": ("Backbone", "Tensors"),
    "palm.backbones.transformer": ("Transformer",),
    "palm.backbones.pretrained": ("load_backbone",),
    "palm.heads": (
        *("Head", "Loss", "Classify", "MultiLabel", "Regress", "Match", "Tag", "Span", "MaskedLM"),
        *("cross_entropy", "binary_cross_entropy", "squared_error", "sum_where"),
    ),
    "palm.heads.shared": ("Shared",),
    "palm.model.model": ("Model",),
    "palm.inference.predictor": ("Predictor",),
    "palm.training.task": ("Task",),
    "palm.training.trainer": ("Trainer", "MultiHeadTrainer"),
    "palm.training.callbacks": ("Callback",),
    "palm.training.optim.optimizers": ("Optimizer",),
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'palm' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
