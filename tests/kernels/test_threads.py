from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from palm import runtime
from palm.kernels import AdamStep, operations
from palm.kernels.native import workers
from palm.kernels.product import Product
from palm.runtime import paddle
from tests.kernels.encoders import batch, encoder, gradients_of


def every_kernel(fused):
    """All but the matrix products, whose order of addition is Paddle's matter."""
    runtime.seed(0)
    table, bias, gain = paddle.randn([300, 390]), paddle.randn([390]), paddle.randn([390])
    table.stop_gradient = bias.stop_gradient = gain.stop_gradient = False
    ids = np.random.default_rng(0).integers(0, 300, (2, 150))
    hidden = operations.activate(Product.of(operations.gather([table], ids[:1])), bias, 0)
    hidden = operations.add_norm(
        Product.of(operations.gather([table], ids[1:])), bias, hidden, gain, bias, 1e-5, 0.1
    )
    hidden = operations.attend(Product.of(hidden), bias, np.array([0, 70, 71, 150]), 5, 0.1)
    hidden.backward(hidden.detach())
    norm, moments = fused.squared_norm([table.grad]), [paddle.zeros_like(table) for _ in "mv"]
    adam = {"rate": 0.1, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-8, "weight_decay": 0.1}
    fused.adamw(table, table.grad, *moments, AdamStep(step=1, **adam))
    return [norm, *(t.numpy().tobytes() for t in (hidden, bias.grad, gain.grad, table))]


@pytest.mark.parametrize("openmp", [True, False])
def test_the_bits_do_not_depend_on_the_threads(fused, set_threads, monkeypatch, openmp):
    if not openmp:  # As on Arm.
        monkeypatch.setattr(workers, "openmp", lambda: None)
    set_threads(1)
    expected = every_kernel(fused)
    for count in (2, 5):
        set_threads(count)
        assert every_kernel(fused) == expected


def test_a_pass_repeats_bit_for_bit(set_threads):
    set_threads(2)
    model, runs = encoder(dropout=0.1, hidden_size=96), []
    for _ in range(3):
        runtime.seed(5)
        gradients = gradients_of(model, batch((90, 33, 64)))
        runs.append([gradient.tobytes() for gradient in gradients.values()])
    assert runs[0] == runs[1] == runs[2]


def test_several_python_threads_may_predict_at_once(set_threads):
    set_threads(2)
    model = encoder()
    model.eval()
    batches = [batch((40 + n, 9), seed=n) for n in range(24)]

    def predict(inputs):
        with paddle.no_grad():
            return model(inputs)["tokens"].numpy().tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predict, batches)) == list(map(predict, batches))
