"""Which heads read how alike a pair's two texts are."""

from collections.abc import Mapping
from typing import Any

from palm.errors import PalmError
from palm.heads import Head
from palm.heads.likeness import Likening
from palm.inference.manifest import Manifest
from palm.model.model import Model
from palm.training.defaults import LITTLE_DATA
from palm.training.task import Task


def choose_likeness(
    model: Model, task: Task, name: str, *, by_default: bool, began: Mapping[str, Any] | None
) -> None:
    """For a new head: as asked, as its run `began`, or else if its pairs are few."""
    head, corpus = task.heads[name], task.corpus
    if not isinstance(head, Likening):
        return
    able = (
        corpus.train
        and corpus.reader.joined_pair
        and corpus.reader.tokenizer.pair.separator is not None
        and "tokens" in model.backbone.outputs
    )
    if head.asked_likeness and corpus.train and not able:
        raise PalmError(
            f"Head {name!r}: `likeness` needs a `reader.text_pair`. Remove it or, if the head has "
            "it from an earlier model, leave the head out of `start_from.heads`."
        )
    if head.asked_likeness is not None:
        return
    if began:
        saved = began["tasks"].get(task.name, {}).get("heads", {}).get(name, {})
        head.liken(bool(saved.get("likeness")))
    else:
        few = len(corpus.train or ()) < LITTLE_DATA
        alone = [model.owner_of(other) for other in model.heads].count(name) == 1
        head.liken(bool(by_default and able and few and alone and head.can_liken))


def inherit_likeness(name: str, head: Head, earlier: Manifest, old: str) -> None:
    """A kept head's other weights were trained with it or without it."""
    if isinstance(head, Likening):
        saved = earlier.heads()[earlier.heads()[old].get("share", old)]
        had = bool(saved["layer"]["options"].get("likeness"))
        if head.asked_likeness not in (None, had):
            raise PalmError(
                f"Head {name!r} is kept, so its `likeness` stays {had}. Remove the key."
            )
        head.liken(had)
