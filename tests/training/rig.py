"""What the tests of training controls share."""

import numpy as np

import palm
from tests import tiny

PLAIN_SGD = {
    "optimizer": {"type": "sgd", "momentum": 0},
    "learning_rate": 0.1,
    "schedule": "constant",
    "warmup": 0,
    "weight_decay": 0,
    "clip_norm": None,
}


class Recorder(palm.Callback):
    """Keeps each update's gradients, and the weights before the first update and after each."""

    def __init__(self):
        self.gradients, self.weights = [], []

    def before_update(self, trainer, task, gradients):
        self.gradients.append({name: grad.numpy().copy() for name, grad in gradients.items()})
        self.weights = self.weights or [tiny.weights(trainer.model)]

    def after_update(self, trainer, update):
        self.weights.append(tiny.weights(trainer.model))


def record(tasks, backbone=None, callbacks=(), **settings):
    """Train to the end. The recorder also has `.trainer` and `.updates`."""
    recorder = Recorder()
    recorder.trainer = palm.MultiHeadTrainer(
        backbone or tiny.backbone(),
        tasks if isinstance(tasks, list) else [tasks],
        **{"steps": 1, "batch_size": 8, "callbacks": [*callbacks, recorder], **settings},
    )
    recorder.updates = list(recorder.trainer.updates())
    return recorder


def assert_close(ours, theirs, tolerance=1e-6):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(
            ours[name], theirs[name], atol=tolerance, rtol=1e-4, err_msg=name
        )


def moved(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}


def mood_task(folder, **options):
    heads = {"mood": palm.Classify("mood", dropout=0.0)}
    return tiny.task(folder, "reviews", heads, "moods.jsonl", **options)
