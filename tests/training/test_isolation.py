import gc
import tracemalloc
import weakref
from itertools import islice

import numpy as np

import palm
from palm.kernels.native import signature
from palm.runtime import Tensor, paddle
from tests import tiny


def trainer_of(folder, seed, **settings):
    backbone = tiny.backbone(seed, dropout=0.1, layers=1)
    task = tiny.task(folder, dev=folder / "dev.jsonl")
    settings = {"steps": 6, "batch_size": 8, "average": {"type": "ema"}, **settings}
    return palm.Trainer(backbone, task, seed=seed, **settings)


def test_two_models_in_one_process_do_not_affect_each_other(tmp_path, trained):
    kinds = [{"seed": 0}, {"seed": 1, "kernels": "plain", "optimizer": "sgd"}]
    alone = []
    for kind in kinds:
        trainer = trainer_of(tmp_path, **kind)
        alone.append(([update.loss for update in trainer.updates()], tiny.weights(trainer.model)))
    served = palm.load(trained)
    answer = served.predict(["fly in paris good"])

    pair = [trainer_of(tmp_path, **kind) for kind in kinds]
    losses = []
    for updates in zip(*(trainer.updates() for trainer in pair), strict=True):
        losses.append([update.loss for update in updates])
        pair[0].evaluate()
        paddle.rand([3])
        assert served.predict(["fly in paris good"]) == answer
    together = [([row[i] for row in losses], tiny.weights(pair[i].model)) for i in range(2)]
    np.testing.assert_equal(together, alone)


def test_training_holds_on_to_nothing(tmp_path):
    """benchmarks/memory.py watches the whole process, over 5,000 steps."""
    updates = trainer_of(tmp_path, 0, steps=200).updates()
    bounded_cache = tracemalloc.Filter(False, signature.__file__, all_frames=True)

    def after(steps):
        for _ in islice(updates, steps):
            pass
        gc.collect()
        tensors = sum(type(thing) is Tensor for thing in gc.get_objects())
        traces = tracemalloc.take_snapshot().filter_traces([bounded_cache]).traces
        return tensors, sum(trace.size for trace in traces)

    list(islice(updates, 10))
    tracemalloc.start(2)
    try:
        early, late = after(10), after(50)
    finally:
        tracemalloc.stop()
    assert late[0] == early[0]
    # Paddle itself loses about 100 bytes with each tensor that it makes from an array.
    assert late[1] - early[1] < 50 * 1500


def test_a_finished_run_lets_its_model_go(tmp_path):
    trainer = trainer_of(tmp_path, 0, steps=2, save_every=1)
    trainer.fit(tmp_path / "run")
    model = weakref.ref(trainer.model)
    del trainer
    gc.collect()
    assert model() is None
