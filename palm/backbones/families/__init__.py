"""The families of pretrained encoders, by the `model_type` in their settings."""

from pathlib import Path

from palm.backbones.families.bert import BERT
from palm.backbones.families.distilbert import DISTILBERT
from palm.backbones.families.ernie import ERNIE
from palm.backbones.families.family import Family
from palm.backbones.families.modernbert import MODERNBERT
from palm.backbones.families.mpnet import MPNET
from palm.backbones.families.roberta import ROBERTA, XLM_R
from palm.errors import PalmError

FAMILIES = {
    "bert": BERT,
    "ernie": ERNIE,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_R,
    "distilbert": DISTILBERT,
    "mpnet": MPNET,
    "modernbert": MODERNBERT,
}


def find_family(model_type: object, where: Path) -> Family:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        titles = ", ".join(family.title for family in FAMILIES.values())
        raise PalmError(
            f"{where} describes a model of type {model_type!r}, which palm does not support. "
            f"It loads {titles}; any other encoder needs a backbone plug-in."
        )
    return FAMILIES[model_type]
