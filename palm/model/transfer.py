"""Starting a model from the parts of an earlier one."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from palm.errors import PalmError, suggest
from palm.inference.manifest import Manifest
from palm.model.model import Model
from palm.model.state import load_state, named_tensors
from palm.model.storage import read_state
from palm.model.trees import Tree
from palm.targets import Target
from palm.targets.merging import Merge
from palm.targets.vocabulary import Vocabulary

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
    had = earlier.heads()[old].outputs
    return [
        label
        for key in target.label_sets
        for known in [set(_names_now(target, had(key)))]
        for label in target.options().get(key) or ()
        if label not in known
    ]


def _names_now(target: Target, labels: Sequence[str]) -> list[str | None]:
    return [target.name_now(one) if isinstance(target, Vocabulary) else one for one in labels]


def _by_label(model: Model, new: str, earlier: Manifest, old: str, state: Tree) -> Tree:
    """If a kept head's labels differ: its weights, with each old label's in that label's place."""
    owner, source = model.owner_of(new), earlier.owner(old)
    head, target, saved = model.heads[owner], model.heads[new].target, earlier.heads()[old]
    tensors = named_tensors(head)
    places: dict[str, dict[int, list[int | None]]] = {}
    for key in target.label_sets:
        labels, merge = target.options().get(key) or [], target.merges.get(key, Merge())
        theirs, outputs = _names_now(target, saved.outputs(key)), [*labels, *merge.further]
        if outputs == theirs and merge == saved.merges.get(key, Merge()):
            continue
        label_axes = {"labels": head.label_axes, **head.other_label_axes}.get(key, {})
        if not {*theirs} <= {*labels, None} or not label_axes:
            rule = (
                "loses a label only by `rename: {LABEL: null}`"
                if label_axes
                else "with no `label_axes` keeps its labels"
            )
            raise PalmError(
                f"Head {new!r} has the labels {labels}, but {old!r} of {earlier.folder} has "
                f"{[*dict.fromkeys(filter(None, theirs))]}. A kept head {rule}. Give it those as "
                f"`{key}`, or leave it out of `start_from.heads`."
            )
        if merge.further and not head.has_built_in_layers:
            raise PalmError(
                f"Head {new!r} is a plug-in with layers of its own, so palm cannot add up the "
                "outputs of labels that `rename` merges. Train a new head on the merged labels."
            )
        for name in [name for name in label_axes if name in tensors]:
            for axis in label_axes[name]:
                by_output = tensors[name].shape[axis] == len(outputs)
                places.setdefault(name, {})[axis] = _places(
                    theirs, outputs if by_output else labels
                )
    return {
        f"heads.{owner}.{name}": _moved(
            np.asarray(state[stored]), tensors[name].numpy(), axes, highest=name in head.permissions
        )
        for name, axes in places.items()
        if (stored := f"heads.{source}.{name}") in state
    }


def _places(old: Sequence[str | None], new: Sequence[str]) -> list[int | None]:
    """Where each old entry goes: to the next place of its name, or to the only one."""
    free: dict[str | None, list[int]] = {}
    for at, name in enumerate(new):
        free.setdefault(name, []).append(at)
    turns = {name: cycle(places) for name, places in free.items()}
    return [None if name is None else next(turns[name]) for name in old]


def _moved(
    old: np.ndarray, fresh: np.ndarray, places: Mapping[int, list[int | None]], *, highest: bool
) -> np.ndarray:
    """`fresh` with the old values. Those that come to one place give their mean or highest."""
    filled = [list(range(size)) for size in fresh.shape]
    for axis, goals in places.items():
        sources: dict[int, list[int]] = {}
        # An axis over the labels alone ends before the further outputs.
        for at, goal in enumerate(goals[: old.shape[axis]]):
            if goal is not None:
                sources.setdefault(goal, []).append(at)
        join = np.max if highest else np.mean
        old = np.stack([join(old.take(some, axis), axis) for some in sources.values()], axis)
        filled[axis] = list(sources)
    values = fresh.copy()
    values[np.ix_(*filled)] = old
    return values


def _brief(names: list[str]) -> str:
    parts: dict[str, int] = {}
    for name in names:
        part = ".".join(name.split(".")[: 1 if name.startswith("backbone.") else 2])
        parts[part] = parts.get(part, 0) + 1
    return ", ".join(f"{part} ({count} tensors)" for part, count in parts.items()) or "nothing"
