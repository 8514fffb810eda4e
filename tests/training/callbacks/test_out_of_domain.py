from statistics import fmean

import pytest

import palm
from tests import tiny


class Wild(palm.Callback):
    """Makes each head give its first label everywhere in the end: for the tagger, a city."""

    def after_update(self, trainer, update):
        for head in trainer.model.heads.values() if update.step == trainer.recipe.steps else ():
            rest = [0] * (head.output.bias.shape[0] - 1)
            head.output.bias.set_value(palm.runtime.paddle.to_tensor([50.0, *rest]))


@pytest.mark.parametrize("wild", [False, True])
def test_each_head_is_measured_on_the_other_tasks_text(trained, tmp_path, caplog, wild):
    job = tiny.job(tmp_path, epochs=6, keep_model="last") | {"backbone": str(trained)}
    found = palm.train(job, callbacks=[Wild()] * wild)["on_other_tasks"]
    assert {head: list(others) for head, others in found.items()} == {
        "intent": ["reviews"],
        "slots": ["reviews"],
        "mood": ["travel"],
    }
    rows = tiny.rows(28, seed=3)
    answers = palm.load(tmp_path / "run").predict([row["text"] for row in rows])
    slots = found["slots"]["reviews"]
    assert slots["share"] == pytest.approx(
        fmean(t != "O" for a in answers for t in a["slots"]["tags"])
    )
    palm.train(job | {"tasks": {"travel": job["tasks"]["travel"]}, "output": str(tmp_path / "one")})
    answers = palm.load(tmp_path / "one").predict([row["text"] for row in rows])
    assert slots["alone"] == pytest.approx(
        fmean(t != "O" for a in answers for t in a["slots"]["tags"])
    )
    assert slots["strays"] == wild == ("Head 'slots' may be unreliable" in caplog.text)
    assert found["intent"]["reviews"]["strays"] == wild
    assert (found["mood"]["travel"]["share"] == 1) == wild
    assert found["mood"]["travel"]["strays"] == wild
