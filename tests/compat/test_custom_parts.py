"""Heads, backbones and readers written to the old contracts, with Paddle 3's layers."""

import re

import numpy as np
import pytest

import paddlepalm as palm
from paddlepalm.backbone.base_backbone import Backbone
from paddlepalm.head.base_head import Head
from paddlepalm.reader.base_reader import Reader
from palm import PalmError
from palm.runtime import nn, paddle
from tests.compat import old

F = nn.functional


class Bag(Backbone):
    inputs_attr = {"token_ids": [[-1, -1], "int64"], "input_mask": [[-1, -1, 1], "float32"]}
    outputs_attr = {"sentence_embedding": [[-1, 32], "float32"]}

    def __init__(self):
        self.words = nn.Embedding(len(old.WORDS), 32)

    def build(self, inputs):
        return {
            "sentence_embedding": (self.words(inputs["token_ids"]) * inputs["input_mask"]).sum(1)
        }


class Deep(Head):
    def __init__(self, phase="train"):
        self.trains = phase == "train"
        self.stack = [nn.Sequential(nn.Linear(32, 16), nn.Dropout(0.1)), nn.Linear(16, 3)]
        self.scale = paddle.create_parameter(
            [1], "float32", default_initializer=nn.initializer.Constant(1)
        )

    @property
    def inputs_attrs(self):
        reader = {"label_ids": [[-1], "int64"]} if self.trains else {}
        return {"reader": reader, "backbone": {"sentence_embedding": [[-1, 32], "float32"]}}

    def build(self, inputs, scope_name=""):
        logits = self.stack[1](self.stack[0](inputs["backbone"]["sentence_embedding"])) * self.scale
        if not self.trains:
            return {"logits": logits}
        return {"loss": F.cross_entropy(logits, inputs["reader"]["label_ids"]), "logits": logits}


class DeepLayer(Deep, nn.Layer):
    def __init__(self, phase="train"):
        Head.__init__(self, phase)
        Deep.__init__(self, phase)


class Lists(Reader):
    """One pass of lists: the label follows from the token."""

    outputs_attr = {**Bag.inputs_attr, "label_ids": [[-1], "int64"]}
    num_examples = 3

    def __init__(self, **changes):
        self._batch_size, self.changes = 3, changes

    def _iterator(self):
        batch = {"token_ids": [[4], [5], [6]], "input_mask": [[[1]]] * 3, "label_ids": [2, 0, 1]}
        yield batch | self.changes


def train_step(backbone, head, reader):
    trainer = palm.Trainer("own")
    trainer.build_backward(palm.optimizer.Adam(trainer.build_forward(backbone, head), 0.1))
    return trainer.train_one_step(next(trainer.fit_reader(reader)))


@pytest.mark.parametrize("own_head", [Deep, DeepLayer])
def test_custom_parts_train_beside_built_in_ones_and_load_again(pretrained, tmp_path, own_head):
    members = [palm.Trainer("own"), palm.Trainer("intent")]
    trainer, backbone = palm.MultiHeadTrainer(members), Bag()
    members[0].build_forward(backbone, own_head())
    members[1].build_forward(backbone, palm.head.Classify(3, 32))
    trainer.build_backward(palm.optimizer.Adam(trainer.build_forward(), 0.03), 0.01, True, 0.5)
    trainer.fit_readers_with_mixratio(
        {"intent": old.reader(pretrained), "own": Lists()}, "intent", 4
    )
    trainer.set_saver(tmp_path, 48)
    trainer.train(0)
    members[1].build_predict_forward(Bag(), palm.head.Classify(3, 32, phase="predict"))
    members[1].fit_reader(old.reader(pretrained, phase="predict"), "predict")
    assert old.logits(members[1]).argmax(1).tolist() == old.intents()
    stored = old.variables(tmp_path / "ckpt.step48")
    assert {"words.weight", "own.stack.0.0.weight", "own.stack.1.bias"} <= stored.keys()
    assert stored["own.scale"] != 1

    found = []
    for predictor in (members[0], palm.Trainer("own")):
        predictor.build_predict_forward(Bag(), own_head("predict"))
        if predictor is not members[0]:
            predictor.load_ckpt(tmp_path / "ckpt.step48")
        predictor.fit_reader(Lists(), "predict")
        predictor.predict(tmp_path)
        found.append([row["logits"] for row in old.lines(tmp_path / "predict")])
    assert found[0] == found[1]
    assert np.argmax(found[0], 1).tolist() == [2, 0, 1]


def test_training_outputs_reach_the_caller_and_the_head():
    head = Deep()
    outputs = train_step(Bag(), head, Lists())
    assert {name: array.shape for name, array in outputs.items()} == {
        "own.loss": (1,),
        "own.logits": (3, 3),
    }
    np.testing.assert_array_equal(head.get_results()[0]["logits"], outputs["own.logits"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Linear(2, 2),
        lambda: paddle.create_parameter(
            [1], "float32", attr=paddle.ParamAttr(name="made_in_build")
        ),
    ],
)
def test_a_parameter_made_in_build_is_an_error(make):
    class Late(Deep):
        def build(self, inputs, scope_name=""):
            make()
            return super().build(inputs)

    with pytest.raises(PalmError, match=r"Late.build makes a parameter.*Late.__init__"):
        train_step(Bag(), Late(), Lists())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label_ids": [0.5, 0, 1]}, r"float64\[3\], but is declared as int64\[-1\]"),
        ({"label_ids": np.int32([0, 0, 1])}, "is int32"),
        ({"input_mask": [[[1, 1]]] * 3}, r"\[3, 1, 2\]"),
        ({"token_ids": [[4], [5, 5], [6]]}, "different lengths"),
    ],
)
def test_batches_are_checked_against_the_declaration(changes, message):
    with pytest.raises(PalmError, match=message):
        train_step(Bag(), Deep(), Lists(**changes))


def test_a_missing_input_is_an_error_and_a_differing_one_a_warning(caplog):
    with pytest.raises(PalmError, match=r"does not give 'position_ids'.*register_with"):
        train_step(old.ernie(), Deep(), Lists())
    reader = Lists(label_ids=[[2], [0], [1]])
    reader.outputs_attr = {**Lists.outputs_attr, "label_ids": [[-1, 1], "int64"]}
    train_step(Bag(), Deep(), reader)
    assert "as int64[-1, 1], but the head declares int64[-1]" in caplog.text


def test_a_backbone_must_give_what_it_declares():
    backbone = Bag()
    backbone.outputs_attr = {**Bag.outputs_attr, "more": [[-1], "float32"]}
    with pytest.raises(PalmError, match="outputs_attr declares"):
        train_step(backbone, Deep(), Lists())


def test_positions_of_a_readers_own_are_not_ignored(pretrained):
    trainer = old.classifier(pretrained)
    batch = trainer.get_one_batch()
    with pytest.raises(PalmError, match="position_ids of its own"):
        trainer.train_one_step(batch | {"position_ids": batch["position_ids"] + 1})


def test_the_port_in_the_docs_is_the_built_in_classifier(pretrained, tmp_path):
    page = (old.EXAMPLES.parents[1] / "docs" / "migrating.md").read_text()
    [code] = [c for c in re.findall("```python\n(.*?)```", page, re.S) if "create_parameter" in c]
    names = {}
    exec(code, names)
    trainer = old.classifier(pretrained, epochs=1)
    trainer.set_saver(tmp_path, 6)
    trainer.train(0)
    ported = old.predicting(pretrained)
    ported.build_predict_forward(old.ernie("predict"), names["Sentiment"](3, 32, "predict"))
    ported.load_ckpt(tmp_path / "ckpt.step6")
    np.testing.assert_allclose(
        old.logits(ported), old.logits(old.predicting(pretrained, trainer)), atol=1e-6
    )
    assert train_step(Bag(), names["Sentiment"](3, 32), Lists())["own.loss"] > 0
