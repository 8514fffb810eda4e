"""Values that lie end to end, spread over a batch."""

import numpy as np


def padded(values: np.ndarray, real: np.ndarray, dtype: str, padding: float) -> np.ndarray:
    """The values where the mask `real` is true, in order, and `padding` elsewhere."""
    batch = np.full(real.shape + values.shape[1:], padding, dtype)
    batch[real] = values
    return batch
