"""RoBERTa and XLM-R: BERT, with positions that start at `hub.position_offset`."""

from dataclasses import replace

from palm.backbones.families.bert import BERT

ROBERTA = replace(BERT, title="RoBERTa")
XLM_R = replace(BERT, title="XLM-R")
