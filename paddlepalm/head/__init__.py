from paddlepalm.head import base_head
from paddlepalm.head.masked import MaskLM
from paddlepalm.head.questions import MRC
from paddlepalm.head.sentences import Classify, Match
from paddlepalm.head.tagging import SequenceLabel

__all__ = ["MRC", "Classify", "MaskLM", "Match", "SequenceLabel", "base_head"]
