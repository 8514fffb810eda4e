"""An untrained embed head against the mean of transformers' token vectors."""

import numpy as np
import pytest

import palm
from palm import hub

pytestmark = pytest.mark.parity

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Zoë flew to São Paulo, didn't she?", "Hi", "今天北京的天气很好。", "and so on " * 30]


def test_untrained_vectors_are_the_encoders_own(tmp_path):
    import torch
    import transformers

    folder = hub.locate(MODEL)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state
    theirs = torch.nn.functional.normalize((tokens * inputs["attention_mask"][..., None]).sum(1))

    tasks = {"texts": {"heads": {"meaning": {"type": "embed"}}}}
    palm.train({"backbone": MODEL, "output": tmp_path / "run", "tasks": tasks}, "trainer.steps=0")
    ours = [answer["meaning"]["vector"] for answer in palm.load(tmp_path / "run").predict(TEXTS)]
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)
