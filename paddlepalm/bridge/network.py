"""A backbone and a head of the old kind, run on one batch at a time."""

from collections.abc import Callable, Mapping
from typing import Any

from paddlepalm.bridge.declarations import Arrays, to_array, to_attrs
from paddlepalm.bridge.scope import Scope, Weight
from paddlepalm.bridge.slots import Inventory
from palm.errors import PalmError, suggest
from palm.model.model import to_tensors
from palm.runtime import Tensor, paddle

MASK = "input_mask"
_POOLER = "pooled_fc."


class Network:
    """In a batch, the backbone's inputs have plain keys and the head's `<task>.<key>`."""

    def __init__(self, task: str, backbone: Any, head: Any, *, training: bool) -> None:
        if not hasattr(backbone, "inputs_attr") or not hasattr(head, "inputs_attrs"):
            raise PalmError(
                f"Task {task!r} needs a backbone, with `inputs_attr`, and then a head, with "
                f"`inputs_attrs`. It was given {type(backbone).__name__} and {type(head).__name__}."
            )
        self.task, self.backbone, self.head, self.training = task, backbone, head, training
        self.backbone_inputs = to_attrs(backbone.inputs_attr, backbone)
        self.backbone_outputs = to_attrs(backbone.outputs_attr, backbone)
        self.head_inputs = to_attrs(head.inputs_attrs.get("reader"), head)
        self.features = to_attrs(head.inputs_attrs.get("backbone"), head)
        for name in self.features.keys() - self.backbone_outputs.keys():
            pairwise = " Make it with is_pairwise=True." if name.endswith("_neg") else ""
            raise PalmError(
                f"The head of task {task!r} needs {name!r}, which the backbone does not give."
                f"{pairwise} {suggest(name, self.backbone_outputs, noun='outputs')}"
            )
        if getattr(head, "for_training", training) != training:
            phase = "train" if training else "predict"
            raise PalmError(f"Task {task!r} needs a head made with phase={phase!r} here.")

    def enter(self, scope: Scope, owner: str) -> None:
        """Compute with a scope's weights from now on; the head's are those of the task `owner`."""
        self.scope, self.owner, self.inventory = scope, owner, Inventory()
        self.inventory.add(self.backbone, "")
        self.inventory.add(self.head, f"{owner}.")
        scope.add(self.inventory.slots)

    @property
    def weights(self) -> list[Weight]:
        names = dict.fromkeys(slot.names[0] for slot in self.inventory.slots)
        return [self.scope.weights[name] for name in names]

    def own_names(self, weight: Weight) -> tuple[str, ...]:
        """What a weight would be called if this task shared no head."""
        theirs, ours = f"{self.owner}.", f"{self.task}."
        if not weight.name.startswith(theirs):
            return weight.names
        # The tagger's weight has its prefix twice.
        rest = weight.name.removeprefix(theirs)
        return (ours + (ours + rest.removeprefix(theirs) if rest.startswith(theirs) else rest),)

    def needs(self, weight: Weight) -> bool:
        """Old inference models have no pooler unless their head read it."""
        pooled = any(name.startswith("sentence_") for name in self.features)
        return pooled or not weight.name.startswith(_POOLER)

    def select(self, batch: Mapping[str, Any]) -> Arrays:
        """What this network reads of a batch."""
        keys = self.backbone_inputs | {f"{self.task}.{n}": a for n, a in self.head_inputs.items()}
        for key in keys:
            if key not in batch:
                raise PalmError(
                    f"The batch for task {self.task!r} has no {key!r}. Take batches from the "
                    f"iterator that fitting its reader gave. {suggest(key, batch, noun='keys')}"
                )
        arrays = {key: to_array(batch[key], attr, repr(key)) for key, attr in keys.items()}
        return arrays if MASK not in batch else {MASK: batch[MASK], **arrays}

    def run(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        for layer in self.inventory.layers:
            layer.training = self.training
        with self.scope.lent(self.inventory.slots, averaged=not self.training):
            given = {name: inputs[name] for name in self.backbone_inputs}
            features = _build(self.backbone, lambda: self.backbone.build(given))
            if features.keys() != self.backbone_outputs.keys():
                raise PalmError(
                    f"{type(self.backbone).__name__}.build returns {sorted(features)}, but its "
                    f"outputs_attr declares {sorted(self.backbone_outputs)}."
                )
            # The mask always goes along, so that heads can leave the padding out.
            own = {MASK: inputs[MASK]} if MASK in inputs else {}
            own |= {name: inputs[f"{self.task}.{name}"] for name in self.head_inputs}
            both = {"reader": own, "backbone": features}
            return _build(self.head, lambda: self.head.build(both, scope_name=f"{self.task}."))

    def predict(self, batch: Mapping[str, Any]) -> Arrays:
        with paddle.no_grad():
            return to_arrays(self.run(to_tensors(self.select(batch))))


def to_arrays(outputs: Mapping[str, Tensor]) -> Arrays:
    """Paddle 1 had no scalars: a loss was of shape [1]."""
    return {name: tensor.numpy().reshape(tensor.shape or [1]) for name, tensor in outputs.items()}


def _build(part: Any, call: Callable[[], Any]) -> dict[str, Tensor]:
    name, before = type(part).__name__, _parameter_number()
    outputs = call()
    if _parameter_number() != before + 1:
        raise PalmError(
            f"{name}.build makes a parameter. It now runs for every batch, so the parameter would "
            f"be new each time and learn nothing. Make all layers in {name}.__init__."
        )
    if not isinstance(outputs, Mapping) or not all(paddle.is_tensor(v) for v in outputs.values()):
        raise PalmError(f"{name}.build must return a dict of tensors.")
    return dict(outputs)


def _parameter_number() -> int:
    # Every new parameter draws a default name from this counter, even if it is given another.
    return int(paddle.utils.unique_name.generate("_eager_param_base").rpartition("_")[2])
