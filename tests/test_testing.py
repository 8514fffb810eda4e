import re

import numpy as np
import pytest

import palm
from palm.heads.layers import TOKEN_VECTORS
from palm.runtime import nn, paddle
from palm.testing import check_head
from tests import tiny


class Sound(palm.Head):
    def build(self, backbone):
        self.output = nn.Linear(backbone.hidden_size, len(self.target.labels))

    def forward(self, inputs):
        return {"logits": self.output(self.dropout(inputs["pooled"]))}

    def loss(self, outputs, labels):
        return palm.cross_entropy(outputs["logits"], labels["labels"])


class StartsAtZero(Sound):
    def build(self, backbone):
        self.lower = nn.Linear(backbone.hidden_size, backbone.hidden_size)
        super().build(backbone)
        self.output.weight.set_value(paddle.zeros_like(self.output.weight))

    def forward(self, inputs):
        return super().forward({"pooled": self.lower(inputs["pooled"])})


class UnusedLayer(Sound):
    def build(self, backbone):
        super().build(backbone)
        self.spare = nn.Linear(2, 2)


class Detached(Sound):
    def forward(self, inputs):
        return super().forward({"pooled": inputs["pooled"].detach()})


class WrongSign(Sound):
    def loss(self, outputs, labels):
        return palm.cross_entropy(-outputs["logits"], labels["labels"])


class NoMask(Sound):
    inputs = TOKEN_VECTORS

    def forward(self, inputs):
        return super().forward({"pooled": inputs["tokens"].sum(axis=1)})


class MeanLoss(Sound):
    def loss(self, outputs, labels):
        total, count = super().loss(outputs, labels)
        return palm.Loss(total / count.clip(min=1), count.clip(max=1))


class CountsEveryRow(Sound):
    def loss(self, outputs, labels):
        count = paddle.ones_like(labels["labels"], "float32").sum()
        return palm.Loss(super().loss(outputs, labels).sum, count)


class UnsavedTensor(Sound):
    def build(self, backbone):
        super().build(backbone)
        self.held = [paddle.randn([backbone.hidden_size])]

    def forward(self, inputs):
        return super().forward({"pooled": inputs["pooled"] + self.held[0]})


class PositionalOption(Sound):
    def __init__(self, target="label", scale=1.0):
        super().__init__(target)
        self.scale = scale

    def forward(self, inputs):
        return super().forward({"pooled": inputs["pooled"] * self.scale})


class Parity(palm.Target):
    label_attrs = output_attrs = {}
    gold = encode = decode = score = None


@pytest.mark.parametrize(
    "head",
    [
        *(Sound, StartsAtZero, palm.Classify, palm.MultiLabel, palm.Regress, palm.Match),
        *(palm.Match(pairwise=True), palm.Tag(crf=True), palm.Tag(palm.Tags(scheme="plain"))),
        *(palm.Span, palm.MaskedLM, palm.Embed),
    ],
    ids=lambda head: getattr(head, "__name__", type(head).__name__),
)
def test_sound_heads_pass(head):
    check_head(head)


@pytest.mark.parametrize(
    ("head", "check", "detail"),
    [
        (UnusedLayer, "gradients", "spare.weight never gets one"),
        (Detached, "gradients", "none reaches the backbone"),
        (WrongSign, "overfitting", "accuracy on the training rows is 0.000"),
        (NoMask, "padding", "the output 'logits' changes"),
        (MeanLoss, "padding", "not the total of its rows'"),
        (CountsEveryRow, "unlabelled rows", "a count with no labels"),
        (UnsavedTensor, "saving", "'logits' differs once the model is loaded"),
        (PositionalOption("label", 2.0), "saving", "by keyword"),
        (PositionalOption(scale=paddle.ones([1])), "saving", "must be JSON values"),
    ],
)
def test_each_fault_fails_its_own_check_and_no_other(head, check, detail):
    with pytest.raises(AssertionError, match=detail) as caught:
        check_head(head, steps=60)
    assert set(re.findall(r"^  ([a-z ]+):", str(caught.value), re.MULTILINE)) == {check}


def test_the_users_own_rows_are_used_and_the_head_is_left_as_it_was():
    head = palm.Tag("slots")
    check_head(head, tiny.rows(6), text="tokens")
    assert (head.parameters(), head.target.labels) == ([], [])
    clashing = [{"text": "同一句话", "label": label} for label in ("好", "坏")]
    with pytest.raises(AssertionError, match="is 0.500, short of 0.95"):
        check_head(Sound, clashing, steps=10)
    check_head(Sound, clashing, steps=10, score=0.5)


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(palm.PalmError, match="cannot make rows for Parity"):
        check_head(Sound(Parity()))
    model = palm.Model(tiny.backbone(), {"head": Sound(palm.Classes(labels=["a", "b"]))})
    with pytest.raises(palm.PalmError, match="already part of a model"):
        check_head(model.heads["head"])


class Links(palm.Target):
    """Which tokens follow each other, for the rows that ask for it."""

    metric = "error"
    label_attrs = {"links": palm.Attr(("batch", "tokens", "tokens"), "int64")}
    output_attrs = {"logits": palm.Attr(("batch", "tokens", "tokens", 2))}

    def gold(self, example):
        return np.eye(len(example.windows[0].ids), k=example.row["label"], dtype=np.int64)

    def encode(self, gold, example):
        return [{"links": gold}]

    def decode(self, outputs, example):
        return {"links": outputs[0]["logits"].argmax(axis=-1).tolist()}

    def score(self, golds, predictions):
        pairs = zip(golds, predictions, strict=True)
        return {"error": np.mean([gold.tolist() != answer["links"] for gold, answer in pairs])}

    def sample_rows(self, texts):
        return [{"text": text, "label": 1} for text in texts]


class Linker(palm.Head):
    inputs = {"tokens": TOKEN_VECTORS["tokens"]}

    def build(self, backbone):
        self.ends = nn.Linear(backbone.hidden_size, 64)
        self.output = nn.Linear(32, 2)

    def forward(self, inputs):
        first, second = self.ends(inputs["tokens"]).chunk(2, axis=-1)
        return {"logits": self.output(first.unsqueeze(2) * second.unsqueeze(1))}

    def loss(self, outputs, labels):
        return palm.cross_entropy(outputs["logits"], labels["links"])


def test_a_head_over_pairs_of_tokens_overfits_until_its_error_is_nil():
    check_head(Linker(Links()), score=0)
    with pytest.raises(AssertionError, match="overfitting: after 1 updates, error"):
        check_head(Linker(Links()), score=0, steps=1)
