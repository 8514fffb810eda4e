import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from palm.kernels import AdamStep, choose_kernels
from palm.runtime import paddle
from tests.kernels.encoders import assert_close, batch, encoder, loss_of

both = pytest.mark.parametrize("name", ["fused", "plain"])
ADAM = {"rate": 0.01, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-6, "weight_decay": 0.1}


@both
@given(size=st.integers(1, 200), scale=st.sampled_from([1.0, 0.3]), averaged=st.booleans())
@example(size=70_001, scale=0.3, averaged=True)
def test_adamw_follows_the_formula(name, size, scale, averaged):
    generator = np.random.default_rng(size)
    p, m, v = generator.standard_normal(size), np.zeros(size), np.zeros(size)
    a = p.copy()
    param, mean, variance, average = (paddle.to_tensor(x, "float32") for x in (p, m, v, a))
    for step in range(1, 5):
        # As in a word table: the first third never has a gradient, the second only at first.
        g = generator.standard_normal(size) * (np.arange(size) >= size / 3 * min(step, 2))
        grad = paddle.to_tensor(g, "float32")
        extras = {"grad_scale": scale, "average": average if averaged else None}
        choose_kernels(name).adamw(
            param, grad, mean, variance, AdamStep(step=step, average_rate=0.25, **ADAM, **extras)
        )
        assert np.array_equal(grad.numpy(), g.astype("float32"))
        m, v = 0.9 * m + 0.1 * g * scale, 0.99 * v + 0.01 * (g * scale) ** 2
        p = p * 0.999 - 0.01 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.99**step)) + 1e-6)
        a = a + 0.25 * (p - a) if averaged else a
    for tensor, expected in ((param, p), (mean, m), (variance, v), (average, a)):
        np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-5, atol=2e-7)


def test_moments_stop_short_of_subnormals(fused):
    param, grad, mean, variance = (paddle.full([3], x) for x in (1.0, 0.0, 1e-30, 1e-33))
    for step in range(1, 300):
        fused.adamw(param, grad, mean, variance, AdamStep(step=step, **ADAM))
    assert mean.tolist() == variance.tolist() == [0, 0, 0]


@both
def test_squared_norm(name):
    arrays = [np.random.default_rng(0).standard_normal(s) for s in ((), (17,), (301, 333))]
    grads = [paddle.to_tensor(array, "float32") for array in arrays]
    kernels = choose_kernels(name)
    assert kernels.squared_norm(grads) == pytest.approx(sum((a**2).sum() for a in arrays), 1e-5)
    assert kernels.squared_norm([]) == 0
    for bad in (math.nan, math.inf):
        assert not math.isfinite(kernels.squared_norm([*grads, paddle.to_tensor([0.0, bad])]))


def test_twenty_updates_track_the_twin():
    runs = []
    for name in ("fused", "plain"):
        model, losses = encoder(name), []
        moments = [(paddle.zeros_like(p), paddle.zeros_like(p)) for p in model.parameters()]
        for step in range(1, 21):
            loss = loss_of(model, batch(seed=step))
            loss.backward()
            norm = model.kernels.squared_norm([p.grad for p in model.parameters()]) ** 0.5
            for p, state in zip(model.parameters(), moments, strict=True):
                model.kernels.adamw(
                    p, p.grad, *state, AdamStep(step=step, grad_scale=0.1 / norm, **ADAM)
                )
            model.clear_gradients(False)
            losses.append(loss.item())
        assert losses[-1] < losses[0] - 0.3
        runs.append({"losses": losses} | {n: p.numpy() for n, p in model.named_parameters()})
    assert_close(*runs, 1e-3)
