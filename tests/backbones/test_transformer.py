import copy
import math

import numpy as np
import pytest

from palm.backbones.transformer import Transformer, blank_weights
from palm.errors import PalmError
from palm.runtime import nn, paddle
from tests.kernels.encoders import SIZES, assert_close, batch, encoder, gradients_of

every_path = pytest.mark.parametrize("kernels", ["fused", "plain", "padded"])
RAGGED = [[1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1], [1, 0, 1, 0, 0, 1], [0] * 6, [1, 0, 0, 0, 0, 0]]


def by_hand(model, ids, types, positions):
    """One row without padding, in NumPy."""
    w = {name: p.numpy().astype("float64") for name, p in model.named_parameters()}

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["embeddings.words"][ids] + w["embeddings.positions"][positions]
    for name, rows in (("token_types", types), ("tasks", 0)):
        if (table := w.get(f"embeddings.{name}")) is not None:
            x = x + table[rows if len(table) > 1 else 0]
    x = norm(x, "embeddings.norm")
    for layer in ("layers.0", "layers.1"):
        q, k, v = dense(x, f"{layer}.qkv").reshape(-1, 3, 3, 6).transpose(1, 2, 0, 3)
        weights = np.exp(q @ k.transpose(0, 2, 1) / 6**0.5)
        context = np.hstack(weights / weights.sum(2, keepdims=True) @ v)
        x = norm(x + dense(context, f"{layer}.attention_output"), f"{layer}.attention_norm")
        inner = dense(x, f"{layer}.expand")
        inner = inner * (1 + np.vectorize(math.erf)(inner / 2**0.5)) / 2
        x = norm(x + dense(inner, f"{layer}.contract"), f"{layer}.output_norm")
    if model.pooling == "pooler":
        return x, np.tanh(dense(x[0], "pooler"))
    return x, x.mean(0) if model.pooling == "mean" else x[0]


@every_path
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooling": "first", "token_types": 0},
        {"pooling": "pooler", "task_types": 3},
        {"position_offset": 2, "token_types": 1},
    ],
)
def test_outputs_equal_a_calculation_by_hand(kernels, options):
    model, inputs = encoder(kernels, **options), batch(mask=RAGGED)
    outputs = model(inputs)
    for row, mask in enumerate(np.array(RAGGED, bool)):
        tokens, pooled = outputs["tokens"][row].numpy(), outputs["pooled"][row].numpy()
        assert not tokens[~mask].any()
        assert np.isfinite(pooled).all()
        if mask.any():
            ids, types = (
                inputs[name][row].numpy()[mask] for name in ("input_ids", "token_type_ids")
            )
            expected = by_hand(model, ids, types, np.flatnonzero(mask) + model.position_offset)
            np.testing.assert_allclose(tokens[mask], expected[0], atol=2e-5)
            if mask[0] or model.pooling == "mean":
                np.testing.assert_allclose(pooled, expected[1], atol=2e-5)


@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_skipping_the_padding_changes_no_gradient(kernels):
    inputs = batch(mask=RAGGED)
    assert_close(gradients_of(encoder(kernels), inputs), gradients_of(encoder("padded"), inputs))


@every_path
def test_a_batch_of_padding_alone(kernels):
    outputs = encoder(kernels)(batch(mask=np.zeros((2, 3))))
    assert outputs["tokens"].shape == [2, 3, 18]
    assert not outputs["tokens"].numpy().any()
    assert not outputs["pooled"].numpy().any()


def test_roberta_positions_skip_the_padding_id():
    model, inputs = encoder(position_offset=2), batch((4,))
    fills = {"input_ids": 1, "attention_mask": 0, "token_type_ids": 0}
    left = {
        k: paddle.concat([paddle.full([1, 3], v, "int64"), inputs[k]], 1) for k, v in fills.items()
    }
    assert paddle.allclose(model(left)["tokens"][:, 3:], model(inputs)["tokens"], atol=1e-6)


@every_path
@pytest.mark.parametrize(
    "rates", [{"dropout": 0.3, "attention_dropout": 0.0}, {"attention_dropout": 0.3}]
)
def test_dropout_applies_in_training_only(kernels, rates):
    model, inputs = encoder(kernels, **rates), batch()
    expected = encoder(kernels)(inputs)["tokens"]
    assert not paddle.allclose(model(inputs)["tokens"], expected, atol=1e-2)
    model.eval()
    assert paddle.equal_all(model(inputs)["tokens"], expected)


def test_embed_is_what_the_first_layer_reads():
    model, inputs = encoder(layers=0), batch()
    assert paddle.equal_all(model.embed(inputs), model(inputs)["tokens"])


def test_it_can_be_traced_for_any_batch_whatever_its_kernels():
    class Tokens(nn.Layer):
        def __init__(self):
            super().__init__()
            self.model = encoder("fused", layers=1)

        def forward(self, inputs):
            return self.model(inputs)["tokens"]

    specs = {name: paddle.static.InputSpec([-1, -1], "int64", name) for name in batch()}
    traced = paddle.jit.to_static(Tokens(), [specs], full_graph=True, backend=None)
    for inputs in (batch(), batch(mask=RAGGED)):
        assert paddle.allclose(traced(inputs), Tokens()(inputs), atol=1e-5)


def test_a_copy_computes_the_same():
    model = encoder()
    assert paddle.equal_all(copy.deepcopy(model)(batch())["tokens"], model(batch())["tokens"])


def test_the_start_is_random_or_blank():
    words = Transformer(**SIZES, initializer_range=0.5).embeddings.words
    assert words.std().item() == pytest.approx(0.5, rel=0.15)
    with blank_weights():
        assert not Transformer(**SIZES).embeddings.words.numpy().any()


def test_depths():
    names = ["embeddings.words", "layers.0.qkv.bias", "layers.1.expand.weight", "pooler.bias"]
    assert list(map(encoder().depth_of, names)) == [2, 1, 0, 0]


def test_a_batch_longer_than_the_positions():
    with pytest.raises(PalmError, match="max_length to 18"):
        encoder(max_positions=20, position_offset=2)(batch((19,)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attention_heads": 4}, "must be a multiple"),
        ({"layers": -1}, "layers is -1"),
        ({"vocab_size": 2.5}, "vocab_size is 2.5"),
        ({"dropout": 1.0}, "dropout is 1.0"),
        ({"epsilon": 0.1}, "epsilon is 0.1"),
        ({"activation": "gleu"}, "Did you mean 'gelu'"),
        ({"pooling": "median"}, "pooling.*median"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(PalmError, match=message):
        Transformer(**SIZES | options)
