"""Starting a model from the parts of an earlier one."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from palm.errors import PalmError, suggest
from palm.inference.manifest import Manifest
from palm.model.model import Model
from palm.model.state import load_state, named_tensors
from palm.model.storage import read_state
from palm.model.trees import Tree
from palm.targets import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transfer:
    """Names that were loaded, names of the earlier model that were not, and names left random."""

    loaded: list[str]
    skipped: list[str]
    random: list[str]


def start_from(
    model: Model,
    earlier: Manifest,
    heads: Mapping[str, str] | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
) -> Transfer:
    """Load an earlier model's backbone and chosen heads.

    Args:
        heads: The heads to keep: names, or new names with their old ones. By default, those
            that both models have.
        rename: Old prefixes of parameter names with their new ones, for anything else that moved.
    """
    state = read_state(earlier)
    model.backbone.continue_from(earlier.backbone.options)
    renamed: dict[str, str] = {}
    for old, new in (rename or {}).items():
        moved = _move(state, old, new)
        if not moved:
            raise PalmError(
                f"{earlier.folder} has nothing named {old!r} to rename. {suggest(old, state)}"
            )
        renamed |= moved
    sources = _move(
        (name for name in state if name not in renamed.values()), "backbone", "backbone"
    )
    kept = earlier.match_heads(list(model.heads), heads)
    sources |= _encoder_sources(model, earlier, kept, sources | renamed, state)
    relabelled: Tree = {}
    for new, old in kept.items():
        owner = earlier.owner(old)
        sources |= _move(state, f"heads.{owner}", f"heads.{model.owner_of(new)}")
        relabelled |= _by_label(model, new, earlier, old, state)
    tensors = named_tensors(model)
    # A head may have lost a part, such as a CRF; a backbone that does not fit is a mistake.
    sources = {
        new: old
        for new, old in sources.items()
        if new in tensors or new.startswith("backbone.") or not hasattr(state[old], "shape")
    } | renamed
    load_state(
        model,
        {new: state[old] for new, old in sources.items()} | relabelled,
        earlier.folder,
        whole=False,
    )
    transfer = Transfer(
        loaded=list(sources),
        skipped=[name for name in state if name not in sources.values()],
        random=[name for name in tensors if name not in sources],
    )
    log.info(
        f"From {earlier.folder}: loaded {_brief(transfer.loaded)}; "
        f"skipped {_brief(transfer.skipped)}; left random {_brief(transfer.random)}."
    )
    return transfer


def private_counts(earlier: Manifest) -> dict[str, int]:
    """How many private layers each of a saved model's heads reads through."""
    tasks = earlier.tasks.values()
    return {head: task.private_layers for task in tasks for head in task.heads}


def renamed_heads(rename: Mapping[str, str]) -> dict[str, str]:
    """The heads whose weights `rename` moves: new names with their old ones."""
    sides = [(new.split("."), old.split(".")) for old, new in rename.items()]
    return {n[1]: o[1] for n, o in sides if n[0] == o[0] == "heads" and n[1:] and o[1:]}


def _encoder_sources(
    model: Model, earlier: Manifest, kept: Mapping[str, str], usual: Mapping[str, str], state: Tree
) -> dict[str, str]:
    """A kept head goes on through the layers that it went through, wherever they now stand."""
    task_of = {head: name for name, task in earlier.tasks.items() for head in task.heads}
    sources: dict[str, str] = {}
    for head in [*kept, *(head for head in model.heads if head not in kept)]:
        lost = False
        for original, name in model.path_of(head).items():
            own = original.replace("backbone", f"private.{task_of.get(kept.get(head, ''))}", 1)
            if source := own if own in state else usual.get(original):
                lost |= sources.setdefault(name, source) != source
        if lost and head in kept:
            log.warning(
                f"Head {head!r} no longer has the private layers that it was trained with, so it "
                "must learn again. To keep them, give it a task with as many `private_layers`."
            )
    return sources


def _move(names: Iterable[str], old: str, new: str) -> dict[str, str]:
    """The names under the prefix `old`, keyed by what they are under `new`."""
    old, new = old.rstrip(".*"), new.rstrip(".*")
    return {new + name[len(old) :]: name for name in names if f"{name}.".startswith(f"{old}.")}


def gained_labels(target: Target, earlier: Manifest, old: str) -> list[str]:
    sets = _labels(target, earlier, old).values()
    return [label for ours, theirs in sets for label in ours if label not in theirs]


def _labels(target: Target, earlier: Manifest, old: str) -> dict[str, tuple[list[str], list[str]]]:
    """Each of a kept head's label sets, as it is now and as it was."""
    ours, theirs = target.options(), earlier.heads()[old].target.options
    return {key: (ours.get(key) or [], theirs.get(key) or []) for key in target.label_sets}


def _by_label(model: Model, new: str, earlier: Manifest, old: str, state: Tree) -> Tree:
    """If a kept head's labels differ: its weights, with each old label's in that label's place."""
    owner, source = model.owner_of(new), earlier.owner(old)
    head = model.heads[owner]
    places: dict[str, dict[int, list[int]]] = {}
    for key, (ours, theirs) in _labels(model.heads[new].target, earlier, old).items():
        if ours == theirs:
            continue
        label_axes = {"labels": head.label_axes, **head.other_label_axes}.get(key)
        if not set(theirs) <= set(ours) or not label_axes:
            rule = (
                "can gain labels but not lose any"
                if label_axes
                else "with no `label_axes` keeps its labels"
            )
            raise PalmError(
                f"Head {new!r} has the labels {ours}, but {old!r} of {earlier.folder} has "
                f"{theirs}. A kept head {rule}. Give it those as `{key}`, or leave it out of "
                "`start_from.heads`."
            )
        for name, axes in label_axes.items():
            for axis in axes:
                places.setdefault(name, {})[axis] = [ours.index(label) for label in theirs]
    weights = {}
    for name, tensor in named_tensors(head).items():
        if name in places and f"heads.{source}.{name}" in state:
            values = tensor.numpy().copy()
            kept = [places[name].get(axis, range(size)) for axis, size in enumerate(values.shape)]
            values[np.ix_(*kept)] = state[f"heads.{source}.{name}"]
            weights[f"heads.{owner}.{name}"] = values
    return weights


def _brief(names: list[str]) -> str:
    parts: dict[str, int] = {}
    for name in names:
        part = ".".join(name.split(".")[: 1 if name.startswith("backbone.") else 2])
        parts[part] = parts.get(part, 0) + 1
    return ", ".join(f"{part} ({count} tensors)" for part, count in parts.items()) or "nothing"
