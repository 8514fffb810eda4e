import json

import pytest

import palm
from palm.targets.classes.target import Classes
from tests import tiny
from tests.training.rig import Recorder, moved


class Scripted(Classes):
    """Scores that follow a script, by the step of the trainer that `Clock` watches."""

    step = 0

    def score(self, golds, predictions):
        accuracy, rmse = [(0, 9), (0.1, 5), (0.9, 4), (0.5, 3), (0.6, 1), (0.7, 2)][Scripted.step]
        return {"accuracy": 1 - accuracy if self.label == "mood" else accuracy, "rmse": rmse}


class Clock(Recorder):
    def after_update(self, trainer, update):
        super().after_update(trainer, update)
        Scripted.step = update.step


def fit(folder, **settings):
    Scripted.step, clock, dev = 0, Clock(), folder / "dev.jsonl"
    tasks = [
        tiny.task(folder, heads={"intent": palm.Classify(Scripted("intent"))}, dev=dev),
        tiny.task(
            folder, "aux", {"mood": palm.Classify(Scripted("mood"))}, dev=dev, auxiliary=True
        ),
    ]
    trainer = palm.MultiHeadTrainer(
        tiny.backbone(), tasks, steps=5, eval_every=1, callbacks=[clock], **settings
    )
    results = trainer.fit(folder / "run")
    saved = tiny.weights(palm.load(folder / "run", allow_plugins=True).runtime.__self__)
    assert not moved(saved, clock.weights[results["model_step"]])
    assert not moved(saved, tiny.weights(trainer.model))
    return results["model_step"], results["steps"]


@pytest.mark.parametrize(
    ("settings", "kept_and_last"),
    [
        ({}, (2, 5)),
        ({"best_metric": "intent.rmse"}, (4, 5)),
        ({"keep_model": "last"}, (5, 5)),
        ({"patience": 2}, (2, 4)),
    ],
)
def test_dev_scores_pick_the_model_and_the_end(tmp_path, settings, kept_and_last):
    assert fit(tmp_path, **settings) == kept_and_last


@pytest.mark.parametrize(
    ("metric", "message"),
    [("intent.acuracy", "Did you mean 'accuracy'"), ("mood", "non-auxiliary")],
)
def test_a_wrong_metric_fails_before_training(tmp_path, metric, message):
    with pytest.raises(palm.PalmError, match=message):
        fit(tmp_path, best_metric=metric)
    assert Scripted.step == 0


def test_scores_are_broken_down_by_a_column(tmp_path):
    job = tiny.job(tmp_path)
    job["tasks"]["travel"]["group_by"] = "language"
    groups = palm.train(job)["test_by_group"]["slots"]
    rows = [json.loads(line) for line in (tmp_path / "test.jsonl").read_text().splitlines()]
    for language in ("en", "fr"):
        own = [row for row in rows if row["language"] == language]
        expected = palm.load(tmp_path / "run").evaluate(own, "travel")["slots"]
        assert groups[language] == pytest.approx({**expected, "rows": len(own)})
