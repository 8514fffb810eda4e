import json
import re
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.special import expit, softmax

from palm.errors import PalmError
from palm.targets import Answers, Classes, LabelSets, Tags
from palm.targets.confidence import DevRow, calibration_error
from palm.targets.schemes import Grammar, read_entities
from tests.targets.examples import example, question, trained

TEXT = example(None, "some text")
TAGS = ["O", "B-a", "I-a", "B-b", "I-b"]


def dev_of(golds, logits):
    return [DevRow(g, [{"logits": one}], TEXT) for g, one in zip(golds, logits, strict=True)]


def answers(target, dev):
    return [target.decode(row.outputs, row.example) for row in dev]


def overconfident(rows=3000):
    """Labels drawn from a softmax, and three times its logits."""
    draw = np.random.default_rng(0)
    logits = 2 * draw.normal(size=(rows, 4))
    return dev_of(map(str, (logits + draw.gumbel(size=logits.shape)).argmax(axis=1)), 3 * logits)


def test_the_calibration_error_weighs_each_bin_by_its_rows():
    judged = [(0.9, True)] * 2 + [(0.9, False), (0.3, True)]
    assert calibration_error(judged) == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.7)


def test_the_temperature_that_made_the_labels_is_found():
    target = Classes(labels=list(range(4)))
    assert target.calibrate(overconfident()) == []
    assert target.calibration["temperature"] == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(("rows", "lead"), [(5, 2.0), (24, 1.0), (24, 12.0)])
def test_a_few_right_rows_do_not_bring_certainty(rows, lead):
    target, dev = Classes(labels=["a", "b"]), dev_of("a" * rows, np.array([[lead, 0]] * rows))
    target.calibrate(dev)
    rule_of_succession = (rows + 1) / (rows + 2)
    assert answers(target, dev)[0]["score"] == pytest.approx(rule_of_succession, abs=0.04)


@pytest.mark.parametrize(("rows", "accuracy"), [(100, 0.8), (300, 0.9), (1000, 0.9)])
def test_the_promised_accuracy_holds_on_nine_draws_in_ten(rows, accuracy):
    """Dev also chooses the best of three models, and its temperature."""
    draw = np.random.default_rng(0)
    truth = 3 * draw.normal(size=(20_000, 4))
    chances = softmax(truth, axis=1)
    models = 2 * (truth + draw.normal(size=(3, *truth.shape)) / 2)
    target, broken, answered = Classes(labels=list(range(4)), abstain={"accuracy": accuracy}), 0, []
    for _ in range(60):
        dev = draw.integers(len(truth), size=rows)
        golds = (truth[dev] + draw.gumbel(size=(rows, 4))).argmax(axis=1)
        logits = max(models, key=lambda one: (one[dev].argmax(axis=1) == golds).sum())
        target.calibrate(dev_of(map(str, golds), logits[dev]))
        scores = softmax(logits / target.calibration["temperature"], axis=1).max(axis=1)
        kept = scores >= target.calibration["abstain_below"]
        broken += kept.any() and chances[kept, logits[kept].argmax(axis=1)].mean() < accuracy
        answered.append(kept.mean())
    assert broken <= 6 and np.mean(answered) > 0.25


def test_too_few_dev_rows_are_told_how_many_it_takes():
    target = Classes(labels=["a", "b"], abstain={"accuracy": 0.95})

    def calibrate(rows):
        return target.calibrate(dev_of("a" * rows, np.linspace([1, 0], [3, 0], rows)))

    # 0.95 ** 45 is the first power under a tenth.
    assert calibrate(45) == [] and target.calibration["abstain_below"] < 0.7
    assert "abstains on every row" in calibrate(44)[0]
    needed = int(re.search(r"about (\d+) such dev rows", calibrate(20)[0])[1])
    assert 45 <= needed <= 55 and calibrate(needed) == []


def test_no_rows_can_promise_that_every_answer_is_right():
    target = Classes(labels=["a", "b"], abstain={"accuracy": 1})
    assert "would not do" in target.calibrate(dev_of("a" * 99, np.eye(2)[[0] * 99]))[0]


def test_a_weighty_class_that_is_missed_cools_the_scores():
    dev, scores = dev_of("a" * 95 + "b" * 5, np.array([[2.0, 0]] * 100)), []
    for weights in ({"b": 1}, {"b": 5}):
        target = Classes(labels=["a", "b"])
        target.weigh(weights)
        target.calibrate(dev)
        scores.append(answers(target, dev)[0]["score"])
    assert scores == pytest.approx([95 / 100, 95 / 120], abs=0.01)


def test_an_accuracy_out_of_reach_is_said():
    target = Classes(labels=["a", "b"], abstain={"accuracy": 0.9})
    dev = dev_of("ba", np.array([[2.0, 0], [1, 0]]))
    assert "at no threshold" in target.calibrate(dev)[0]
    assert all(answer["abstain"] for answer in answers(target, dev))


@pytest.mark.parametrize(
    ("text", "lead", "abstains"), [("hi", 3, False), ("hi", 0.1, True), (" \t", 9, True)]
)
def test_a_low_score_or_a_blank_text_abstains(text, lead, abstains):
    target = Classes(labels=["a", "b"], abstain={"below": 0.6})
    answer = target.decode([{"logits": np.array([lead, 0.0])}], example(None, text))
    assert (answer["label"], answer["abstain"]) == ("a", abstains)


@pytest.mark.parametrize("rule", [0.5, {}, {"below": 2}, {"below": 0.5, "accuracy": 0.9}])
def test_a_bad_rule_is_refused(rule):
    with pytest.raises(PalmError, match="`abstain`"):
        Classes(abstain=rule)


@pytest.mark.parametrize(("rows", "own"), [(60, 0), (2000, 3)])
def test_multilabel_scores_and_thresholds_are_fitted(rows, own):
    draw = np.random.default_rng(0)
    logits = 2 * draw.normal(size=(rows, 3)) - 1
    golds = [frozenset(map(str, np.flatnonzero(one > draw.logistic(size=3)))) for one in logits]
    target, dev = LabelSets(labels=list(range(3))), dev_of(golds, logits / 2 - 3)
    assert target.score(golds, answers(target, dev))["f1"] < 0.05
    target.calibrate(dev)
    assert target.score(golds, answers(target, dev))["f1"] > 0.65
    assert len(target.calibration["thresholds"]) == own
    # The likeliest point of a grid, under standard normal priors on log(temperature) and bias.
    marks = np.array([str(label) in gold for gold in golds for label in range(3)])
    fitted = np.log(target.calibration["temperature"]), target.calibration["bias"]

    def log_posterior(power, bias):
        yes = expit((logits / 2 - 3).ravel() / np.exp(power) + bias)
        given, other = np.log(np.where(marks, [yes, 1 - yes], [1 - yes, yes])).sum(axis=1)
        doubt = 1 / (len(marks) + 2)
        return (1 - doubt) * given + doubt * other - (power**2 + bias**2) / 2

    grid = product(np.arange(-1, 0.5, 0.05), np.arange(2, 8, 0.2))
    assert log_posterior(*fitted) >= max(log_posterior(*point) for point in grid)
    if own:
        assert target.calibration["temperature"] == pytest.approx(0.5, abs=0.05)
    json.dumps(target.calibration)


@pytest.mark.parametrize(
    ("rows", "threshold", "score", "labels"),
    [
        (["a", "b"], None, 0.1, ["a"]),
        (["a", "b", []], None, 0.1, []),
        (["a", "b", []], None, 0.25, ["a"]),
        (["a", "b"], 0.5, 0.25, []),
    ],
)
def test_multilabel_answers_with_no_dev_rows(rows, threshold, score, labels):
    target = trained(LabelSets(threshold=threshold), rows)
    assert "uncalibrated" in target.calibrate([])[0]
    logits = np.array([np.log(score / (1 - score)), -9])
    assert target.decode([{"logits": logits}], TEXT)["labels"] == labels


@pytest.mark.parametrize("crf", [False, True])
@pytest.mark.parametrize("scheme", ["auto", "bio", "iob1", "bioes"])
def test_an_entitys_score_sums_every_path_that_spells_it(scheme, crf):
    labels = [*TAGS[:3], "E-a", "S-a", "S-b"] if scheme == "bioes" else TAGS
    target, grammar = Tags(labels=labels, scheme=scheme, crf=crf), Grammar(scheme, labels)
    target.settle()
    draw, size, row = np.random.default_rng(0), len(labels), example(None, "a b c d")
    paths = np.array(list(product(range(size), repeat=4)))
    spelled = [read_entities([labels[tag] for tag in path]) for path in paths]
    for temperature in (1.0, 0.4, 2.5, 1.0):
        logits, steps = draw.normal(size=(6, size)), draw.normal(size=(size, size)) * crf
        logits[:, 0] -= 1
        outputs = [{"logits": logits, "transitions": steps}]
        target.calibration = {}
        tags = target.decode(outputs, row)["tags"]
        target.calibration = {"temperature": temperature}
        answer = target.decode(outputs, row)
        totals = logits[np.arange(1, 5), paths].sum(axis=1)
        totals += (steps + grammar.between)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
        totals += grammar.first[paths[:, 0]] + grammar.last[paths[:, -1]]
        weights, mass = np.exp(totals / temperature), Counter()
        for entities, weight in zip(spelled, weights / weights.sum(), strict=True):
            mass.update(dict.fromkeys(entities, weight))
        assert answer["tags"] == tags and answer["spans"]
        expected = [mass[entity] for entity in read_entities(tags)]
        assert [span["score"] for span in answer["spans"]] == pytest.approx(expected)


def test_entity_scores_survive_long_rows_and_huge_logits():
    target = Tags(labels=TAGS, scheme="bio")
    target.settle()
    logits = 1000 * np.random.default_rng(0).normal(size=(2002, 5)).astype(np.float32)
    spans = target.decode([{"logits": logits}], example(None, "a " * 2000, per_window=2000))[
        "spans"
    ]
    assert spans and all(0 <= span["score"] <= 1 for span in spans)


def test_a_sure_span_head_that_is_half_right_is_cooled():
    target, logits = Answers(unanswerable=False), np.array([0, 0, 0, 5.0, 0, 0])
    rows = [question(word, "paris rome") for word in ["paris", "rome"] * 50]
    outputs = [{"start_logits": logits, "end_logits": logits}]
    dev = [DevRow(target.gold(row), outputs, row) for row in rows]
    target.calibrate(dev)
    answer = answers(target, dev)[0]
    assert (answer["text"], answer["score"]) == ("paris", pytest.approx(0.5, abs=0.05))
