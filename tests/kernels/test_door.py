"""Whatever could make a kernel read or write the wrong memory is refused before it runs."""

import numpy as np
import pytest

from palm.errors import PalmError
from palm.kernels import AdamStep, operations
from palm.kernels.native.library import launch
from palm.kernels.product import Product
from palm.runtime import paddle
from tests.kernels.encoders import batch, encoder
from tests.kernels.test_optimizer import ADAM


@pytest.mark.parametrize(
    ("name", "bad"),
    [("input_ids", 40), ("input_ids", -1), ("input_ids", 2**40), ("token_type_ids", 2)],
)
def test_an_id_outside_its_table(name, bad):
    inputs = batch()
    inputs[name][1, 3] = bad
    with pytest.raises(PalmError, match=f"id {bad} is outside"):
        encoder()(inputs)


def test_ids_that_do_not_fit_the_mask():
    with pytest.raises(PalmError, match="do not fit a mask"):
        encoder()(batch() | {"attention_mask": paddle.ones([3, 30], "int64")})


def test_ids_that_are_not_integers():
    inputs = batch()
    with pytest.raises(PalmError, match="float32, not int64"):
        encoder()(inputs | {"input_ids": inputs["input_ids"].astype("float32")})


def emptied():
    tensor = paddle.zeros([4, 6])
    tensor._clear_data()
    return tensor


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda: paddle.zeros([4, 5]), r"shape \[4, 5\], not \[size=24\]"),
        (lambda: paddle.zeros([4, 6], "float16"), "float16, not float32"),
        (lambda: paddle.zeros([6, 4]).t(), "not contiguous"),
        (lambda: paddle.zeros([1, 6]).expand([4, 6])[:, ::2], "shape"),
        (emptied, "'mean'"),
    ],
)
def test_a_tensor_that_does_not_fit(fused, mean, message):
    param = paddle.ones([4, 6])
    with pytest.raises(PalmError, match=message):
        fused.adamw(
            param, paddle.ones([4, 6]), mean(), paddle.zeros([4, 6]), AdamStep(step=1, **ADAM)
        )
    assert (param == 1).all()


def test_a_bias_of_another_width():
    with pytest.raises(PalmError, match=r"'bias' has the shape \[5\], not \[width=6\]"):
        operations.activate(Product.of(paddle.ones([2, 6])), paddle.ones([5]), 0)


@pytest.mark.parametrize(("tokens", "heads"), [(26, 3), (27, 4), (27, 0)])
def test_attention_over_another_batch_or_width(fused, tokens, heads):
    layout, qkv = fused.layout(batch()["attention_mask"]), encoder().layers[0].qkv
    with pytest.raises(PalmError, match="cannot read"):
        fused.attend(paddle.ones([tokens, 18]), qkv, layout, heads=heads, dropout=0.0)


@pytest.mark.parametrize("width", [1, 15, 17, 33])
def test_nothing_is_written_beside_an_output(width):
    memory = np.full((5, width), 7, np.float32)
    launch("dropout", 1, np.ones((3, width), np.float32), memory[1:4], 0.0, 0)
    assert (memory == np.array([7, 1, 1, 1, 7])[:, None]).all()


@pytest.mark.parametrize(("lengths", "size"), [([1], 1), ([17, 3], 17), ([48], 32)])
def test_attention_stays_within_its_scratch(monkeypatch, lengths, size):
    margins = []

    def fenced(rows, columns):
        memory = np.full(rows * columns + 4096, np.nan, np.float32)
        margins.append(memory[rows * columns :])
        return memory[: rows * columns].reshape(rows, columns)

    monkeypatch.setattr(operations, "aligned", fenced)
    qkv = paddle.randn([sum(lengths), 3 * size])
    qkv.stop_gradient = False
    starts = np.cumsum([0, *lengths])
    operations.attend(Product.of(qkv), paddle.zeros([3 * size]), starts, 1, 0.1).sum().backward()
    assert len(margins) == 2
    assert np.isnan(margins).all()
    assert qkv.grad.isfinite().all()


@pytest.mark.parametrize("name", ["embeddings.words", "layers.0.qkv.bias", "layers.1.expand.bias"])
@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "relu"])
def test_nan_is_not_hidden(name, activation):
    model = encoder(activation=activation)
    parameter = dict(model.named_parameters())[name]
    spoiled = parameter.numpy().copy()
    spoiled[..., 0] = np.nan
    parameter.set_value(spoiled)
    assert model(batch())["pooled"].isnan().all()
