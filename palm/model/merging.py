"""Several fine-tuned copies of one encoder, merged by task arithmetic (Ilharco et al., 2023)."""

import math
from collections.abc import Collection, Mapping

from palm.model.model import Model
from palm.model.state import assign
from palm.runtime import paddle


@paddle.no_grad()
def merge_encoders(model: Model, private_layers: Mapping[str, int]) -> None:
    """Every task has a whole encoder of its own, and is left with so many `private_layers`.

    The backbone, still as it began, gets the changes of all the tasks that will read it. Their sum
    is divided by the root of their number, which keeps its size if they are unrelated.
    """
    changed = {task: dict(model.private[task].named_parameters()) for task in private_layers}
    for task, count in private_layers.items():
        model.branch(task, model.heads_of(task), count)
        for name, _ in model.private[task].named_parameters() if count else ():
            del changed[task][name]
    for name, start in model.backbone.named_parameters():
        if changes := [own[name] - start for own in changed.values() if name in own]:
            assign(start, start + sum(changes[1:], changes[0]) / math.sqrt(len(changes)))


def trim_to(model: Model, state: Collection[str]) -> None:
    """Drop the private layers that some saved weights lack, as they are from after a merge."""
    for task in list(model.private):
        scope = f"private.{task}.layers."
        layers = {name[len(scope) :].partition(".")[0] for name in state if name.startswith(scope)}
        model.branch(task, model.heads_of(task), min(len(layers), model.private_count(task)))
