import numpy as np
import pytest
import scipy.special

from palm.targets.metrics import softmax


@pytest.mark.parametrize("count", [2, 32, 33])
def test_softmax_of_few_and_of_many_logits(count):
    logits = np.random.default_rng(0).normal(900, 3, count).astype(np.float32)
    logits[0] = -np.inf
    wanted = scipy.special.softmax(np.float64(logits) / 2)
    np.testing.assert_allclose(softmax(logits, 2), wanted, rtol=1e-6)
