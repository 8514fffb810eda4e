import itertools

import numpy as np
import pytest

from palm import runtime
from palm.kernels import operations
from palm.kernels.product import Product
from palm.runtime import paddle
from tests.kernels.encoders import batch, encoder, loss_of

SIDE = 250


def alone(rate):
    return operations.dropout(paddle.ones([SIDE, SIDE]), rate).numpy()


def before_norm(rate):
    """With a large epsilon the norm only centres a row, whose lowest values were dropped."""
    zeros, gain = paddle.zeros([SIDE]), paddle.full([SIDE], 1e5)
    inputs = Product.of(paddle.ones([SIDE, SIDE])), zeros, paddle.zeros([SIDE, SIDE]), gain, zeros
    centred = operations.add_norm(*inputs, 1e10, rate).numpy()
    return centred - centred.min(1, keepdims=True)


def in_attention(rate):
    """With equal scores and one-hot values, the output is the matrix of weights."""
    qkv = paddle.concat([paddle.zeros([SIDE, 2 * SIDE]), paddle.eye(SIDE) * SIDE], 1)
    return operations.attend(
        Product.of(qkv), paddle.zeros([3 * SIDE]), np.array([0, SIDE]), 1, rate
    ).numpy()


everywhere = pytest.mark.parametrize("mask", [alone, before_norm, in_attention])


def assert_unrelated(one, other):
    assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 4.5 / one.size**0.5


@everywhere
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_rate_and_scale(mask, rate):
    runtime.seed(1)
    scales = mask(rate)
    dropped = scales < 0.5
    assert dropped.mean() == pytest.approx(rate, abs=4.5 * (rate * (1 - rate)) ** 0.5 / SIDE)
    np.testing.assert_allclose(scales, ~dropped / (1 - rate), atol=1e-4)


@everywhere
def test_elements_are_independent(mask):
    runtime.seed(2)
    scales = mask(0.3)
    for shift in [(0, 1), (1, 0), (1, 1), (1, -1), (0, 16), (16, 0), (32, 0), (16, -1)]:
        assert_unrelated(scales, np.roll(scales, shift, (0, 1)))


@everywhere
def test_layers_steps_and_ranks_are_independent_and_repeat(mask):
    def two_layers(step, rank):
        runtime.seed(0, step, rank)
        return [mask(0.3), mask(0.3)]

    masks = [*two_layers(1, 0), *two_layers(2, 0), *two_layers(1, 1), *two_layers(0, 1)]
    for pair in itertools.combinations(masks, 2):
        assert_unrelated(*pair)
    assert np.array_equal(masks[:2], two_layers(1, 0))


def test_attention_heads_and_rows_are_independent():
    runtime.seed(3)
    values = np.tile(np.eye(64, dtype="float32"), (2, 2))
    qkv = paddle.to_tensor(np.hstack([0 * values, 0 * values, values]))
    weights = operations.attend(
        Product.of(qkv), paddle.zeros([384]), np.array([0, 64, 128]), 2, 0.3
    ).numpy()
    blocks = weights.reshape(2, 64, 2, 64).transpose(0, 2, 1, 3).reshape(4, -1)
    for pair in itertools.combinations(blocks, 2):
        assert_unrelated(*pair)


def test_backward_uses_the_masks_of_forward():
    """The twin draws other masks, so the gradients are checked against finite differences."""
    model, inputs = encoder(dropout=0.3), batch((35, 3, 17))

    def loss():
        runtime.seed(4)
        return loss_of(model, inputs)

    loss().backward()
    for name, parameter in model.named_parameters():
        start, grad = parameter.numpy().copy(), parameter.grad.numpy()
        slope, ends = np.linalg.norm(grad), []
        for step in (0.01, -0.01, 0.0):
            parameter.set_value(start + step * grad / slope)
            ends.append(loss().item())
        assert (ends[0] - ends[1]) / 0.02 == pytest.approx(slope, rel=2e-3, abs=2e-5), name
