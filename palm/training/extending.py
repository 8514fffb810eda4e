"""Adding tasks to a finished model, whose own tasks go on answering exactly as they did."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from palm.backbones.backbone import Backbone
from palm.backbones.pretrained import load_backbone
from palm.errors import PalmError
from palm.inference.manifest import Manifest
from palm.model.model import Model
from palm.model.origins import checksum
from palm.model.private import can_branch
from palm.model.state import assign
from palm.model.storage import load_model
from palm.plugins import keywords_of
from palm.training.task import Task

log = logging.getLogger(__name__)

_WORDS = "embeddings.words"


def carry_tasks(earlier: Manifest, backbone: Backbone, new: Sequence[Task]) -> list[Task]:
    """The earlier model's tasks, with its heads and no data."""
    theirs, codecs = load_model(earlier)
    if not can_branch(theirs.backbone):
        raise PalmError("Only a model on palm's own encoder can be extended. Use `start_from`.")
    backbone.continue_from(theirs.backbone.options())
    ours, saved = _shape(backbone), _shape(theirs.backbone)
    for key in [key for key in ours | saved if ours.get(key) != saved.get(key)]:
        raise PalmError(
            f"The backbone's {key} is {ours.get(key)}, but the earlier tasks need {saved.get(key)}."
        )
    for kind, same in (
        ("task", {task.name for task in new} & set(codecs)),
        ("head", {head for task in new for head in task.heads} & set(theirs.heads)),
    ):
        if same:
            raise PalmError(
                f"{earlier.folder} already has a {kind} {min(same)!r}. Rename the new one or, to "
                "train the old one further, use `start_from`."
            )
    tasks = []
    for name, codec in codecs.items():
        heads = {head: theirs.heads[head] for head in codec.targets}
        count = theirs.private_count(name)
        task = Task(name, codec.reader, heads, auxiliary=codec.auxiliary, private_layers=count)
        task.corpus.is_read = task.is_carried = True
        tasks.append(task)
    return tasks


def renew_layers(
    model: Model, tasks: Sequence[str], earlier: Manifest, source: str | Path | None
) -> dict[str, str]:
    """Fill new tasks' private layers from an encoder, and give its checksum among the origins.

    The earlier model's own layers have forgotten much that its tasks did not need.
    """
    copies = [model.private[task] for task in tasks if task in model.private]
    if source and not copies:
        raise PalmError(
            "`layers_from` has no effect, as no new task has private layers. Leave it out, or give "
            "a task `private_layers`."
        )
    origin = earlier.provenance
    # Layers that were cut no longer have the shape of those that they began as.
    is_cut = origin.shrunk is not None and origin.shrunk.layers_are_cut
    base = None if is_cut else origin.base
    source, revision = (source, None) if source else (base, origin.revision)
    if not copies or source is None:
        return {}
    try:
        encoder = load_backbone(source, revision=revision, pooling=model.backbone.pooling)
    except PalmError as error:
        raise PalmError(
            f"{error} The new layers start from that encoder. To start them from the earlier "
            f"model's, give `layers_from: {earlier.folder}`."
        ) from error
    ours, theirs = _shape(model.backbone), _shape(encoder)
    weights = dict(encoder.named_parameters())
    if origin.shrunk and theirs.get("vocab_size") == origin.shrunk.words[0] != ours["vocab_size"]:
        # The words that are left have new ids, which only the earlier model's table knows.
        theirs["vocab_size"] = ours["vocab_size"]
        weights[_WORDS] = dict(model.backbone.named_parameters())[_WORDS]
    for key in [key for key in ours if ours[key] != theirs.get(key)]:
        fix = (
            "Its layers were shrunk, so leave `layers_from` out."
            if is_cut
            else f"Name the encoder that it was trained from, or {earlier.folder} itself."
        )
        raise PalmError(
            f"layers_from: the {key} of {source} is {theirs.get(key)}, but the earlier model's is "
            f"{ours[key]}. {fix}"
        )
    for copy in copies:
        for name, parameter in copy.named_parameters():
            assign(parameter, weights[name])
    log.info(f"The new private layers start from those of {source}.")
    return {"layers_from": checksum(weights)}


def _shape(backbone: Backbone) -> dict[str, Any]:
    options = keywords_of(type(backbone)) | backbone.options()
    return {key: value for key, value in options.items() if "dropout" not in key}
