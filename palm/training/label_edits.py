"""A kept head's `rename`, applied to the labels that the earlier model has. No Paddle."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from palm.errors import PalmError, suggest
from palm.inference.manifest import SavedHead
from palm.targets import Vectors
from palm.targets.confidence import fitted_temperature
from palm.targets.merging import Merge
from palm.targets.schemes import parse_tag
from palm.targets.spelling import shown, spell_label
from palm.targets.vocabulary import Vocabulary

_LABELS = "labels"

Names = Mapping[str, str | None]
"""The new name of each label, or None if it is dropped."""


def edit_labels(heir: Vocabulary, saved: SavedHead, retired: Names, *, has_rows: bool) -> None:
    """Give a target the earlier head's labels under their new names, and note which are merged.

    What the earlier head's own `rename` says too has been done, so a job can keep such lines.
    Rows go on being read by the names that earlier versions have `retired`.
    """
    options = saved.target.options
    done, names = options.get("rename") or {}, _names(heir, options)
    asked = heir.options().get("rename", {})
    edits = {old: new for old, new in asked.items() if (old, new) not in done.items()}
    for old in () if has_rows else edits.keys() - names:
        hint = suggest(old, sorted(names), noun="labels")
        raise PalmError(f"the earlier model has no label {shown(old)} to rename. {hint}")
    of_model = {old: new for old, new in edits.items() if old in names}
    in_use = {*asked, *names, *_names(heir, heir.options())}
    heir.retired = [old for old in retired if old not in in_use]
    repeated = {old: new for old, new in asked.items() if old not in edits}
    past = {old: retired[old] for old in heir.retired} | (repeated if has_rows else done)
    heir.read_as(edits | chained(past, of_model))
    heir.edit(of_model)
    heir.merges = {}
    for key in heir.label_sets:
        before = saved.merges.get(key, Merge())
        outputs = Counter(filter(None, map(heir.name_now, saved.outputs(key))))
        if key in heir.earlier:
            heir.earlier[key] = list(outputs)
        if not outputs and saved.outputs(key):
            raise PalmError(f"`rename` drops all of its `{key}`. Keep one, or start a new head.")
        further = tuple((outputs - Counter(outputs.keys())).elements())
        # An embed head answers with a vector, and has no output for a label.
        if further and not isinstance(heir, Vectors):
            # Only the first set's calibration is a temperature on the head's own logits.
            is_new = key == _LABELS and len(further) > len(before.further)
            temperature = fitted_temperature(saved.calibration) if is_new else before.temperature
            heir.merges[key] = Merge(further, temperature)


def _names(target: Vocabulary, options: Mapping[str, Any]) -> set[str]:
    """What `rename` can name: labels, and the entity types of tags."""
    labels = {label for key in target.label_sets for label in options.get(key) or ()}
    kinds = {kind for label in labels if (kind := parse_tag(label)[1])}
    return labels | (kinds if "scheme" in options else set())


def by_new_names(values: Mapping[Any, float], target: Vocabulary) -> dict[str, float]:
    """Thresholds or weights by label. Merged labels get the lowest of theirs."""
    falling = sorted(values.items(), key=lambda item: -item[1])
    renamed = ((target.name_now(str(spell_label(old))), value) for old, value in falling)
    return {new: value for new, value in renamed if new is not None}


def chained(first: Names, then: Names) -> dict[str, str | None]:
    """Two renamings as one."""
    return {**then, **{old: new and then.get(new, new) for old, new in first.items()}}
