"""What goes into a bundle: which heads, and what their graph takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from palm.attrs import BATCH, TEXT_INPUTS, TOKENS, Attrs
from palm.datasets.codec import Codec
from palm.model.model import Model
from palm.runtime import paddle

_COSTLY_WEIGHTS = 1_000_000
_TRIAL_TOKENS = 16


@dataclass
class Contents:
    model: Model
    codecs: Mapping[str, Codec]

    @cached_property
    def heads(self) -> list[str]:
        return [head for codec in self.codecs.values() for head in codec.targets]

    @cached_property
    def owners(self) -> dict[str, str]:
        """For each head, the one under whose name the graph computes it.

        That is the first with the same parameters to which the model gives the very same vectors.
        """
        model, first = self.model, dict[tuple[object, ...], str]()
        if len(set(map(model.owner_of, self.heads))) == len(self.heads):
            return {head: head for head in self.heads}
        length = min(codec.reader.max_length for codec in self.codecs.values())
        sizes = {BATCH: 1, TOKENS: min(length, _TRIAL_TOKENS)}
        trial = {
            name: paddle.ones(
                [abs(sizes.get(a, 1) if isinstance(a, str) else a) for a in attr.shape], attr.dtype
            )
            for name, attr in self.inputs.items()
        }
        with paddle.no_grad():
            features = model.features(trial, self.heads)
        return {
            head: first.setdefault((model.owner_of(head), *map(id, features[head].values())), head)
            for head in self.heads
        }

    @cached_property
    def outputs(self) -> dict[str, Attrs]:
        """What each computed head gives."""
        return {head: self.model.heads[head].target.output_attrs for head in self.owners.values()}

    @cached_property
    def inputs(self) -> Attrs:
        """The usual three, and whatever else of the readers' the backbone or a head reads."""
        backbone, heads = self.model.backbone, self.model.heads
        read = {name for head in self.heads for name in heads[head].inputs}
        read = {*TEXT_INPUTS, *backbone.inputs, *(read - backbone.outputs.keys())}
        given = [codec.reader.outputs for codec in self.codecs.values()]
        return {name: attr for attrs in given for name, attr in attrs.items() if name in read}

    @cached_property
    def switches(self) -> dict[str, str]:
        """An input for each head that would slow the others down if it always ran.

        Where the encoder branches, that is every head: the layers of its branch follow its switch.
        """
        if len(self.outputs) == 1:
            return {}
        branches = len(set(map(self.model.task_of.get, self.heads))) > 1
        owners = self.owners.items()
        return {head: f"run.{by}" for head, by in owners if branches or self._is_costly(by)}

    def output_names(self, names: Sequence[str] | None = None) -> dict[str, dict[str, str]]:
        """The signature's `outputs`, given the graph's names in order; by default `head.key`."""
        pairs = [(head, key) for head, attrs in self.outputs.items() for key in attrs]
        named = dict(zip(pairs, names or map(".".join, pairs), strict=True))
        return {
            head: {key: named[owner, key] for key in self.outputs[owner]}
            for head, owner in self.owners.items()
        }

    def _is_costly(self, name: str) -> bool:
        head = self.model.heads[self.model.owner_of(name)]
        weights = sum(int(parameter.size) for parameter in head.parameters())
        return "embedding_table" in head.inputs or weights > _COSTLY_WEIGHTS
