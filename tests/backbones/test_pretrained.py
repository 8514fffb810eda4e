import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from safetensors.numpy import save_file

from palm.backbones.pretrained import load_backbone
from palm.backbones.pretrained_heads import read_head
from palm.backbones.transformer import Transformer
from palm.errors import PalmError
from palm.files.checksums import write_with_checksums
from palm.runtime import nn, paddle
from tests.backbones.checkpoints import (
    CONFIG,
    INNER,
    WIDTH,
    WORDS,
    bert_weights,
    layers,
    random,
    state_of,
    write_model,
)

IDS = paddle.to_tensor([[3, 7, 11, 5]])
INPUTS = {"input_ids": IDS, "token_type_ids": IDS * 0, "attention_mask": IDS * 0 + 1}


def test_weights_land_transposed_and_side_by_side(tmp_path):
    weights = bert_weights()
    backbone = load_backbone(write_model(tmp_path))
    state = state_of(backbone)
    parts = [f"encoder.layer.1.attention.self.{part}.weight" for part in ("query", "key", "value")]
    assert_equal(state["layers.1.qkv.weight"], np.hstack([weights[name].T for name in parts]))
    assert_equal(
        state["layers.0.contract.weight"], weights["encoder.layer.0.output.dense.weight"].T
    )
    assert_equal(state["embeddings.words"], weights["embeddings.word_embeddings.weight"])
    assert backbone.pretrained == tmp_path


def test_prefixes_old_norm_names_buffers_and_heads_change_nothing(tmp_path):
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in bert_weights("bert.").items()
    }
    old |= {"bert.embeddings.position_ids": np.arange(16)} | layers(my_head=(2, WIDTH))
    plain = load_backbone(write_model(tmp_path / "plain"))
    assert_equal(state_of(load_backbone(write_model(tmp_path / "old", old))), state_of(plain))


def test_a_loaded_backbone_trains_and_leaves_its_file_alone(tmp_path):
    backbone = load_backbone(write_model(tmp_path), pooling="pooler", dropout=0.0)
    before = state_of(backbone)
    backbone(INPUTS)["pooled"].sum().backward()
    paddle.optimizer.SGD(0.5, parameters=backbone.parameters()).step()
    for name, parameter in backbone.named_parameters():
        assert_allclose(parameter.numpy(), before[name] - 0.5 * parameter.grad.numpy(), atol=1e-6)
    assert not np.array_equal(backbone.embeddings.words.numpy(), before["embeddings.words"])
    assert_equal(state_of(load_backbone(tmp_path, pooling="pooler")), before)


def test_loading_holds_the_weights_once(tmp_path):
    table = random(500_000, WIDTH)
    weights = bert_weights() | {"embeddings.word_embeddings.weight": table}
    write_model(tmp_path, weights, vocab_size=len(table))
    tracemalloc.start()
    backbone = load_backbone(tmp_path)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_equal(backbone.embeddings.words.numpy(), table)
    # NumPy's memory is traced and Paddle's is not, so a copy by Paddle would leave none held.
    assert table.nbytes < held <= peak < 1.7 * table.nbytes


def test_every_fault_is_listed(tmp_path):
    weights = bert_weights() | {"encoder.layer.0.gate": random(2)}
    del weights["encoder.layer.1.attention.self.key.bias"]
    weights["encoder.layer.0.output.dense.weight"] = random(3, 3)
    with pytest.raises(PalmError) as refusal:
        load_backbone(write_model(tmp_path, weights))
    assert str(refusal.value).splitlines()[1:4] == [
        "  1 missing: encoder.layer.1.attention.self.key.bias",
        "  1 unexpected: encoder.layer.0.gate",
        "  1 misshapen: encoder.layer.0.output.dense.weight is [3, 3], not [8, 32]",
    ]


def test_an_absent_pooler_is_not_invented(tmp_path):
    weights = {name: array for name, array in bert_weights().items() if "pooler" not in name}
    assert load_backbone(write_model(tmp_path, weights)).pooling == "mean"
    with pytest.raises(PalmError, match="no pooler: set the backbone's pooling"):
        load_backbone(tmp_path, pooling="pooler")


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_weights_that_are_not_finite(tmp_path, value):
    weights = bert_weights()
    weights["embeddings.LayerNorm.bias"][3] = value
    with pytest.raises(PalmError, match=r"embeddings\.LayerNorm\.bias holds NaN or infinity"):
        load_backbone(write_model(tmp_path, weights))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "deberta-v2"}, "type 'deberta-v2'.*It loads BERT, .*MPNet, ModernBERT"),
        ({"model_type": None, "init_class": "ElectraModel"}, "type 'electra'"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type: 'relative_key'"),
        ({"is_decoder": True}, "causal attention"),
        ({"pruned_heads": {"0": [1]}}, "pruned attention heads"),
        ({"auto_map": {"AutoModel": "code.Model"}}, "own code"),
        ({"hidden_act": "swish"}, "activation 'swish'"),
        ({"hidden_size": None}, "lacks hidden_size"),
        ({"hidden_size": "8"}, "hidden_size must be a whole number"),
        ({"layer_norm_eps": "small"}, "layer_norm_eps must be a number"),
        ({"num_hidden_layers": 1}, "16 unexpected"),
        ({"num_hidden_layers": 10**6}, "cannot make 1000000 layers"),
        ({"vocab_size": 10**12}, "from 1 to 100,000,000"),
        ({"hidden_size": 10**7}, "misshapen"),
        ({"model_type": "ernie", "use_task_id": True}, "1 missing: embeddings.task_type"),
    ],
)
def test_configurations_that_are_refused(tmp_path, config, message):
    with pytest.raises(PalmError, match=message):
        load_backbone(write_model(tmp_path, **config))


def test_overrides(tmp_path):
    write_model(tmp_path, hidden_dropout_prob=0.2, attention_probs_dropout_prob=0.3)
    kept, changed = load_backbone(tmp_path, dropout=None), load_backbone(tmp_path, dropout=0.0)
    assert (kept.dropout, kept.attention_dropout) == (0.2, 0.3)
    assert (changed.dropout, changed.attention_dropout) == (0.0, 0.0)
    with pytest.raises(PalmError, match="Did you mean 'pooling'"):
        load_backbone(tmp_path, poolng="first")


def test_a_paddlenlp_folder_equals_paddles_own_encoder(tmp_path):
    paddle.seed(0)
    model = nn.Layer()
    model.ernie, model.classifier = nn.Layer(), nn.Linear(WIDTH, 2)
    model.ernie.embeddings = embeddings = nn.Layer()
    for name, rows in {"word": WORDS, "position": 16, "token_type": 2, "task_type": 3}.items():
        embeddings.add_sublayer(f"{name}_embeddings", nn.Embedding(rows, WIDTH))
    embeddings.layer_norm = nn.LayerNorm(WIDTH, 1e-12)
    layer = nn.TransformerEncoderLayer(WIDTH, 2, INNER, activation="gelu", layer_norm_eps=1e-12)
    model.ernie.encoder = nn.TransformerEncoder(layer, 2)
    for seed, parameter in enumerate(model.parameters()):
        parameter.set_value(0.5 * random(*parameter.shape, seed=seed))
    paddle.save(model.state_dict(), str(tmp_path / "model_state.pdparams"))
    encoder = CONFIG | {"model_type": None, "use_task_id": True, "init_class": "ErnieModel"}
    config = {"init_args": [encoder], "init_class": "ErnieForQuestionAnswering"}
    (tmp_path / "model_config.json").write_text(json.dumps(config))

    backbone = load_backbone(tmp_path)
    backbone.eval()
    model.eval()
    total = embeddings.word_embeddings(IDS) + embeddings.position_embeddings.weight[:4]
    total += embeddings.token_type_embeddings.weight[0] + embeddings.task_type_embeddings.weight[0]
    expected = model.ernie.encoder(embeddings.layer_norm(total))
    assert_allclose(backbone(INPUTS)["tokens"].numpy(), expected.numpy(), atol=1e-5)
    assert_equal(read_head(tmp_path, "span").output[0], model.classifier.weight.numpy())


def save_as_palm(folder, backbone, kind="transformer"):
    folder.mkdir(parents=True)
    state = {f"backbone.{name}": array for name, array in state_of(backbone).items()}
    save_file(state | {"heads.topic.output.bias": random(2)}, folder / "model.safetensors")
    described = {"type": kind, "options": backbone.options()}
    write_with_checksums(
        folder, "palm.json", {"format_version": 1, "kind": "model", "backbone": described}
    )


def test_a_run_folder_of_palms_own(tmp_path):
    saved = Transformer(vocab_size=9, hidden_size=4, layers=1, attention_heads=2, pooling="pooler")
    save_as_palm(tmp_path / "model", saved)
    loaded = load_backbone(tmp_path)
    assert loaded.options() == saved.options()
    assert_equal(state_of(loaded), state_of(saved))
    assert load_backbone(tmp_path, pooling="mean").pooling == "mean"
    path = tmp_path / "model/model.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(PalmError, match="checksum"):
        load_backbone(tmp_path)
    save_as_palm(tmp_path / "other", saved, "lstm.py:Lstm")
    with pytest.raises(PalmError, match="start_from"):
        load_backbone(tmp_path / "other")
