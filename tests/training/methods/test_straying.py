from statistics import fmean

import pytest

import palm
from tests import tiny


class Wild(palm.Callback):
    """Makes the tagger see a city everywhere."""

    def after_update(self, trainer, update):
        trainer.model.heads["slots"].output.bias.set_value(
            palm.runtime.paddle.to_tensor([50.0, 0, 0])
        )


@pytest.mark.parametrize("wild", [False, True])
def test_each_head_is_measured_on_the_other_tasks_text(trained, tmp_path, caplog, wild):
    job = tiny.job(tmp_path, epochs=6) | {"backbone": str(trained)}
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
    assert slots["alone"] == pytest.approx(
        fmean(t != "O" for r in rows for t in r["slots"]), abs=0.02
    )
    assert slots["strays"] == wild == ("Head 'slots' may be unreliable" in caplog.text)
