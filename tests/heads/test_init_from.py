"""A sequence classifier's outputs mean what its `problem_type` says."""

import numpy as np
import pytest

import palm
from palm.heads import Classify, MultiLabel
from palm.runtime import paddle
from tests import tiny
from tests.backbones.checkpoints import WIDTH, bert_weights, layers, write_model

MULTI, SINGLE = "multi_label_classification", "single_label_classification"


def tuned(folder, problem, outputs=3):
    weights = bert_weights("bert.") | layers(classifier=(outputs, WIDTH))
    names = dict(enumerate("abc"[:outputs]))
    architectures = ["BertForSequenceClassification"]
    write_model(folder, weights, architectures=architectures, problem_type=problem, id2label=names)
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nhi")
    return weights


@pytest.mark.parametrize(
    ("head", "problem", "outputs", "message"),
    [
        (Classify, MULTI, 3, f"'{MULTI}'.*`type: multilabel`"),
        (MultiLabel, SINGLE, 3, f"'{SINGLE}'.*`type: classify`"),
        (Classify, "regression", 3, "'regression'"),
        (MultiLabel, "regression", 1, "'regression'"),
        (Classify, None, 1, "'regression'"),
        (Classify, "ranking", 3, "'ranking'"),
    ],
)
def test_another_problem_is_refused_by_name(tmp_path, head, problem, outputs, message):
    tuned(tmp_path, problem, outputs)
    with pytest.raises(palm.PalmError, match=message):
        head(init_from=tmp_path)


def test_a_multi_label_model_gives_its_sigmoids_when_saved_and_exported(tmp_path):
    model, run = tmp_path / "tuned", tmp_path / "run"
    weights = tuned(model, MULTI)
    train = tiny.write_rows(tmp_path / "rows.jsonl", [{"text": "hi", "label": ["a"]}] * 4)
    heads = {"topics": {"type": "multilabel", "init_from": str(model)}}
    job = {"backbone": str(model), "output": str(run), "export": {"format": "onnx"}}
    palm.train(
        job | {"tasks": {"t": {"train": str(train), "heads": heads}}, "trainer": {"steps": 0}}
    )

    encoder, ids = palm.load_backbone(model, pooling="pooler"), paddle.to_tensor([[2, 4, 3]])
    encoder.eval()
    pooled = encoder({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})
    logits = (
        pooled["pooled"].numpy()[0] @ weights["classifier.weight"].T + weights["classifier.bias"]
    )
    wanted = dict(zip("abc", 1 / (1 + np.exp(-logits)), strict=True))
    for saved in (run, run / "bundle"):
        [answer] = palm.load(saved).predict(["hi"])
        assert answer["topics"]["scores"] == pytest.approx(wanted, abs=1e-4)
