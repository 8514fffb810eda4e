import numpy as np
import pytest

import palm
from tests import tiny
from tests.training.rig import PLAIN_SGD, assert_close, mood_task, moved, record


def test_a_shared_pass_gives_the_gradients_of_separate_passes(tmp_path):
    backbone, passes = tiny.backbone(), []
    backbone.register_forward_post_hook(lambda *_: passes.append(1))
    together = record(tiny.task(tmp_path), backbone).gradients[0]
    assert len(passes) == 1
    summed = {}
    for name, kind in [("intent", palm.Classify), ("slots", palm.Tag)]:
        alone = record(tiny.task(tmp_path, heads={name: kind(name, dropout=0.0)}))
        for key, gradient in alone.gradients[0].items():
            summed[key] = summed.get(key, 0) + gradient
    assert_close(together, summed)


@pytest.mark.parametrize("static", [False, True])
def test_a_head_that_sat_out_does_not_move(tmp_path, static):
    groups = [{"match": "heads.*", "l2": 0.1, "weight_decay": 0.5}]
    run = record([tiny.task(tmp_path), mood_task(tmp_path)], steps=9, groups=groups, static=static)
    assert {update.task for update in run.updates} == {"travel", "reviews"}
    for update, before, after in zip(run.updates, run.weights, run.weights[1:], strict=False):
        heads = {name.split(".")[1] for name in moved(before, after) if name.startswith("heads")}
        assert heads == set(run.trainer.tasks[update.task].heads)


def test_a_batch_with_no_labels_for_a_head_gives_no_nan(tmp_path):
    rows = tiny.rows(6)
    for index, row in enumerate(rows[1:]):
        del row["slots"]
        row["intent"] = row["intent"] if index else None
    tiny.write_rows(tmp_path / "train.jsonl", rows)
    run = record(tiny.task(tmp_path), steps=6, batch_size=1)
    assert sorted(len(update.losses) for update in run.updates) == [0, 1, 1, 1, 1, 2]
    for update, before, after in zip(run.updates, run.weights, run.weights[1:], strict=False):
        assert np.isfinite(update.loss)
        assert any("slots" in name for name in moved(before, after)) == ("slots" in update.losses)


def test_accumulation_equals_the_large_batch_when_label_counts_differ(tmp_path):
    rows = tiny.rows(30)
    for row in rows[::3]:
        del row["intent"]
    tiny.write_rows(tmp_path / "train.jsonl", rows)

    def run(**sizes):
        heads = {
            "intent": palm.Classify("intent", dropout=0.0, class_weights={"food": 3}),
            "slots": palm.Tag("slots", dropout=0.0),
        }
        backbone, widths = tiny.backbone(), []
        backbone.register_forward_pre_hook(lambda _, args: widths.append(len(args[0]["input_ids"])))
        return record(
            tiny.task(tmp_path, heads=heads), backbone, steps=5, **PLAIN_SGD, **sizes
        ), widths

    (large, _), (parts, widths) = run(batch_size=8), run(batch_size=2, accumulate=4)
    assert max(widths) == 2
    assert_close(large.weights[-1], parts.weights[-1])
    assert [u.loss for u in large.updates] == pytest.approx([u.loss for u in parts.updates], 1e-5)


def test_each_task_has_its_own_batch_size(tmp_path):
    sizes = {}

    class Sizes(palm.Callback):
        def on_batch(self, trainer, task, batch):
            sizes.setdefault(task.name, len(batch.inputs["input_ids"]))

    record([tiny.task(tmp_path), mood_task(tmp_path, batch_size=3)], callbacks=[Sizes()], steps=6)
    assert sizes == {"travel": 8, "reviews": 3}


def test_the_same_seed_gives_the_same_losses(tmp_path):
    def losses(seed):
        run = record(tiny.task(tmp_path), tiny.backbone(dropout=0.2), steps=4, seed=seed)
        return [update.loss for update in run.updates]

    assert losses(1) == losses(1) != losses(2)


def test_clipping_scales_the_whole_gradient(tmp_path):
    run = record(tiny.task(tmp_path), **{**PLAIN_SGD, "clip_norm": 0.5})
    gradients = run.gradients[0]
    norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
    assert run.updates[0].gradient_norm == pytest.approx(norm, 1e-5)
    assert norm > 0.5
    expected = {name: run.weights[0][name] - 0.1 * 0.5 / norm * g for name, g in gradients.items()}
    assert_close(run.weights[1], expected)


@pytest.mark.parametrize("static", [False, True])
def test_evaluating_in_mid_run_changes_nothing(tmp_path, static):
    class Evaluate(palm.Callback):
        def after_update(self, trainer, update):
            assert trainer.evaluate().keys() == {"intent", "slots"}

    def final(callbacks):
        task = tiny.task(tmp_path, dev=tmp_path / "dev.jsonl")
        backbone = tiny.backbone(dropout=0.2)
        return record(task, backbone, callbacks, steps=3, average="ema", static=static).weights[-1]

    assert not moved(final([]), final([Evaluate()]))


def test_a_hook_can_remove_gradients_and_a_callback_can_stop(tmp_path):
    class Steer(palm.Callback):
        def before_update(self, trainer, task, gradients):
            for name in [name for name in gradients if "slots" not in name]:
                del gradients[name]

        def after_update(self, trainer, update):
            trainer.stopping = update.step == 2

    run = record(tiny.task(tmp_path), callbacks=[Steer()], steps=9)
    assert len(run.updates) == 2
    assert {name.split(".")[1] for name in moved(run.weights[0], run.weights[-1])} == {"slots"}


def test_a_label_seen_only_in_dev_is_a_miss_and_is_reported(tmp_path, caplog):
    rows = [{**row, "intent": "cruise"} for row in tiny.rows(4)]
    dev = tiny.write_rows(tmp_path / "odd.jsonl", rows)
    trainer = palm.Trainer(tiny.backbone(), tiny.task(tmp_path, dev=dev))
    assert trainer.evaluate()["intent"]["accuracy"] == 0
    assert "odd.jsonl" in caplog.text
    assert "'cruise'" in caplog.text


def test_python_settings_are_checked_like_a_jobs(tmp_path):
    with pytest.raises(palm.PalmError, match="epoch: is no known key. Did you mean 'epochs'"):
        palm.Trainer(tiny.backbone(), tiny.task(tmp_path), epoch=1)


@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_the_kernels_are_the_chosen_ones(tmp_path, kernels):
    assert (
        record(tiny.task(tmp_path), kernels=kernels).trainer.model.backbone.kernels.name == kernels
    )


def test_threads_and_device_are_set(tmp_path):
    from palm import runtime

    try:
        record(tiny.task(tmp_path), threads=3)
        assert runtime.threads() == 3
    finally:
        runtime.set_threads()
    with pytest.raises(palm.PalmError, match="gpu:99"):
        record(tiny.task(tmp_path), device="gpu:99")


def test_two_tokenizers_on_one_backbone_are_refused(tmp_path):
    first = tiny.task(tmp_path)
    (tmp_path / "other.txt").write_text("\n".join([*tiny.VOCABULARY[:7], *tiny.VOCABULARY[:6:-1]]))
    reader = palm.Reader(palm.Tokenizer.load(tmp_path / "other.txt"))
    second = palm.Task("b", reader, {"mood": palm.Classify("mood")}, train=tmp_path / "moods.jsonl")
    with pytest.raises(palm.PalmError, match="different tokenizers"):
        palm.MultiHeadTrainer(tiny.backbone(), [first, second])


def test_trained_heads_on_a_fresh_backbone_bring_a_warning(tmp_path, caplog):
    task, backbone = tiny.task(tmp_path), tiny.backbone()
    record(task, backbone)
    record(task, backbone)
    assert "another backbone" not in caplog.text
    palm.Trainer(tiny.backbone(), task)
    assert "'intent' was built on another backbone" in caplog.text


def test_a_loss_for_training_alone_accumulates(tmp_path):
    class Penalised(palm.Classify):
        def build(self, backbone):
            super().build(backbone)
            self.idle = palm.runtime.nn.LSTM(2, 2)  # It holds a buffer with no memory.

        def loss(self, outputs, labels):
            losses = {"fit": super().loss(outputs, labels)}
            if self.training:
                size = outputs["logits"].square().mean(axis=1)
                losses["size"] = palm.sum_where(size, labels["labels"] != palm.IGNORE)
            return losses

    def gradients(**settings):
        task = tiny.task(tmp_path, heads={"intent": Penalised("intent", dropout=0.0)})
        return record(task, **settings).gradients[0]

    assert_close(gradients(batch_size=4, accumulate=2), gradients(batch_size=8))
