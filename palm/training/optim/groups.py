"""Which optimizer, rate, decay and regularisers each parameter gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from palm.config.section import make_component
from palm.config.settings import GroupSpec, Settings
from palm.errors import PalmError, suggest
from palm.model.model import Model
from palm.runtime import Tensor
from palm.training.optim.optimizers import OPTIMIZERS, AdamW, Optimizer

_UNGROUPED = GroupSpec(match=["*"])


@dataclass(frozen=True)
class Treatment:
    """A trainable parameter and how it is updated."""

    parameter: Tensor
    optimizer: Optimizer
    rate: float
    weight_decay: float
    l1: float
    l2: float
    max_norm: float | None
    is_words: bool = False

    @property
    def spares_idle_rows(self) -> bool:
        """Whether a row that has never had a gradient stays as it is."""
        moved = self.weight_decay or self.l1 or self.l2 or self.max_norm
        return type(self.optimizer) is AdamW and not moved


def treat_parameters(model: Model, settings: Settings) -> dict[str, Treatment]:
    """Freeze what the groups freeze, and give the rest by name. The first group to match holds."""
    parameters = dict(model.named_parameters())
    originals = {n: original for head in model.heads for original, n in model.path_of(head).items()}
    groups = _match_groups(model, list(parameters), settings.groups, originals)
    optimizers = {
        id(group): make_component(group.optimizer or settings.optimizer, OPTIMIZERS, Optimizer)
        for group in [*settings.groups, _UNGROUPED]
    }
    treatments = {}
    for name, parameter in parameters.items():
        group = groups[name]
        # Marked, so that a later trainer thaws what a group froze but not what the user did.
        if group.frozen != getattr(parameter, "frozen_by_group", False):
            parameter.stop_gradient = parameter.frozen_by_group = group.frozen
        if parameter.stop_gradient:
            continue
        part, _, within = originals.get(name, name).partition(".")
        rate = settings.learning_rate if part == "backbone" else settings.head_learning_rate
        rate = (rate or 0.0) if group.learning_rate is None else group.learning_rate
        if part == "backbone":
            rate *= settings.layer_decay ** model.backbone.depth_of(within)
        is_words = (part, within) == ("backbone", "embeddings.words")
        # Biases and norms decay only where a group asks for it.
        spared = parameter.ndim < 2 or (is_words and not settings.decay_words)
        decay = 0.0 if spared else settings.weight_decay
        decay = decay if group.weight_decay is None else group.weight_decay
        limits = group.l1, group.l2, group.max_norm
        optimizer = optimizers[id(group)]
        treatments[name] = Treatment(parameter, optimizer, rate, decay, *limits, is_words)
    if not treatments and settings.steps != 0:
        raise PalmError("Every parameter is frozen, so there is nothing to train.")
    if settings.layer_decay != 1 and not any(
        model.backbone.depth_of(name) for name, _ in model.backbone.named_parameters()
    ):
        name = type(model.backbone).__name__
        raise PalmError(f"trainer.layer_decay: the backbone {name} defines no depth_of(parameter).")
    return treatments


def is_frozen(name: str, parameter: Tensor, groups: list[GroupSpec]) -> bool:
    """Whether a parameter of the backbone is frozen, by hand or by the first group to match it."""
    by_hand = parameter.stop_gradient and not getattr(parameter, "frozen_by_group", False)
    matching = (group for group in groups if any(_matches(name, p) for p in group.match))
    return by_hand or next(matching, _UNGROUPED).frozen


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _match_groups(
    model: Model, names: list[str], groups: list[GroupSpec], originals: Mapping[str, str]
) -> dict[str, GroupSpec]:
    def matches(name: str, pattern: str) -> bool:
        """A private copy also answers to the name of its original."""
        return _matches(name, pattern) or _matches(originals.get(name, name), pattern)

    aliases = {
        f"heads.{head}{name.removeprefix(f'heads.{owner}')}": name
        for head in model.heads
        if (owner := model.owner_of(head)) != head
        for name in names
        if name.startswith(f"heads.{owner}.")
    }
    matched = {
        name: next((g for g in groups if any(matches(name, p) for p in g.match)), _UNGROUPED)
        for name in [*names, *aliases]
    }
    for index, group in enumerate(groups):
        for pattern in group.match:
            found = [name for name in matched if matches(name, pattern)]
            if not found:
                parts = dict.fromkeys(".".join(name.split(".")[:2]) + ".*" for name in matched)
                hint = suggest(pattern, [*parts, *matched], noun="names")
                raise PalmError(f"trainer.groups.{index}: {pattern!r} matches no parameter. {hint}")
            if not any(matched[name] is group for name in found):
                raise PalmError(
                    f"trainer.groups.{index}: earlier groups take all that {pattern!r} matches. "
                    "The first match holds, so put the narrower group first."
                )
    for alias, name in aliases.items():
        ours, theirs = (matched[key].given(leaving=("match",)) for key in (alias, name))
        if matched[alias] is not _UNGROUPED and ours != theirs:
            raise PalmError(
                f"{alias} is {name}, as the heads share their parameters, but trainer.groups gives "
                f"the first {ours} and the second {theirs or 'the defaults'}. "
                "Match both in one group."
            )
    return matched
