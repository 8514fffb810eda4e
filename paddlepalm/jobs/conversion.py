"""An old job's trained weights as a palm model."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paddlepalm.bridge.loading import Stored, load_weights
from paddlepalm.bridge.network import Network
from paddlepalm.bridge.scope import Scope
from paddlepalm.jobs import parts
from paddlepalm.jobs.config import OldJob
from palm.datasets.codec import Codec
from palm.errors import PalmError
from palm.heads.shared import Shared
from palm.job.data import read_data
from palm.job.head_keys import head_class
from palm.job.reading import read_job
from palm.model.model import Model
from palm.model.state import load_state
from palm.model.storage import save_model

log = logging.getLogger(__name__)

# The attributes of the old heads, and their names in palm's.
_RENAMED = {
    **dict.fromkeys(("cls_out_w", "cls_out_w_pr", "cls_squad_out_w", "weight"), "output.weight"),
    **dict.fromkeys(("cls_out_b", "cls_out_b_pr", "cls_squad_out_b"), "output.bias"),
}
_RENAMED_MLM = {
    "weight": "dense.weight",
    "bias": "dense.bias",
    "norm_scale": "norm.weight",
    "norm_bias": "norm.bias",
    "word_bias": "bias",
}


def new_name(task: str) -> str:
    return task.replace(".", "_")


def convert_model(job: OldJob, new: Mapping[str, Any], stored: Stored, folder: Path) -> None:
    """The model has the tasks whose heads are stored. `new` is the job beside `folder`."""
    backbone, scope = parts.make_backbone(job, pairwise=False, training=False), Scope()
    networks = {}
    for task in job.tasks.values():
        if any(name.startswith(f"{task.owner}.") for name in stored.names):
            head = parts.make_head(job, task, training=False)
            network = networks[new_name(task.name)] = Network(
                task.name, backbone, head, training=False
            )
            network.enter(scope, task.owner)
        else:
            log.warning(f"{stored.folder} has no head for {task.name!r}, so the model has none.")
    if not networks:
        raise PalmError(f"{stored.folder} has none of the job's heads. Name what it trained.")
    load_weights(stored, scope, list(networks.values()), averaged=True, strict=True)

    tokenizer = str((folder.parent / new["backbone"]["tokenizer"]).resolve())
    tasks = {name: new["tasks"][name] | {"train": None, "dev": None} for name in networks}
    changes = {"backbone": new["backbone"] | {"tokenizer": tokenizer}, "trainer": {"steps": 0}}
    untrained = read_job({**new, **changes, "tasks": tasks})
    corpora, heads = read_data(untrained), dict[str, Any]()
    for name, spec in untrained.heads().items():
        target = corpora[name].targets[name]
        if spec.share:
            heads[name] = Shared(heads[spec.share], target)
        else:
            heads[name] = head_class(spec.type)(target, **spec.head_options())
    model = Model(backbone.encoder, heads)
    for name, head in heads.items():
        if not isinstance(head, Shared):
            load_state(head, _state_of(networks[name].head), stored.folder)
    codecs = {
        name: Codec(corpus.reader, corpus.targets, untrained.tasks[name].auxiliary)
        for name, corpus in corpora.items()
    }
    save_model(folder, model, codecs)


def _state_of(head: Any) -> dict[str, np.ndarray]:
    renamed = _RENAMED_MLM if hasattr(head, "word_bias") else _RENAMED
    state = {new: getattr(head, old).numpy() for old, new in renamed.items() if hasattr(head, old)}
    if getattr(head, "crfw", None) is not None:
        # Its start and end scores were for [CLS] and [SEP], which palm does not tag.
        state["transitions"] = head.crfw.numpy()[2:]
    return state
