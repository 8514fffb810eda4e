"""One kind of annotation each: reading labels, decoding outputs and scoring. No Paddle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from palm.plugins import construct, find_class, source_file
from palm.targets.answers import Answers
from palm.targets.classes import Classes, Matches
from palm.targets.extractions import Extractions
from palm.targets.label_sets import LabelSets
from palm.targets.masked_tokens import MaskedTokens
from palm.targets.preferences import Preferences
from palm.targets.tags import Tags
from palm.targets.target import Target
from palm.targets.trees import Trees
from palm.targets.values import Values
from palm.targets.vectors import Vectors

__all__ = [
    "TARGETS",
    "Answers",
    "Classes",
    "Extractions",
    "LabelSets",
    "MaskedTokens",
    "Matches",
    "Preferences",
    "Tags",
    "Target",
    "Trees",
    "Values",
    "Vectors",
    "make_target",
]

TARGETS = {
    "classify": "palm.targets.classes:Classes",
    "multilabel": "palm.targets.label_sets:LabelSets",
    "regress": "palm.targets.values:Values",
    "match": "palm.targets.classes:Matches",
    "pairwise": "palm.targets.preferences:Preferences",
    "embed": "palm.targets.vectors:Vectors",
    "tag": "palm.targets.tags:Tags",
    "extract": "palm.targets.extractions:Extractions",
    "parse": "palm.targets.trees:Trees",
    "span": "palm.targets.answers:Answers",
    "mlm": "palm.targets.masked_tokens:MaskedTokens",
}


def make_target(
    type: str, options: Mapping[str, Any], *, beside: type | None = None, folder: Path = Path()
) -> Target:
    """A target by name. A plug-in's file is relative to that of the class `beside`, or `folder`."""
    if beside is not None and (file := source_file(beside)):
        folder = file.parent
    return construct(find_class(type, TARGETS, Target, folder), **options)
