import numpy as np
import pytest

import palm
from palm import runtime
from palm.runtime import nn, paddle
from tests.plugins.examples import BiLSTM


def encode(backbone, ids, lengths):
    mask = np.arange(ids.shape[1]) < np.array(lengths)[:, None]
    arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return backbone({name: paddle.to_tensor(a.astype("int64")) for name, a in arrays.items()})


def test_a_padded_batch_equals_paddles_own_bidirectional_lstm_on_each_row_alone():
    runtime.seed(0)
    backbone = BiLSTM(vocab_size=20, hidden_size=8, layers=2, dropout=0.0)
    oracle = nn.LSTM(8, 4, num_layers=2, direction="bidirect")
    for depth, layer in enumerate(backbone.layers):
        for side, suffix in ((layer.rightward, ""), (layer.leftward, "_reverse")):
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                weights = getattr(side, f"{name}_l0")
                getattr(oracle, f"{name}_l{depth}{suffix}").set_value(weights)
    ids, lengths = np.random.default_rng(0).integers(20, size=(3, 7)), [7, 1, 4]
    outputs = encode(backbone, ids, lengths)
    for row, length in enumerate(lengths):
        vectors = backbone.words(paddle.to_tensor(ids[row : row + 1, :length]))
        wanted = oracle(vectors + backbone.segments.weight[0])[0].numpy()[0]
        assert outputs["tokens"].numpy()[row, :length] == pytest.approx(wanted, abs=1e-5)
        assert outputs["pooled"].numpy()[row] == pytest.approx(wanted.mean(axis=0), abs=1e-5)


def test_an_odd_width_is_refused():
    with pytest.raises(palm.PalmError, match="`hidden_size` is 7"):
        BiLSTM(vocab_size=20, hidden_size=7)
