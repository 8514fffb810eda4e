import numpy as np
import pytest

import palm
from palm.runtime import paddle
from palm.training.callbacks.pcgrad import _project
from tests import tiny
from tests.training import rig
from tests.training.conflicts import contradicting, encoder


def off(vector, other):
    return vector - min(vector @ other, 0) / (other @ other) * other


def test_projections_equal_a_hand_calculation():
    vector, against, along = (paddle.to_tensor(v, "float32") for v in ([1, 2], [-1, 0], [1, 1]))
    assert _project(vector, [against]).tolist() == [0, 2]
    assert _project(vector, [along]).tolist() == [1, 2]
    assert _project(vector, [against, -along]).tolist() == [-1, 1]


@pytest.mark.parametrize("settings", [{}, {"accumulate": 2}, {"static": True}])
def test_heads_of_one_task_are_projected_off_each_other(tmp_path, settings):
    def gradients(weights, **more):
        mood, irony = contradicting(tmp_path)
        mood.loss_weight, irony.loss_weight = weights
        task = tiny.task(tmp_path, heads={"mood": mood, "irony": irony}, train="irony.jsonl")
        backbone = tiny.backbone(layers=1)
        return rig.record(task, backbone, **{**settings, "static": False, **more}).gradients[0]

    first, second = (encoder(gradients(weights)) for weights in ((1, 0), (0, 2)))
    assert first @ second < 0
    plain, mended = gradients((1, 2)), gradients((1, 2), pcgrad=True, **settings)
    np.testing.assert_allclose(encoder(mended), off(first, second) + off(second, first), atol=1e-5)
    weight = "heads.mood.output.weight"
    np.testing.assert_allclose(mended[weight], plain[weight], atol=1e-5)


def test_a_task_is_projected_off_the_latest_gradient_of_another(tmp_path):
    def record(**settings):
        tasks = [
            tiny.task(tmp_path, name, {name: head}, "irony.jsonl")
            for name, head in zip(("mood", "irony"), contradicting(tmp_path), strict=True)
        ]
        # The weights stand still, so both runs have the same gradients to start from.
        return rig.record(tasks, steps=8, learning_rate=0, head_learning_rate=0, **settings)

    plain, mended, latest, conflicts = record(), record(pcgrad=True), {}, 0
    for update, before, after in zip(plain.updates, plain.gradients, mended.gradients, strict=True):
        expected = latest[update.task] = encoder(before)
        for other in [vector for task, vector in latest.items() if task != update.task]:
            conflicts += expected @ other < 0
            expected = off(expected, other)
        np.testing.assert_allclose(encoder(after), expected, atol=1e-5)
    assert conflicts


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    class Crash(palm.Callback):
        def after_update(self, trainer, update):
            if update.step == 6:
                raise KeyboardInterrupt

    job = tiny.job(tmp_path, pcgrad=True, save_every=5)
    palm.train(job, f"output={tmp_path / 'unbroken'}")
    palm.train(job, f"output={tmp_path / 'plain'}", "trainer.pcgrad=false")
    with pytest.raises(KeyboardInterrupt):
        palm.train(job, callbacks=[Crash()])
    palm.train(job, resume=True)
    resumed, unbroken, plain = (
        (tmp_path / run / "model" / "model.safetensors").read_bytes()
        for run in ("run", "unbroken", "plain")
    )
    assert resumed == unbroken != plain
