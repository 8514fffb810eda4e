import pytest

import palm
from palm.model.state import assign
from palm.runtime import paddle
from tests import tiny
from tests.training import durable
from tests.training.rig import assert_close, mood_task, moved, record

AVERAGES = [{"type": "ema", "decay": 0.5}, {"type": "window", "minimum": 2, "maximum": 3}]


def averaged(trainer):
    with trainer.average.apply():
        return tiny.weights(trainer.model)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_ema_equals_a_hand_calculation(tmp_path, optimizer):
    run = record(
        tiny.task(tmp_path), steps=3, learning_rate=0.01, average=AVERAGES[0], optimizer=optimizer
    )
    _, first, second, third = run.weights
    expected = {name: (first[name] + 2 * second[name] + 4 * third[name]) / 7 for name in first}
    assert_close(averaged(run.trainer), expected)


@pytest.mark.parametrize(("rate", "minimum", "maximum"), [(0.15, 2, 10), (0.5, 1, 4), (1.0, 3, 3)])
def test_the_window_average_equals_paddles(tmp_path, rate, minimum, maximum):
    name = "backbone.layers.0.expand.bias"
    twin = paddle.create_parameter([128], "float32")
    peer = paddle.incubate.ModelAverage(
        rate, parameters=[twin], min_average_window=minimum, max_average_window=maximum
    )
    average = {"type": "window", "rate": rate, "minimum": minimum, "maximum": maximum}
    trainer = palm.Trainer(
        tiny.backbone(), tiny.task(tmp_path), steps=25, learning_rate=0.01, average=average
    )
    for _ in trainer.updates():
        assign(twin, tiny.weights(trainer.model)[name])
        twin.sum().backward()
        peer.step()
        with peer.apply():
            assert_close({name: averaged(trainer)[name]}, {name: twin.numpy()})


@pytest.mark.parametrize("average", AVERAGES)
def test_the_exact_training_weights_come_back(tmp_path, average):
    run = record(tiny.task(tmp_path), steps=4, learning_rate=0.01, average=average)
    trainer, live = run.trainer, run.weights[-1]
    with pytest.raises(ZeroDivisionError), trainer.average.apply():
        assert moved(live, tiny.weights(trainer.model))
        raise ZeroDivisionError
    assert not moved(live, tiny.weights(trainer.model))
    with trainer.average.apply(need_restore=False):
        pass
    assert not moved(averaged(trainer), tiny.weights(trainer.model))
    assert moved(live, tiny.weights(trainer.model))
    trainer.average.restore()
    assert not moved(live, tiny.weights(trainer.model))


@pytest.mark.parametrize("average", AVERAGES)
def test_a_head_that_never_stepped_keeps_its_live_weights(tmp_path, average):
    run = record(
        [tiny.task(tmp_path), mood_task(tmp_path, mix_ratio=0.01)], steps=3, average=average
    )
    changed = moved(run.weights[0], averaged(run.trainer))
    assert changed == {name for name in run.weights[0] if not name.startswith("heads.mood")}


def test_evaluation_and_the_saved_model_use_the_average(tmp_path):
    task = tiny.task(tmp_path, dev=tmp_path / "dev.jsonl")
    run = record(task, steps=4, learning_rate=0.01, average=AVERAGES[0])
    trainer, used = run.trainer, []
    trainer.model.register_forward_pre_hook(lambda model, _: used.append(tiny.weights(model)))
    trainer.evaluate()
    trainer.save(tmp_path / "model")
    saved = tiny.weights(palm.load(tmp_path / "model").runtime.__self__)
    assert not moved(averaged(trainer), saved)
    assert not moved(used[0], saved)
    assert moved(run.weights[-1], saved)


def test_a_window_starts_afresh_when_training_goes_on_from_the_kept_model(tmp_path):
    settings = {"average": {"type": "window", "minimum": 3, "maximum": 3}, "steps": 9}
    stop = durable.After(6, lambda trainer: setattr(trainer, "stopping", True))
    trainer = palm.Trainer(tiny.backbone(), tiny.task(tmp_path), callbacks=[stop], **settings)
    trainer.fit(tmp_path / "run")
    trainer.stopping = False
    next(trainer.updates())
    assert not moved(averaged(trainer), tiny.weights(trainer.model))
