"""Training on texts of several windows, in the memory of one batch (gradient caching).

1. Every window is run without gradients, which shows the values that pooling takes from each.
2. The batch of first windows is trained on as usual, with the other windows' values as constants.
3. The gradient of those constants is passed back through the windows that they came from.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from palm.attrs import Arrays
from palm.backbones.backbone import Tensors
from palm.datasets.dataset import Batch
from palm.datasets.scoring import chunks
from palm.model.model import Model, to_tensors
from palm.runtime import Tensor, paddle
from palm.targets.pooling import WindowPooling

FROM_FIRST, FROM_LATER = "from_first_window", "from_later_windows"
"""Among a head's labels: 1 where pooling takes the first window's value; and what the rest add."""


class LongTexts:
    """A batch of first windows, and the batches that follow it with its texts' later windows."""

    def __init__(
        self, model: Model, first: Batch, later: Sequence[Batch], heads: Collection[str]
    ) -> None:
        self._model = model
        self.labels = dict(first.labels)
        """The first batch's, with the constants of step 2."""
        self._chosen: Arrays = {}
        """By head, 1 at each value that pooling takes from a later window."""
        self._later = later
        targets = {head: model.heads[head].target for head in heads if self._later}
        self._poolings = {h: p for h, target in targets.items() if (p := target.window_pooling)}
        if self._poolings:
            self._texts = np.concatenate([batch.continues for batch in self._later])
            self._choose(first)

    def _choose(self, first: Batch) -> None:
        long = np.unique(self._texts)
        parts = [_rows(first.inputs, long), *(batch.inputs for batch in self._later)]
        outputs = [self._model.predict(inputs, list(self._poolings)) for inputs in parts]
        bounds = list(pairwise([*np.searchsorted(self._texts, long), len(self._texts)]))
        for head, pooling in self._poolings.items():
            values = np.concatenate([of[head][pooling.output] for of in outputs], dtype=np.float32)
            firsts, later = np.split(values, [len(long)])
            from_first = np.ones((len(first.windows), *values.shape[1:]), np.float32)
            from_later, chosen = np.zeros_like(from_first), np.zeros_like(later)
            for text, value, (start, end) in zip(long, firsts, bounds, strict=True):
                taken = pooling.chosen(np.concatenate([value[None], later[start:end]]))
                from_first[text], chosen[start:end] = taken[0], taken[1:]
                from_later[text] = (taken[1:] * later[start:end]).sum(axis=0)
            self._chosen[head] = chosen
            constants = {FROM_FIRST: from_first, FROM_LATER: from_later}
            self.labels[head] = self.labels[head] | constants

    def later_passes(self, constants: Mapping[str, Tensor]) -> list[Callable[[], Tensor]]:
        """Step 3, once the heads' `constants` have gradients. A pass gives a term to derive."""
        slopes = {
            head: self._chosen[head] * constant.grad.numpy()[self._texts]
            for head, constant in constants.items()
            if constant.grad is not None
        }
        if not (needed := sorted({at for slope in slopes.values() for at in slope.nonzero()[0]})):
            return []
        inputs = _joined([batch.inputs for batch in self._later])
        parts = map(np.array, chunks(needed, len(self._later[0].windows)))
        return [partial(self._term, _rows(inputs, some), _rows(slopes, some)) for some in parts]

    def _term(self, inputs: Arrays, slopes: Arrays) -> Tensor:
        with self._model.mode(training=True):
            outputs = self._model(to_tensors(inputs), list(slopes))
        return sum(
            (outputs[head][self._poolings[head].output].astype("float32") * slope).sum()
            for head, slope in to_tensors(slopes).items()
        )


def of_whole_texts(outputs: Tensors, labels: Tensors, pooling: WindowPooling) -> Tensors:
    """A head's outputs for first windows, pooled with the constants among its `labels`."""
    pooled = outputs[pooling.output].astype("float32") * labels[FROM_FIRST] + labels[FROM_LATER]
    if pooling.unit:
        pooled = pooled / paddle.sqrt((pooled * pooled).sum(axis=-1, keepdim=True) + 1e-12)
    return {**outputs, pooling.output: pooled}


def _rows(inputs: Arrays, rows: np.ndarray) -> Arrays:
    return {name: array[rows] for name, array in inputs.items()}


def _joined(batches: Sequence[Arrays]) -> Arrays:
    """What the further padding holds does not matter, as its mask is 0."""
    width = max(batch["attention_mask"].shape[1] for batch in batches)

    def widened(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, 0), (0, width - array.shape[1])])

    return {name: np.concatenate([widened(one[name]) for one in batches]) for name in batches[0]}
