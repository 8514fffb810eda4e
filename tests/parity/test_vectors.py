"""An untrained embed head against sentence-transformers' own vectors."""

import numpy as np
import pytest

import palm

pytestmark = pytest.mark.parity

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Zoë flew to São Paulo, didn't she?", "Hi", "今天北京的天气很好。", "and so on " * 99]


def test_untrained_vectors_are_the_encoders_own(tmp_path):
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(MODEL, device="cpu")
    reader = {"max_length": peer.max_seq_length}
    tasks = {"texts": {"reader": reader, "heads": {"meaning": {"type": "embed"}}}}
    palm.train({"backbone": MODEL, "output": tmp_path / "run", "tasks": tasks}, "trainer.steps=0")
    ours = [answer["meaning"]["vector"] for answer in palm.load(tmp_path / "run").predict(TEXTS)]
    np.testing.assert_allclose(ours, peer.encode(TEXTS), atol=1e-5)
