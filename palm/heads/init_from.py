"""Starting a head from the head of a fine-tuned model."""

from dataclasses import replace
from pathlib import Path

from palm import hub
from palm.backbones.pretrained_heads import PretrainedHead, read_head
from palm.errors import PalmError
from palm.targets.spelling import loosely, shown, spell_label
from palm.targets.vocabulary import Vocabulary

_HEAD_FOR = {"single_label_classification": "classify", "multi_label_classification": "multilabel"}


def fetch_head(source: str | Path, kind: str) -> PretrainedHead:
    of_text = kind in _HEAD_FOR.values()
    head = read_head(source, "classify" if of_text else kind)
    if head is None:
        raise PalmError(
            f"`init_from` is {source}, which has no {kind} head. Name a model that was fine-tuned "
            "for this with transformers or PaddleNLP; for a run of palm, use `start_from`."
        )
    if of_text:
        _check_problem(head, source, kind)
    return head


def _check_problem(head: PretrainedHead, source: str | Path, kind: str) -> None:
    """The same layers serve for a softmax, for sigmoids and for plain numbers."""
    # As in transformers' loss, a single output is a regression unless the model says otherwise.
    lone = kind == "classify" and head.output[1].size == 1
    problem = head.problem or ("regression" if lone else None)
    if problem and _HEAD_FOR.get(problem) != kind:
        fix = (
            f"Give the head `type: {_HEAD_FOR[problem]}`."
            if problem in _HEAD_FOR
            else "No head starts from that: leave out `init_from`, and train a `regress` head."
        )
        raise PalmError(
            f"`init_from` is {source}, whose problem_type is {problem[:80]!r}, so a {kind} head "
            f"would misread its outputs. {fix}"
        )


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
