"""An untrained embed head against sentence-transformers' own vectors."""

import numpy as np
import pytest

import palm
from tests.parity.test_export import SIZES, write_encoder

pytestmark = pytest.mark.parity

TEXTS = ["Zoë flew to São Paulo, didn't she?", "Hi", "今天北京的天气很好。", "and so on " * 70]


def untrained(model, folder, **task):
    tasks = {"texts": {"heads": {"meaning": {"type": "embed"}}, **task}}
    palm.train({"backbone": model, "output": folder / "run", "tasks": tasks}, "trainer.steps=0")
    return palm.load(folder / "run")


def assert_same(predictor, rows, theirs, key="vector"):
    ours = [answer["meaning"][key] for answer in predictor.predict(rows)]
    np.testing.assert_allclose(ours, theirs / np.linalg.norm(theirs, axis=1)[:, None], atol=2e-5)


@pytest.mark.parametrize(
    ("model", "prompt"),
    [("sentence-transformers/all-MiniLM-L6-v2", None), ("intfloat/e5-small-v2", "query: ")],
)
def test_untrained_vectors_are_the_encoders_own(tmp_path, model, prompt):
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(model, device="cpu")
    assert_same(untrained(model, tmp_path), TEXTS, peer.encode(TEXTS, prompt=prompt))


@pytest.mark.parametrize(
    ("tokenizer", "modes", "layers"),
    [
        ("wordpiece", ["max"], []),
        ("byte-bpe", ["weightedmean"], [(8, "Tanh", True)]),
        ("sentencepiece", ["lasttoken"], [(24, "Identity", False), None, (6, "GELU", True), None]),
        ("wordpiece", ["cls", "max", "mean"], [(16, "ReLU", True)]),
        ("byte-bpe", ["mean_sqrt_len_tokens", "cls"], []),
    ],
)
def test_modules_prompts_and_length_there_and_back(tmp_path, tokenizer, modes, layers):
    import torch
    from sentence_transformers import SentenceTransformer, models

    folder = tmp_path / "encoder"
    write_encoder(folder, "bert", SIZES | {"initializer_range": 0.5}, tokenizer)
    plain = untrained(str(folder), folder, reader={"max_length": 60})
    # Written out by palm, so that the library finds a tokenizer of every kind.
    palm.export_model(plain.manifest.folder, tmp_path / "plain", format="transformers")
    modules = [models.Transformer(str(tmp_path / "plain"), max_seq_length=40)]
    modules.append(models.Pooling(16, pooling_mode=modes))
    width = 16 * len(modes)
    for layer in layers:
        if layer is None:
            modules.append(models.Normalize())
            continue
        size, activation, bias = layer
        modules.append(models.Dense(width, size, bias, getattr(torch.nn, activation)()))
        width = size
    prompts = {"query": "the cat: ", "document": "fly to "}
    peer = SentenceTransformer(modules=modules, prompts=prompts, default_prompt_name="query")
    peer.save(str(tmp_path / "peer"), create_model_card=False)

    pairs = [{"text": text, "text_pair": text} for text in TEXTS]
    reader = {"text": "text", "text_pair": "text_pair", "truncate": True}
    ours = untrained(str(tmp_path / "peer"), tmp_path, reader=reader, train=pairs)
    palm.export_model(tmp_path / "run", tmp_path / "back", format="transformers")
    for model in (peer, SentenceTransformer(str(tmp_path / "back"))):
        assert_same(ours, pairs, model.encode(TEXTS))
        assert_same(ours, pairs, model.encode_document(TEXTS), "pair_vector")
