"""Starting a head from the head of a fine-tuned model."""

from dataclasses import replace
from pathlib import Path

from palm import hub
from palm.backbones.pretrained_heads import PretrainedHead, read_head
from palm.errors import PalmError
from palm.targets.spelling import loosely, shown, spell_label
from palm.targets.vocabulary import Vocabulary


def fetch_head(source: str | Path, kind: str) -> PretrainedHead:
    head = read_head(source, kind)
    if head is None:
        raise PalmError(
            f"`init_from` is {source}, which has no {kind} head. Name a model that was fine-tuned "
            "for this with transformers or PaddleNLP; for a run of palm, use `start_from`."
        )
    return head


def fetch_labelled_head(source: str | Path, kind: str, target: Vocabulary) -> PretrainedHead:
    """The head, with its outputs in the order of the target's labels.

    A target with no labels takes the model's. Labels that are the model's own but for order or
    case are matched by name; any others rename its outputs one by one.
    """
    head, theirs = fetch_head(source, kind), hub.read_labels(source)
    if not target.labels:
        target.use_labels(theirs)
    weight, bias = head.output
    if weight is None or not len(target.labels) == len(theirs) == len(bias):
        raise PalmError(
            f"The head of {source} has {len(bias)} outputs, named {shown(theirs)}, but there are "
            f"{len(target.labels)} `labels`. Give a name for each, or leave out `init_from`."
        )
    places = {loosely(spell_label(name) or ""): at for at, name in enumerate(theirs)}
    order = [places.get(loosely(name), -1) for name in target.labels]
    if sorted(order) == list(range(len(order))):
        return replace(head, output=(weight[:, order], bias[order]))
    for at, (name, place) in enumerate(zip(target.labels, order, strict=True)):
        if len(places) == len(theirs) and place not in (-1, at):
            raise PalmError(
                f"`labels` renames the outputs of {source} in order, but has {name!r} in the place "
                f"of {theirs[at]!r}. Follow the order {shown(theirs)}."
            )
    return head
