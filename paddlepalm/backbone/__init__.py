from paddlepalm.backbone import base_backbone
from paddlepalm.backbone.encoders import BERT, ERNIE

__all__ = ["BERT", "ERNIE", "base_backbone"]
