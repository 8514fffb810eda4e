"""One kind of annotation each: reading labels, decoding outputs and scoring. No Paddle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from palm.plugins import construct, find_class, source_file
from palm.targets.answers.target import Answers
from palm.targets.classes.target import Classes, Matches
from palm.targets.extractions.target import Extractions
from palm.targets.label_sets.target import LabelSets
from palm.targets.masked_tokens import MaskedTokens
from palm.targets.preferences import Preferences
from palm.targets.tags.target import Tags
from palm.targets.target import Target
from palm.targets.trees.target import Trees
from palm.targets.values import Values
from palm.targets.vectors.target import Vectors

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
    "classify": "palm.targets.classes.target:Classes",
    "multilabel": "palm.targets.label_sets.target:LabelSets",
    "regress": "palm.targets.values:Values",
    "match": "palm.targets.classes.target:Matches",
    "pairwise": "palm.targets.preferences:Preferences",
    "embed": "palm.targets.vectors.target:Vectors",
    "tag": "palm.targets.tags.target:Tags",
    "extract": "palm.targets.extractions.target:Extractions",
    "parse": "palm.targets.trees.target:Trees",
    "span": "palm.targets.answers.target:Answers",
    "mlm": "palm.targets.masked_tokens:MaskedTokens",
}


def make_target(
    type: str, options: Mapping[str, Any], *, beside: type | None = None, folder: Path = Path()
) -> Target:
    """A target by name. A plug-in's file is relative to that of the class `beside`, or `folder`."""
    if beside is not None and (file := source_file(beside)):
        folder = file.parent
    return construct(find_class(type, TARGETS, Target, folder), **options)
