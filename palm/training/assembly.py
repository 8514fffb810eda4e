"""The model that a recipe describes, with the weights that it starts from."""

import json
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

from safetensors import safe_open

from palm.backbones.backbone import Backbone
from palm.errors import about
from palm.heads.cosine import CosineHead
from palm.heads.head import Start
from palm.model.model import Model
from palm.model.origins import pretrained_origins
from palm.model.state import assign
from palm.model.storage import WEIGHTS
from palm.model.transfer import Transfer, private_counts, start_from
from palm.runtime import Tensor, nn
from palm.targets.vocabulary import Vocabulary
from palm.training.extending import renew_layers
from palm.training.inheriting import Earlier
from palm.training.label_edits import by_new_names
from palm.training.optim.groups import is_frozen
from palm.training.recipe import Recipe

log = logging.getLogger(__name__)


class Assembled(NamedTuple):
    model: Model
    origins: dict[str, str]
    transfer: Transfer | None
    frozen: list[Tensor]
    """The parameters that are frozen only because heads that must not change read them."""


def assemble(backbone: Backbone, recipe: Recipe, device: str) -> Assembled:
    heads = {name: head for task in recipe.tasks.values() for name, head in task.heads.items()}
    for name, head in heads.items():
        if recipe.starts[name] is Start.COSINE and isinstance(head, CosineHead):
            head.likeness = not head.target.bi_encoder
        if recipe.starts[name] is Start.GIVEN and head.built_on and head.built_on() is not backbone:
            log.warning(
                f"Head {name!r} was built on another backbone, and keeps its weights. "
                "For a fresh start, make its task and heads anew."
            )
    model = Model(backbone, heads, seed=recipe.settings.seed)
    model.to(device)
    for name, task in recipe.tasks.items():
        model.check(name, task.codec)
    origins = pretrained_origins(model)
    _branch(model, recipe)
    frozen = _freeze(model, recipe)
    if (earlier := recipe.earlier) is None:
        return Assembled(model, origins, None, frozen)
    kept = earlier.sources
    origins["start_from"] = json.dumps(
        [earlier.manifest.checksum, kept, earlier.rename], sort_keys=True
    )
    with about("extend" if earlier.extends else "start_from"):
        transfer = start_from(model, earlier.manifest, kept, earlier.rename)
    _inherit_calibration(recipe, earlier)
    if earlier.extends:
        new = [name for name, task in recipe.tasks.items() if not task.heads.keys() & kept]
        origins |= renew_layers(model, new, earlier.manifest, earlier.layers_from)
    return Assembled(model, origins, transfer, frozen)


def follow_backbone(model: Model) -> None:
    """What a program has loaded or frozen in the backbone holds for its private copies too."""
    originals = dict(model.backbone.named_parameters())
    for copy in model.private.values():
        for name, parameter in copy.named_parameters():
            assign(parameter, originals[name].numpy())
            parameter.stop_gradient |= is_frozen(name, originals[name], [])


def _branch(model: Model, recipe: Recipe) -> None:
    for name, count in recipe.private_layers.items():
        own = len(model.backbone.layers) if recipe.merged else count
        model.branch(name, recipe.tasks[name].heads, own)


def _freeze(model: Model, recipe: Recipe) -> list[Tensor]:
    """What kept heads read whose tasks learn nothing, if any other task does."""
    idle = [task for task in recipe.tasks.values() if not task.has_training_rows]
    fixed = [t for t in idle if all(recipe.starts[head] is Start.KEPT for head in t.heads)]
    heads = [head for task in fixed for head in task.heads if len(fixed) < len(recipe.tasks)]
    frozen = [one for one in model.parameters_of(heads).values() if not one.stop_gradient]
    for parameter in frozen:
        parameter.stop_gradient = True
    return frozen


def _inherit_calibration(recipe: Recipe, earlier: Earlier) -> None:
    """A kept head goes on scoring as it did if it makes no update, or until it is calibrated."""
    for name, task in recipe.tasks.items():
        for head in task.heads.keys() & earlier.sources.keys():
            if not recipe.quotas[name] or head in recipe.unjudged:
                target = task.heads[head].target
                target.calibration = fitted = earlier.manifest.calibration(earlier.sources[head])
                if "thresholds" in fitted and isinstance(target, Vocabulary):
                    fitted["thresholds"] = by_new_names(fitted["thresholds"], target)


def sizes(model: Model, recipe: Recipe) -> Iterator[str]:
    """What each task adds to the earlier model, or to one encoder."""
    had = private_counts(recipe.earlier.manifest) if recipe.earlier else {}
    sources = recipe.earlier.sources if recipe.earlier else {}
    for name, task in recipe.tasks.items():
        count, new = recipe.private_layers[name], [h for h in task.heads if h not in sources]
        before = max(had.get(sources.get(head, ""), 0) for head in task.heads)
        # Heads that were split off from their task take a second copy of its layers.
        is_split = task.is_carried and recipe.earlier and name not in recipe.earlier.manifest.tasks
        added = count if is_split else max(count - before, 0)
        if added or (new and sources):
            size = sum(_megabytes(model.heads[head]) for head in new)
            size += _layers_megabytes(model.backbone, count) * added / count if added else 0
            layers = f"{added} private layer{'s' * (added != 1)}"
            yield f"Task {name!r} adds {layers} and {size:,.1f} MB."
    if recipe.earlier:
        with safe_open(recipe.earlier.manifest.file(WEIGHTS), "np") as stored:
            shapes = [stored.get_slice(name).get_shape() for name in stored.keys()]  # noqa: SIM118
        was = sum(4 * math.prod(shape) for shape in shapes) / 1e6
        yield f"The model has {_megabytes(model):,.1f} MB, and the earlier one {was:,.1f} MB."


def _layers_megabytes(backbone: Backbone, count: int) -> float:
    """Of so many private layers. With every layer come the embeddings."""
    depth = len(backbone.layers)
    parts = [*list(backbone.layers)[depth - count :], getattr(backbone, "pooler", None)]
    parts += [backbone.embeddings] * (count == depth)
    return sum(_megabytes(part) for part in parts if part is not None)


def _megabytes(layer: nn.Layer) -> float:
    return sum(4 * math.prod(parameter.shape) for parameter in layer.parameters()) / 1e6
