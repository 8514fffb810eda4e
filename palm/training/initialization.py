"""What a head may see in order to choose its first weights: the untrained encoder's vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.backbones.backbone import Tensors
from palm.data.row import Row, Source
from palm.datasets.dataset import Dataset
from palm.model.model import Model, to_tensors
from palm.readers.reader import Reader
from palm.runtime import Tensor, paddle

_BATCH = 32


@dataclass
class FrozenSample:
    """The `Sample` of one head. Every worker draws the same rows."""

    model: Model
    head: str
    reader: Reader
    rows: Dataset
    seed: int

    def labelled(
        self, most: int, read: Callable[[Tensors], Tensor] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = np.random.default_rng(self.seed).permutation(len(self.rows))[:most]
        vectors, labels = [], []
        for batch in self.rows.batches(rows, limit=_BATCH, seed=0, epoch=0):
            found = vectors_of(self.model, batch.inputs, self.head, read)
            given = batch.labels[self.head]["labels"]
            known = given != IGNORE if given.dtype.kind == "i" else ~np.isnan(given)
            known = known.reshape(*found.shape[:-1], -1).all(axis=-1)
            vectors.append(found[known])
            labels.append(given[known])
        return np.concatenate(vectors), np.concatenate(labels)

    def of_texts(self, texts: Sequence[str]) -> np.ndarray:
        reader, source = self.reader, Source("labels")
        rows = [Row({reader.text or "text": text}, source, 0) for text in texts]
        windows = [example.windows[0] for example in reader.encode(rows)]
        batches = (reader.pad(windows[at : at + _BATCH]) for at in range(0, len(windows), _BATCH))
        return np.concatenate([vectors_of(self.model, batch, self.head) for batch in batches])


def vectors_of(
    model: Model, inputs: Arrays, head: str, read: Callable[[Tensors], Tensor] | None = None
) -> np.ndarray:
    """A head's first input, or what `read` makes of its inputs."""
    with model.mode(training=False), paddle.no_grad():
        features = model.features(to_tensors(inputs), [head])[head]
        return (read(features) if read else next(iter(features.values()))).numpy()
