"""Taggers and label sets start out knowing what their labels' names mean."""

import numpy as np
import pytest

import palm
from tests import tiny

NAMES = ["paris", "good", "fly"]


def started(trained, head, rows, **settings):
    task = palm.Task("task", palm.Reader(palm.Tokenizer.load(trained)), {"head": head}, train=rows)
    trainer = palm.Trainer(palm.load_backbone(trained), task, **settings)
    return palm.Predictor({"task": task.codec}, trainer.model.predict), head.output.weight.numpy()


def label_sets(names):
    return [{"text": row["text"], "label": names[: at % 4]} for at, row in enumerate(tiny.rows(16))]


def test_an_untrained_label_set_favours_the_label_that_a_text_names(trained):
    model, _ = started(trained, palm.MultiLabel("label"), label_sets(NAMES))
    for name, answer in zip(NAMES, model.predict(NAMES), strict=True):
        scores = answer["head"]["scores"]
        assert max(scores, key=scores.get) == name


def test_the_tags_of_one_type_gain_the_same_direction_and_outside_none(trained, monkeypatch):
    # Or the tiny encoder would get a probe.
    monkeypatch.setattr("palm.heads.tag._LOW_DEVIATION", 0)
    tags = ["O", *(f"{role}-{name}" for name in NAMES for role in "BI")]
    rows = [{"text": tiny.FILLERS[:7], "label": tags}] * 2
    head = palm.Tag("label")
    gain = started(trained, head, rows)[1]
    gain -= started(trained, palm.Tag("label"), rows, head_start="random")[1]
    by_tag = dict(zip(head.target.labels, gain.T, strict=True))
    assert not by_tag["O"].any()
    for name in NAMES:
        np.testing.assert_allclose(by_tag[f"B-{name}"], by_tag[f"I-{name}"], atol=1e-6)
    assert np.abs(by_tag["B-good"] - by_tag["B-fly"]).max() > 0.1


@pytest.mark.parametrize("names", [["1", "2", "3"], ["LABEL_0", "LABEL_1", "good"]])
def test_codes_add_nothing(trained, names):
    ours = started(trained, palm.MultiLabel("label"), label_sets(names))[1]
    random = started(trained, palm.MultiLabel("label"), label_sets(names), head_start="random")[1]
    np.testing.assert_array_equal(ours, random)
