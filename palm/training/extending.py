"""The heads of an earlier model that a job leaves alone, which go on answering as they did."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from palm.backbones import BACKBONES
from palm.backbones.backbone import Backbone
from palm.backbones.pretrained import load_backbone
from palm.backbones.transformer import blank_weights
from palm.errors import PalmError
from palm.heads import Head
from palm.inference.manifest import Manifest
from palm.model.model import Model
from palm.model.origins import checksum
from palm.model.private import can_branch
from palm.model.state import assign
from palm.model.storage import make_heads
from palm.model.transfer import renamed_heads
from palm.plugins import keywords_of
from palm.training.inheriting import Earlier
from palm.training.task import Task

log = logging.getLogger(__name__)

_WORDS = "embeddings.words"


def heads_to_carry(earlier: Earlier, tasks: Sequence[Task]) -> tuple[str, ...]:
    """`start_from` leaves behind those that were only there to train the encoder."""
    manifest, named = earlier.manifest, {head for task in tasks for head in task.heads}
    gone = {
        *named,
        *earlier.removed,
        *earlier.kept.values(),
        *renamed_heads(earlier.rename).values(),
    }
    return tuple(
        name
        for task in manifest.tasks.values()
        for name, head in task.heads.items()
        if name not in gone
        and (earlier.extends or not (task.auxiliary or head.target.type == "mlm"))
    )


def carry_tasks(earlier: Earlier, backbone: Backbone, own: Sequence[Task]) -> list[Task]:
    """The user's tasks, once they are read, among those that hold the earlier model's `carried`."""
    manifest, left = earlier.manifest, {task.name: task for task in own}
    _check_can_carry(earlier, backbone)
    codecs, tasks = manifest.codecs(), []
    heads = make_heads(manifest, codecs, earlier.carried)
    for name, codec in codecs.items():
        theirs = {head: heads[head] for head in codec.targets if head in heads}
        task = left.pop(name, None)
        if (
            task
            and theirs
            and not task.has_training_rows
            and task.heads.keys() <= earlier.kept.keys()
        ):
            tasks.append(_completed(task, theirs, list(codec.targets)))
            continue
        if theirs:
            # A task's heads read the same layers, so these cannot stay beside one that trains.
            apart = "_".join([name, *theirs]) if task else name
            count = manifest.tasks[name].private_layers
            tasks.append(
                Task(apart, codec.reader, theirs, auxiliary=codec.auxiliary, private_layers=count)
            )
            tasks[-1].corpus.is_read = tasks[-1].is_carried = True
        tasks += [task] if task else []
    return [*tasks, *left.values()]


def _completed(task: Task, others: Mapping[str, Head], order: Sequence[str]) -> Task:
    """A task whose labels are only edited, with the heads that the user has not named."""
    heads = {**others, **task.heads}
    heads = {name: heads[name] for name in (*order, *heads) if name in heads}
    whole = Task(task.name, task.corpus.reader, heads, **task.corpus.files, **task.options.given())
    whole.written |= task.written
    return whole


def _check_can_carry(earlier: Earlier, backbone: Backbone) -> None:
    manifest = earlier.manifest
    fix = (
        ""
        if earlier.extends
        else f" The job leaves out {', '.join(earlier.carried)}. To drop those, list the heads to "
        f"keep: `start_from.heads: [{', '.join(earlier.kept)}]`."
    )
    if manifest.plugins and not earlier.allow_plugins:
        raise PalmError(
            f"{manifest.folder} names plug-in code: {', '.join(manifest.plugins)}. If you trust "
            f"it, set `start_from.allow_plugins: true`.{fix}"
        )
    with manifest.reading(), blank_weights():
        theirs = manifest.make(manifest.backbone, BACKBONES, Backbone)
    if not can_branch(theirs):
        only = "Only a model on palm's own encoder can keep heads unchanged."
        raise PalmError(only + (fix or " Use `start_from`."))
    backbone.continue_from(theirs.options())
    ours, saved = _shape(backbone), _shape(theirs)
    for key in [key for key in ours | saved if ours.get(key) != saved.get(key)]:
        raise PalmError(
            f"The backbone's {key} is {ours.get(key)}, but the earlier tasks need "
            f"{saved.get(key)}.{fix}"
        )
    if any(name.startswith("backbone") for pair in earlier.rename.items() for name in pair):
        raise PalmError(f"`rename` changes the encoder that the earlier tasks need.{fix}")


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
        pooling = None if model.backbone.projections else model.backbone.pooling
        encoder = load_backbone(source, revision=revision, pooling=pooling)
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
