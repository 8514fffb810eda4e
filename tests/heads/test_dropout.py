import numpy as np
import pytest

from palm.heads.dropout import Dropout
from palm.kernels import choose_kernels
from palm.runtime import paddle


@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_it_drops_at_its_rate_in_training_only(kernels):
    layer = Dropout(0.25)
    layer.kernels = choose_kernels(kernels)
    ones = paddle.ones([20, 31, 33])
    ones.stop_gradient = False
    paddle.seed(0)
    dropped = layer(ones)
    dropped.sum().backward()
    np.testing.assert_allclose(np.unique(dropped.numpy()), [0, 4 / 3], 1e-4)
    assert (dropped.numpy() == 0).mean() == pytest.approx(0.25, abs=0.015)
    np.testing.assert_array_equal(ones.grad.numpy(), dropped.numpy())
    layer.eval()
    assert layer(ones).numpy().min() == 1
