"""A small encoder and batch, and all that a pass through them computes."""

import numpy as np

from palm import runtime
from palm.backbones.transformer import Transformer
from palm.kernels import choose_kernels
from palm.runtime import paddle

SIZES = {"vocab_size": 40, "hidden_size": 18, "layers": 2, "attention_heads": 3}


def encoder(kernels="fused", **options):
    runtime.seed(0)
    model = Transformer(**{**SIZES, "dropout": 0.0, "initializer_range": 0.2, **options})
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Zero biases and unit gains would hide mistakes.
            parameter.set_value(parameter + 0.2 * paddle.randn(parameter.shape))
    model.use_kernels(choose_kernels(kernels))
    assert model.kernels.name == kernels
    return model


def batch(lengths=(7, 19, 1), *, seed=0, mask=None):
    if mask is None:
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    draw, shape = np.random.default_rng(seed).integers, np.shape(mask)
    arrays = {
        "input_ids": draw(2, SIZES["vocab_size"], shape),
        "attention_mask": np.array(mask, np.int64),
        "token_type_ids": draw(0, 2, shape),
    }
    return {name: paddle.to_tensor(array) for name, array in arrays.items()}


def loss_of(model, inputs):
    """It reads every output, and the word table a second time as a tied head does."""
    outputs = model(inputs)
    logits = paddle.matmul(outputs["tokens"], outputs["embedding_table"], transpose_y=True)
    return logits.sin().mean() + outputs["pooled"].cos().mean()


def take_gradients(model):
    named = model.named_parameters()
    gradients = {name: p.grad.numpy().copy() for name, p in named if p.grad is not None}
    model.clear_gradients(False)
    return gradients


def gradients_of(model, inputs):
    loss_of(model, inputs).backward()
    return take_gradients(model)


def assert_close(got, expected, tolerance=2e-5):
    """Arrays by name, each within the tolerance of its own largest value."""
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        limit = tolerance * np.abs(array).max(initial=0) + tolerance / 100
        np.testing.assert_allclose(
            got[name], array, rtol=0, atol=limit, equal_nan=False, err_msg=name
        )
