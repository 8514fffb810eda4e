import numpy as np
import pytest

import palm
from palm.runtime import paddle
from palm.training.learner import Learner
from tests import tiny
from tests.training import rig
from tests.training.conflicts import contradicting, encoder


def affinity_of(trainer):
    results = {}
    trainer.call("on_end", results)
    return results["affinity"]


def test_contradicting_tasks_have_a_negative_affinity_and_like_ones_a_positive(tmp_path):
    mood, irony = contradicting(tmp_path)
    heads = {"mood": mood, "again": palm.Shared(mood), "irony": irony}
    tasks = [tiny.task(tmp_path, name, {name: head}, "irony.jsonl") for name, head in heads.items()]
    run = rig.record(tasks, tiny.backbone(layers=1), steps=60, batch_size=28, affinity=True)
    found = affinity_of(run.trainer)
    assert found["heads"] == ["mood", "again", "irony"]
    assert found["matrix"][0][1] > 0.5
    assert found["matrix"][0][2] == found["matrix"][2][0] < -0.5


def test_a_cell_is_the_cosine_of_two_heads_gradients(tmp_path):
    still = {"learning_rate": 0, "head_learning_rate": 0, "batch_size": 28}

    def task(intent, slots):
        heads = {
            "intent": palm.Classify("intent", dropout=0.0, weight=intent),
            "slots": palm.Tag("slots", dropout=0.0, weight=slots),
            "idle": palm.Classify("mood", weight=0),
        }
        return tiny.task(tmp_path, heads=heads, train="moods.jsonl")

    first, second = (encoder(rig.record(task(*w), **still).gradients[0]) for w in ((1, 0), (0, 1)))
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    matrix = affinity_of(rig.record(task(1, 1), steps=51, affinity=True, **still).trainer)["matrix"]
    assert matrix[0] == [1, pytest.approx(cosine, abs=1e-5), None]


class Counting(palm.Classify):
    """Its outputs depend on how many passes it has trained in."""

    def build(self, backbone):
        super().build(backbone)
        self.register_buffer("passes", paddle.ones([1]))

    def forward(self, inputs):
        if self.training:
            self.passes = self.passes + 1
        return {"logits": super().forward(inputs)["logits"] / self.passes}


class Batches(palm.Callback):
    count = 0

    def on_batch(self, trainer, task, batch):
        self.count += 1


def test_probes_leave_training_unchanged(tmp_path):
    def train(**settings):
        tasks = [tiny.task(tmp_path), tiny.task(tmp_path, "reviews", {"mood": Counting("mood")})]
        batches = Batches()
        run = rig.record(tasks, tiny.backbone(dropout=0.1), [batches], steps=8, **settings)
        return run, batches.count

    (plain, seen), (probed, seen_with_probes) = train(), train(affinity=True)
    assert affinity_of(probed.trainer)["probes"] == 1
    assert seen == seen_with_probes
    assert not rig.moved(plain.weights[-1], probed.weights[-1])


def test_probes_take_under_a_tenth_of_the_tokens(tmp_path, monkeypatch):
    passes, gradients = [], Learner.gradients

    def counting(self, task, batches, *rest, **options):
        passes.append(sum(batch.tokens for batch in batches))
        return gradients(self, task, batches, *rest, **options)

    monkeypatch.setattr(Learner, "gradients", counting)
    tasks = [tiny.task(tmp_path), rig.mood_task(tmp_path)]
    trainer = rig.record(tasks, tiny.backbone(layers=1), steps=110, affinity=True).trainer
    assert affinity_of(trainer)["probes"] == 2
    assert 0 < sum(passes) - trainer.tokens < 0.1 * trainer.tokens
