"""What turns a backbone's vectors into one task's outputs: a small file for each kind."""

from palm.heads.classify import Classify
from palm.heads.embed import Embed
from palm.heads.extract import Extract
from palm.heads.head import Head, Loss
from palm.heads.losses import binary_cross_entropy, cross_entropy, squared_error, sum_where
from palm.heads.match import Match
from palm.heads.mlm import MaskedLM
from palm.heads.multilabel import MultiLabel
from palm.heads.parse import Parse
from palm.heads.regress import Regress
from palm.heads.span import Span
from palm.heads.tag import Tag

__all__ = [
    "HEADS",
    "Classify",
    "Embed",
    "Extract",
    "Head",
    "Loss",
    "MaskedLM",
    "Match",
    "MultiLabel",
    "Parse",
    "Regress",
    "Span",
    "Tag",
    "binary_cross_entropy",
    "cross_entropy",
    "squared_error",
    "sum_where",
]

HEADS = {
    "classify": "palm.heads.classify:Classify",
    "multilabel": "palm.heads.multilabel:MultiLabel",
    "regress": "palm.heads.regress:Regress",
    "match": "palm.heads.match:Match",
    "embed": "palm.heads.embed:Embed",
    "tag": "palm.heads.tag:Tag",
    "extract": "palm.heads.extract:Extract",
    "parse": "palm.heads.parse:Parse",
    "span": "palm.heads.span:Span",
    "mlm": "palm.heads.mlm:MaskedLM",
}
