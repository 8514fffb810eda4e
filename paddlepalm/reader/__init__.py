from paddlepalm.reader import base_reader
from paddlepalm.reader.masked import MaskLMReader
from paddlepalm.reader.questions import MRCReader
from paddlepalm.reader.sentences import ClassifyReader, MatchReader
from paddlepalm.reader.tagging import SequenceLabelReader

__all__ = [
    "ClassifyReader",
    "MRCReader",
    "MaskLMReader",
    "MatchReader",
    "SequenceLabelReader",
    "base_reader",
]
