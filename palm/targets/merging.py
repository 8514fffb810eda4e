"""Labels of a trained head that have become one. Each keeps its output, and their odds add.

No single row of weights can stand for two classes that lie apart, so the head keeps both rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_ABSENT = -1e4


class Merge(NamedTuple):
    """For one label set. A head has an output for each label, and then the `further` ones."""

    further: tuple[str, ...] = ()
    """The label that each further output counts towards."""
    temperature: float = 1.0
    """The head's calibration when they were merged, at which their probabilities add exactly."""

    def groups(self, labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """[labels, most outputs of one]: each label's outputs, and an offset that hides padding."""
        outputs: dict[str, list[int]] = {label: [] for label in labels}
        for at, label in enumerate([*labels, *self.further]):
            outputs[label].append(at)
        places = np.zeros((len(labels), max(map(len, outputs.values()))), np.int64)
        offsets = np.full(places.shape, _ABSENT, np.float32)
        for at, own in enumerate(outputs.values()):
            places[at, : len(own)], offsets[at, : len(own)] = own, 0
        return places, offsets

    def apply(self, logits: np.ndarray, labels: Sequence[str]) -> np.ndarray:
        """From [..., outputs] to [..., labels]. `heads.layers.merged` is the same for tensors."""
        if not self.further:
            return logits
        places, offsets = self.groups(labels)
        grouped = logits[..., places] / self.temperature + offsets
        return np.logaddexp.reduce(grouped, axis=-1) * self.temperature
