import itertools
import json

import numpy as np
import pytest
from scipy.special import expit, log_softmax, logsumexp

from palm.attrs import IGNORE
from palm.backbones.pretrained_heads import PretrainedHead
from palm.data.example import Example, Window
from palm.errors import PalmError
from palm.heads import Classify, MaskedLM, Match, MultiLabel, Regress, Tag, init_from
from palm.heads.crf import crf_loss
from palm.heads.head import stated_counts
from palm.runtime import paddle
from palm.targets import Classes, LabelSets, Values
from tests.heads.built import MAKERS, MASK, WIDTH, batch, build, gradients, loss_of, tensors
from tests.targets.examples import trained


@pytest.fixture(params=MAKERS)
def head(request):
    return build(MAKERS[request.param]())


def run(name):
    head = build(MAKERS[name]())
    inputs, labels = batch(head)
    outputs = {key: value.numpy() for key, value in head(tensors(inputs)).items()}
    return head, inputs, outputs, labels, [part.item() for part in loss_of(head, inputs, labels)]


def test_no_labels_give_zeros_and_no_nan(head):
    inputs, labels = batch(head)
    blank = {
        k: np.full_like(v, IGNORE if v.dtype == np.int64 else np.nan) for k, v in labels.items()
    }
    loss = loss_of(head, inputs, blank)
    assert (loss.sum.item(), loss.count.item()) == (0, 0)
    assert loss.sum.shape == loss.count.shape == []
    assert not gradients(head, loss.sum).any()


def test_parts_of_a_batch_add_up_to_it(head):
    arrays = batch(head)
    parts = [
        loss_of(head, *({k: v if "table" in k else v[cut] for k, v in a.items()} for a in arrays))
        for cut in (slice(2), slice(2, 4))
    ]
    whole = loss_of(head, *arrays)
    assert whole.count.item() == sum(part.count.item() for part in parts) > 0
    expected = gradients(head, parts[0].sum + parts[1].sum)
    np.testing.assert_allclose(gradients(head, whole.sum), expected, atol=1e-5)
    assert expected.any()


def test_padding_changes_no_loss(head):
    inputs, labels = batch(head)
    before = loss_of(head, inputs, labels).sum.item()
    for arrays, fill in ((inputs, 0), (labels, IGNORE)):
        for name, array in arrays.items():
            if array.shape[:2] == (4, 6):
                widths = [(0, 0), (0, 3), (0, 0)][: array.ndim]
                arrays[name] = np.pad(
                    array, widths, constant_values=9 if name == "tokens" else fill
                )
    assert loss_of(head, inputs, labels).sum.item() == pytest.approx(before, rel=1e-5)


def test_options_make_the_same_layers(head):
    again = build(type(head)(head.target, **json.loads(json.dumps(head.options()))))
    assert loss_of(again, *batch(head)).sum.item() == loss_of(head, *batch(head)).sum.item()


def test_weights_and_smoothing():
    _, _, outputs, labels, loss = run("weighted")
    wanted = 0.9 * np.eye(3)[labels["labels"]] + 0.1 / 3
    weights = np.array([3, 1, 1])[labels["labels"]]
    losses = -(wanted * log_softmax(outputs["logits"], axis=1)).sum(1)
    assert loss == pytest.approx([losses @ weights, weights.sum()], rel=1e-5)


def test_balanced_weights_give_each_class_the_same_total():
    head = build(Classify(trained(Classes(), "aaab"), class_weights="balanced"))
    assert head.weights.tolist() == pytest.approx([2 / 3, 2])


def test_multilabel_regress_and_pairwise_losses():
    _, _, outputs, labels, loss = run("multilabel")
    chances = expit(outputs["logits"])
    expected = -np.log(np.where(labels["labels"], chances, 1 - chances)).sum()
    assert loss == pytest.approx([expected, 4], rel=1e-5)
    _, _, outputs, labels, loss = run("regress")
    assert loss == pytest.approx([((outputs["values"] - labels["labels"]) ** 2).sum(), 4], rel=1e-5)
    _, _, outputs, labels, loss = run("pairwise")
    better, worse = expit(outputs["logits"]).reshape(-1, 2).T
    assert loss == pytest.approx([np.maximum(0, 0.5 - better + worse).sum(), 2], rel=1e-5)


@pytest.mark.parametrize("name", MAKERS)
def test_labels_alone_give_the_count_of_the_loss(name):
    head = build(MAKERS[name]())
    inputs, labels = batch(head)
    for array in labels.values():
        array[2] = IGNORE if array.dtype.kind == "i" else np.nan
    assert stated_counts(head, labels) == loss_of(head, inputs, labels).count.item() > 0


def test_a_loss_of_its_own_does_not_inherit_a_count():
    class Doubled(MultiLabel):
        def loss(self, outputs, labels):
            total, count = super().loss(outputs, labels)
            return 2 * total, 2 * count

    assert stated_counts(Doubled(), {"labels": np.ones((2, 3))}) is None


def test_multilabel_starts_at_each_labels_frequency():
    head = build(MultiLabel(trained(LabelSets(), ["a"] * 7 + ["b"])), scramble=False)
    assert expit(head.output.bias.numpy()) == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("halving", [True, False])
def test_crf_loss_and_gradients_equal_brute_force(monkeypatch, size, halving):
    monkeypatch.setattr("palm.heads.crf._can_halve", lambda *_: halving)
    random = np.random.default_rng(0)
    logits, moves = random.normal(size=(3, 6, 3)) * size**2, random.normal(size=(3, 3)) * size
    labels = np.full((3, 6), IGNORE)
    labels[0, [1, 2, 4, 5]], labels[2, 3] = [1, 2, 0, 0], 1
    expected, slope, by_tag = 0, np.zeros((3, 3)), []
    for scores, tags in (
        (s[t != IGNORE], t[t != IGNORE]) for s, t in zip(logits, labels, strict=True)
    ):
        paths = np.array(list(itertools.product(range(3), repeat=len(tags))), int)
        totals = scores[np.arange(len(tags)), paths].sum(1)
        totals += moves[paths[:, :-1], paths[:, 1:]].sum(1)
        is_gold = (paths == tags).all(1)
        expected += logsumexp(totals) - totals[is_gold][0]
        excess = np.exp(log_softmax(totals)) - is_gold
        np.add.at(slope, (paths[:, :-1], paths[:, 1:]), excess[:, None])
        by_tag += [excess @ np.eye(3)[word] for word in paths.T]
    given = [paddle.to_tensor(np.float32(a), stop_gradient=False) for a in (logits, moves)]
    loss = crf_loss(*given, paddle.to_tensor(labels))
    loss.sum.backward()
    assert (loss.sum.item(), loss.count.item()) == (pytest.approx(expected, rel=1e-5), 5)
    np.testing.assert_allclose(given[1].grad.numpy(), slope, atol=1e-4)
    np.testing.assert_allclose(given[0].grad.numpy()[labels != IGNORE], by_tag, atol=1e-4)


def test_mlm_equals_scoring_every_position():
    head, inputs, outputs, labels, loss = run("mlm")
    vectors = head.norm(paddle.nn.functional.gelu(head.dense(paddle.to_tensor(inputs["tokens"]))))
    logs = log_softmax(vectors.numpy() @ inputs["embedding_table"].T + head.bias.numpy(), axis=-1)
    masked = inputs["input_ids"] == MASK
    logs, hidden = logs[masked], labels["hidden_ids"][masked]
    assert loss == pytest.approx([-logs[np.arange(len(logs)), hidden].sum(), len(logs)], rel=1e-5)
    assert not outputs["top_scores"][~masked].any()

    windows = [
        Window(ids.tolist(), [], extra={"hidden_ids": own.tolist()})
        for ids, own in zip(inputs["input_ids"], labels["hidden_ids"], strict=True)
    ]
    item = Example(None, windows, "", fills=[(n, n + 1) for n in range(len(logs))])
    answer = head.target.decode([{k: v[n] for k, v in outputs.items()} for n in range(4)], item)
    for fill, own in zip(answer["fills"], logs, strict=True):
        assert [one["id"] for one in fill["candidates"]] == np.argsort(-own)[:5].tolist()
        assert fill["candidates"][0]["score"] == pytest.approx(np.exp(own.max()), rel=1e-4)
    accuracy = (logs.argmax(1) == hidden).mean()
    assert head.target.score([head.target.gold(item)], [answer]) == {"accuracy": accuracy}


@pytest.fixture
def tuned(monkeypatch):
    random = np.random.default_rng(0)
    inner, output = ((random.normal(size=(WIDTH, n)), random.normal(size=n)) for n in (WIDTH, 2))
    monkeypatch.setattr(init_from, "read_head", lambda *_: PretrainedHead(output, inner, "relu"))
    monkeypatch.setattr(init_from.hub, "read_labels", lambda _: ["NO", "YES"])
    return lambda x: np.maximum(x[:, 0] @ inner[0] + inner[1], 0) @ output[0] + output[1]


@pytest.mark.parametrize(
    ("labels", "order"), [(None, [0, 1]), (["yes", "no"], [1, 0]), (["0", "1"], [0, 1])]
)
def test_init_from_gives_the_models_logits_under_the_right_names(tuned, labels, order):
    head = build(Classify(Classes("y", labels), init_from="model"), scramble=False)
    inputs, _ = batch(head)
    expected = tuned(inputs["tokens"])[:, order]
    np.testing.assert_allclose(head(tensors(inputs))["logits"].numpy(), expected, atol=1e-4)
    assert head.target.labels == (labels or ["NO", "YES"])
    assert head.options() == {"activation": "relu"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Classify(dropout=1), "dropout"),
        (lambda: Regress(weight={"a": -1}), "weight"),
        (lambda: Classify(label_smoothing=-0.1), "label_smoothing"),
        (lambda: Classify(class_weights="even"), "class_weights"),
        (lambda: Classify(Classes("y", ["a", "b"]), class_weights={"c": 2}), "'c', which is no"),
        (lambda: Classify(Values()), "needs a Classes target"),
        (lambda: Classify(Classes("y", ["a", "b", "c"]), init_from="model"), "2 outputs"),
        (lambda: Classify(Classes("y", ["yes", "nope"]), init_from="model"), "Follow the order"),
        (lambda: Match(margin=0.2), "pairwise"),
        (lambda: Match(pairwise=True, margin=2), "margin"),
        (lambda: Tag(crf="yes"), "crf"),
        (lambda: MaskedLM("text"), "text alone"),
    ],
)
def test_mistakes(tuned, make, message):
    with pytest.raises(PalmError, match=message):
        build(make())
