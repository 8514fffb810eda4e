"""A model's folder: weights, tokenizer and manifest, complete by itself."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from palm.backbones import BACKBONES
from palm.backbones.backbone import Backbone
from palm.backbones.transformer import blank_weights
from palm.datasets.codec import Codec
from palm.errors import PalmError
from palm.files.cards import write_card
from palm.files.folders import writing_folder
from palm.heads import HEADS, Head
from palm.heads.shared import Shared
from palm.inference.card import make_card, palm_usage
from palm.inference.manifest import Manifest, describe, describe_codecs, write_manifest
from palm.kernels import choose_kernels
from palm.model.finite import check_weights
from palm.model.model import Model
from palm.model.private import check_private
from palm.model.state import load_state, taking_state
from palm.model.trees import Tree, read_tree, write_tree
from palm.runtime.devices import keeping_generators
from palm.targets import TARGETS

WEIGHTS = "model.safetensors"


def save_model(folder: Path, model: Model, codecs: Mapping[str, Codec], **notes: Any) -> None:
    """Write the model whole or not at all. `notes` become further fields of its manifest."""
    check_weights(model)
    with writing_folder(folder) as draft:
        description = describe_model(model, codecs, draft)
        with taking_state(model) as state:
            write_tree(draft / WEIGHTS, state)
        write_manifest(draft, "model", **description, **notes)
        saved = Manifest(draft, description | notes)
        usage = palm_usage(codecs, plugins=bool(saved.plugins))
        write_card(draft, make_card(codecs, saved.provenance, usage))


def describe_model(model: Model, codecs: Mapping[str, Codec], folder: Path) -> dict[str, Any]:
    """All of the manifest but the weights; tokenizer and plug-ins are written into `folder`."""
    tasks = describe_codecs(codecs, folder)
    for task_name, task in tasks.items():
        if count := model.private_count(task_name):
            task["private_layers"] = count
        # A head that has left a task may have decided how its rows are encoded.
        bound = codecs[task_name].reader.targets
        if gone := [head for head in bound if head not in task["heads"]]:
            task["omitted"] = {head: describe(bound[head], TARGETS, folder) for head in gone}
        for name, head in task["heads"].items():
            if (owner := model.owner_of(name)) != name:
                head["share"] = owner
            else:
                head["layer"] = describe(model.heads[name], HEADS, folder)
                # Described apart, whether it was passed by position or by keyword.
                head["layer"]["options"].pop("target", None)
    return {"backbone": describe(model.backbone, BACKBONES, folder), "tasks": tasks}


def read_state(manifest: Manifest) -> Tree:
    if manifest.kind != "model":
        raise PalmError(f"{manifest.folder} is a bundle. Name the run or the model it came from.")
    return read_tree(manifest.file(WEIGHTS), lazily=True)


@keeping_generators()
def load_model(manifest: Manifest) -> tuple[Model, dict[str, Codec]]:
    """The saved model, ready to predict, and its codecs."""
    state, codecs = read_state(manifest), manifest.codecs()
    with manifest.reading(), blank_weights():
        backbone = manifest.make(manifest.backbone, BACKBONES, Backbone)
    model = Model(backbone, make_heads(manifest, codecs))
    with manifest.reading():
        for name, task in manifest.tasks.items():
            check_private(backbone, count := task.private_layers)
            model.branch(name, list(task.heads), count)
    load_state(model, state, manifest.folder)
    backbone.use_kernels(choose_kernels("auto"))
    model.eval()
    return model, codecs


def make_heads(
    manifest: Manifest, codecs: Mapping[str, Codec], names: Collection[str] | None = None
) -> dict[str, Head]:
    """The saved model's heads, or those named, on these codecs' targets and not yet built.

    If a head that others share is not among them, the first of those takes its place.
    """
    targets = {name: target for codec in codecs.values() for name, target in codec.targets.items()}
    with manifest.reading():
        chosen = [name for name in manifest.heads() if names is None or name in names]
        owners: dict[str, Head] = {}
        heads: dict[str, Head] = {}
        for name in sorted(chosen, key=lambda name: manifest.owner(name) != name):
            if (owner := manifest.owner(name)) in owners:
                heads[name] = Shared(owners[owner], targets[name])
            else:
                made = manifest.make(manifest.layer(name), HEADS, Head, targets[name])
                heads[name] = owners[owner] = made
        return {name: heads[name] for name in chosen}
