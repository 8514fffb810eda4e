"""The model that a recipe describes, with the weights that it starts from."""

import json
import logging
from typing import NamedTuple

from palm.backbones.backbone import Backbone
from palm.errors import about
from palm.heads.cosine import CosineHead
from palm.heads.head import Start
from palm.model.model import Model
from palm.model.origins import pretrained_origins
from palm.model.state import assign
from palm.model.transfer import Transfer, start_from
from palm.training.extending import renew_layers
from palm.training.inheriting import Earlier
from palm.training.optim.groups import is_frozen
from palm.training.recipe import Recipe

log = logging.getLogger(__name__)


class Assembled(NamedTuple):
    model: Model
    origins: dict[str, str]
    transfer: Transfer | None


def assemble(backbone: Backbone, recipe: Recipe, device: str) -> Assembled:
    heads = {name: head for task in recipe.tasks.values() for name, head in task.heads.items()}
    for name, head in heads.items():
        if recipe.starts[name] is Start.COSINE and isinstance(head, CosineHead):
            head.likeness = True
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
    if (earlier := recipe.earlier) is None:
        return Assembled(model, origins, None)
    kept = {h: h for h in earlier.manifest.heads()} if earlier.extends else earlier.kept
    origins["start_from"] = json.dumps(
        [earlier.manifest.checksum, kept, earlier.rename], sort_keys=True
    )
    with about("start_from"):
        transfer = start_from(model, earlier.manifest, kept, earlier.rename)
    _inherit_calibration(recipe, earlier)
    if earlier.extends:
        new = [name for name, task in recipe.tasks.items() if not task.is_carried]
        origins |= renew_layers(model, new, earlier.manifest, earlier.layers_from)
    return Assembled(model, origins, transfer)


def follow_backbone(model: Model) -> None:
    """What a program has loaded or frozen in the backbone holds for its private copies too."""
    originals = dict(model.backbone.named_parameters())
    for copy in model.private.values():
        for name, parameter in copy.named_parameters():
            assign(parameter, originals[name].numpy())
            parameter.stop_gradient |= is_frozen(name, originals[name], [])


def _branch(model: Model, recipe: Recipe) -> None:
    counts = {name: options.private_layers or 0 for name, options in recipe.options.items()}
    # If all have private layers, the encoder's own would lie idle, so one task takes those.
    keeper = min(counts, key=counts.__getitem__)
    for name, task in recipe.tasks.items():
        model.branch(name, task.heads, 0 if name == keeper else counts[name])
    carried = [head for task in recipe.tasks.values() if task.is_carried for head in task.heads]
    for parameter in model.parameters_of(carried).values():
        parameter.stop_gradient = True


def _inherit_calibration(recipe: Recipe, earlier: Earlier) -> None:
    """A kept head goes on scoring as it did if it makes no update, or until it is calibrated."""
    for name, task in recipe.tasks.items():
        for head in task.heads.keys() & earlier.kept.keys():
            if not recipe.quotas[name] or head in recipe.unjudged:
                target = task.heads[head].target
                target.calibration = earlier.manifest.calibration(earlier.kept[head])
