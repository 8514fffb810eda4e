"""An output layer that starts out favouring each label where a vector is like its name's."""

import logging
from collections.abc import Sequence

import numpy as np

from palm.heads.head import Sample
from palm.heads.layers import assign
from palm.runtime import nn
from palm.supervision.probe import says_nothing
from palm.targets.spelling import as_words

log = logging.getLogger(__name__)


def add_names(output: nn.Linear, names: Sequence[str], sample: Sample, logit: float) -> None:
    """Add the names' directions to its weights. A name that is empty or a code adds nothing.

    `logit` is what a label gains from a vector that points that way, at the length of a name's.
    """
    telling = [at for at, name in enumerate(names) if name and not says_nothing(name)]
    if len({names[at] for at in telling}) < 2:
        return
    log.info(f"Head {sample.head!r} starts from its labels' names.")
    vectors = sample.of_names([as_words(names[at]) for at in telling])
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    # What all names have in common tells none from the others.
    directions = vectors / lengths - (vectors / lengths).mean(axis=0)
    spreads = np.linalg.norm(directions, axis=1, keepdims=True).clip(min=1e-3)
    weight = output.weight.numpy()
    weight[:, telling] += (directions / spreads * logit / lengths.mean()).T
    assign(output.weight, weight)
