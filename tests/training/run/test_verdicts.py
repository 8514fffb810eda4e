import json
import random

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import palm
from palm.datasets.scoring import Scored
from palm.hub import recommended
from palm.supervision.linear import fit_linear, one_hot
from palm.targets import Classes, LabelSets, Values
from palm.training.run.selection import Selection
from tests import tiny


def job_of(folder, train, dev, head, **trainer):
    task = {"train": train, "reader": {"text": "text"}, "heads": {"h": head}}
    return tiny.job(folder, **trainer) | {"tasks": {"t": task | ({"dev": dev} if dev else {})}}


def noise(count, seed, words=tiny.FILLERS):
    draw = random.Random(seed)
    texts = (" ".join(draw.choices(words, k=9)) for _ in range(count))
    return [{"text": text, "label": draw.choice("aab")} for text in texts]


def skewed(count, seed):
    """One row in twelve is `rare`."""
    rows = tiny.rows(count, seed)
    is_rare = (row["intent"] == "food" and row["stars"] == 5 for row in rows)
    return [
        {"text": row["text"], "label": "rare" if rare else "usual"}
        for row, rare in zip(rows, is_rare, strict=True)
    ]


def warnings_of(folder):
    return json.loads((folder / "run/problems.json").read_text())["warnings"]


def test_a_head_at_chance_is_the_first_thing_said(tmp_path):
    dev = noise(60, 1)
    files = [
        str(tiny.write_rows(tmp_path / f"{at}.jsonl", of))
        for at, of in enumerate([noise(40, 0), dev])
    ]
    # This one warns earlier in the run.
    head = {"type": "classify", "rename": {"unused": "a"}}
    outcome = tiny.cli("train", tiny.write_job(tmp_path, job_of(tmp_path, *files, head)))
    results = json.loads((tmp_path / "run/results.json").read_text())
    majority = sum(row["label"] == "a" for row in dev) / 60
    assert (results["baseline"]["h"]["accuracy"], results["at_baseline"]) == (majority, ["h"])
    first, *others = warnings_of(tmp_path)
    assert "learned nothing: on 60 dev rows" in first and recommended.ENGLISH in first and others
    assert f"{majority:.4f}" in outcome.stdout and f"(baseline {majority:.4f})" in outcome.stderr
    assert "dev baseline" in (tmp_path / "run/report.html").read_text()


def test_heads_that_learn_are_not_blamed(tmp_path):
    head = {"type": "tag", "label": "slots"}
    results = palm.train(job_of(tmp_path, tiny.rows(60), tiny.rows(21, 1), head, epochs=4))
    assert "at_baseline" not in results and not (tmp_path / "run/problems.json").exists()
    assert results["baseline"]["h"]["f1"] == 0


def test_with_no_dev_rows_the_training_rows_judge(tmp_path):
    rows = noise(40, 0, ["好", "的", "rome"])
    palm.train(job_of(tmp_path, rows, None, {"type": "classify"}, steps=1))
    first = warnings_of(tmp_path)[0]
    assert "of its own training rows" in first and recommended.MULTILINGUAL in first


def test_a_gain_within_the_noise_is_no_learning(tmp_path, monkeypatch):
    dev = [row | {"label": "ab"[at % 2]} for at, row in enumerate(noise(100, 1))]
    for right, failed in ((54, ["h"]), (68, None)):
        given = {row["text"]: "ab"[(at + (at >= right)) % 2] for at, row in enumerate(dev)}
        monkeypatch.setattr(
            Classes, "decode", lambda _, __, one, given=given: {"label": given.get(one.text, "a")}
        )
        job = job_of(tmp_path, noise(8, 0), dev, {"type": "classify"}, steps=1)
        assert palm.train(job, overwrite=True).get("at_baseline") == failed
    job["tasks"]["t"] |= {"dev": dev[:3], "test": dev[3:]}
    assert "at_baseline" not in palm.train(job, overwrite=True)


def test_a_zero_shot_head_is_judged_and_advised_as_it_has_no_rows(trained, tmp_path):
    task = {"heads": {"h": {"type": "classify", "labels": ["rome", "oslo"]}}}
    job = {"backbone": str(trained), "output": tmp_path / "run", "tasks": {"t": task}}
    palm.train(job)
    assert warnings_of(tmp_path)[0].endswith("Give its task a `dev` file with its labels.")
    checked = tiny.cli("check", tmp_path / "run/job.yaml")
    assert checked.status == 0 and "(0)" not in checked.stdout
    task["dev"] = [row | {"label": ["rome", "oslo"][row["label"] == "a"]} for row in noise(40, 1)]
    assert palm.train(job, overwrite=True)["at_baseline"] == ["h"]


def test_a_head_at_its_baseline_has_its_lost_label_named_too(tmp_path, monkeypatch):
    monkeypatch.setattr(Classes, "decode", lambda *_: {"label": "usual", "score": 0.9})
    palm.train(job_of(tmp_path, skewed(90, 0), skewed(60, 1), {"type": "classify"}, steps=1))
    said = warnings_of(tmp_path)
    assert "learned nothing" in said[0] and "never gives 'rare'" in said[-1]


@pytest.mark.parametrize(
    ("target", "golds", "metric", "score"),
    [
        (Values(), [1.0, 3.0, 5.0], "rmse", np.std([1, 3, 5])),
        # Always `a` gives 0.6, and always all three 0.667.
        (LabelSets(), list(map(frozenset, ["ab", "ab", "a", "c"])), "f1", 10 / 14),
    ],
)
def test_a_baseline_is_the_best_constant_answer(target, golds, metric, score):
    assert Scored(target, golds=golds).baseline().metrics()[metric] == pytest.approx(score)


@pytest.mark.parametrize("kind", ["classify", "multilabel"])
def test_a_label_that_is_never_given_is_reported(tmp_path, kind):
    rows = [{"text": row["text"], "label": row["mood"]} for row in tiny.rows(60)]
    # Each of its texts has another label more often.
    rows = rows + rows[:2] * 4 + [row | {"label": "drowned"} for row in rows[:2]]
    head = {"type": kind} | ({"threshold": 0.5} if kind == "multilabel" else {})
    palm.train(job_of(tmp_path, rows, None, head, epochs=10))
    assert any("never gives 'drowned', not even" in one for one in warnings_of(tmp_path))


@pytest.mark.parametrize(
    ("rows", "weights", "metric"),
    [(noise, None, "accuracy"), (skewed, None, "f1"), (skewed, "balanced", "weighted_accuracy")],
)
def test_selection_sees_rare_classes(tmp_path, rows, weights, metric):
    heads = {"h": palm.Classify(class_weights=weights)}
    task = palm.Task(
        "t", tiny.reader(tmp_path, text="text"), heads, train=rows(90, 0), dev=rows(30, 1)
    )
    trainer = palm.Trainer(tiny.backbone(), task)
    assert Selection([task.corpus], trainer.settings).metrics == [("h", metric)]


def test_a_weighted_probe_is_kept_if_training_loses_its_rare_class(trained, tmp_path):
    head = {"type": "classify", "class_weights": "balanced"}
    job = job_of(tmp_path, skewed(90, 0), skewed(60, 1), head, steps=4, learning_rate=1.0)
    results = palm.train(job | {"backbone": str(trained)})
    assert results["model_step"] == 0 and results["dev"]["h"]["weighted_accuracy"] > 0.7


def test_a_saved_model_scores_by_its_weights(tmp_path):
    dev, head = skewed(60, 1), {"type": "classify", "class_weights": "balanced"}
    palm.train(job_of(tmp_path, skewed(90, 0), dev, head, epochs=2))
    model = palm.load(tmp_path / "run")
    given = [answer["h"]["label"] for answer in model.predict(dev)]
    wanted = balanced_accuracy_score([row["label"] for row in dev], given)
    assert model.evaluate(dev)["h"]["weighted_accuracy"] == pytest.approx(wanted)


def test_a_linear_start_weighs_rows_as_scikit_learn_does():
    draw, ids = np.random.default_rng(0), np.array([0] * 150 + [1] * 40 + [2] * 10)
    vectors = draw.normal(size=(200, 3)) + np.eye(3)[ids]
    wanted = one_hot(ids, 3, 1 / np.bincount(ids))
    weight, bias = fit_linear(vectors, wanted, "softmax", inverse_l2=1e4)
    peer = LogisticRegression(C=1e4, class_weight="balanced").fit(vectors, ids)
    np.testing.assert_allclose(vectors @ weight + bias, peer.decision_function(vectors), atol=0.02)


@pytest.mark.parametrize(("theirs", "odds"), [(None, 9), ({"rare": 9}, 1)])
def test_a_teachers_odds_are_weighted_once(tmp_path, theirs, odds):
    def soft_odds(weights):
        heads = {"h": palm.Classify(class_weights=weights)}
        task = palm.Task("t", tiny.reader(tmp_path, text="text"), heads, train=rows)
        taught = palm.Distillation("h", tmp_path / "run", temperature=2)
        trainer = palm.Trainer(tiny.backbone(), task, callbacks=[taught])
        soft = trainer.batches(task, np.arange(4), 0)[0].labels["h"]["teacher"]
        ids = task.heads["h"].target.ids
        return (soft[:, ids["rare"]] / soft[:, ids["usual"]]) ** 2

    rows, head = skewed(60, 0), {"type": "classify"} | ({"class_weights": theirs} if theirs else {})
    palm.train(job_of(tmp_path, rows, None, head, steps=1))
    np.testing.assert_allclose(soft_odds({"rare": 9}), odds * soft_odds(None), rtol=1e-4)


def test_shrinking_is_judged_as_the_model_was_chosen(tmp_path):
    train, dev = (str(tiny.write_rows(tmp_path / f"{n}.jsonl", skewed(60, n))) for n in (0, 1))
    palm.train(job_of(tmp_path, train, dev, {"type": "classify"}, steps=1))
    said = tiny.cli("shrink", tmp_path / "run", tmp_path / "small", "--epochs", 0.1).stderr
    assert "The original, on dev: h f1" in said
