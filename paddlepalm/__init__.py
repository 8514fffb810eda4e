"""PaddlePALM's interface, translated onto palm. See docs/migrating.md."""

from paddlepalm import (
    backbone,
    distribute,
    downloader,
    head,
    interface,
    lr_sched,
    optimizer,
    reader,
)
from paddlepalm.controller import Controller
from paddlepalm.multihead_trainer import MultiHeadTrainer
from paddlepalm.trainer import Trainer

__all__ = [
    "Controller",
    "MultiHeadTrainer",
    "Trainer",
    "backbone",
    "distribute",
    "downloader",
    "head",
    "interface",
    "lr_sched",
    "optimizer",
    "reader",
]
