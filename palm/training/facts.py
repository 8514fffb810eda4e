"""What is known of a run before its defaults are chosen."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from palm.backbones.backbone import Backbone
from palm.supervision.sources import Material
from palm.training.task import Task


@dataclass(frozen=True)
class Facts:
    """What the defaults follow from.

    Args:
        rows: How many rows each task trains on.
        kept: The heads that come from an earlier model, with the private layers that they had.
        gaining: The tasks in which a kept head rehearses its old labels on made-up rows.
        taught: The heads that a saved model teaches.
        unchecked: Bi-encoders that would likely overfit, with no dev rows to show it.
    """

    backbone: Backbone
    tasks: Mapping[str, Task]
    rows: Mapping[str, int]
    kept: Mapping[str, int]
    extends: bool
    pretrained: bool
    gaining: Collection[str]
    taught: Collection[str]
    materials: Mapping[str, Material]
    unchecked: Collection[str]

    @property
    def trained(self) -> dict[str, Task]:
        return {name: task for name, task in self.tasks.items() if self.rows[name]}

    @property
    def fixed(self) -> list[Task]:
        """The tasks that come from an earlier model and learn nothing, so must not change."""
        idle = (task for task in self.tasks.values() if not task.has_training_rows)
        return [task for task in idle if task.heads.keys() <= self.kept.keys()]

    def had_layers(self, task: Task) -> int:
        """How many private layers its kept heads had."""
        return max(self.kept.get(head, 0) for head in task.heads)

    @property
    def depth(self) -> int:
        names = (name for name, _ in self.backbone.named_parameters())
        return max(map(self.backbone.depth_of, names), default=0)
