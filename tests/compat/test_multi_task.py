from collections import Counter
from itertools import islice

import numpy as np
import pytest

import paddlepalm as palm
from palm import PalmError, runtime
from tests.compat import old


def mixed(pretrained, epochs=2, joined_first=True, reuse=None):
    """Quotas of 6 steps an epoch times 1, 0.5 and 0.75."""
    runtime.seed(0)
    members = [
        palm.Trainer("intent"),
        palm.Trainer("slots", 0.5),
        palm.Trainer("again", 0.75, reuse),
    ]
    heads = [palm.head.Classify(3, 32), palm.head.SequenceLabel(3, 32), palm.head.Classify(3, 32)]
    trainer = palm.MultiHeadTrainer(members) if joined_first else None
    backbone = old.ernie(hidden_dropout_prob=0.1)
    for member, head in zip(members, heads, strict=True):
        member.build_forward(backbone, head)
    trainer = trainer or palm.MultiHeadTrainer(members)
    trainer.build_backward(palm.optimizer.Adam(trainer.build_forward(), 1e-2), 0.1)
    readers = [old.reader(pretrained, task) for task in ("intent", "slots", "intent")]
    return trainer, members, trainer.fit_readers_with_mixratio(readers, "intent", epochs)


def test_each_task_gets_its_quota_and_a_target_ends_the_run(pretrained):
    for target in range(3):
        trainer, members, batches = mixed(pretrained)
        for member in members[:target] + members[target + 1 :]:
            member.set_as_aux()
        assert trainer.overall_train_steps == 27
        tasks = [batch["__task_id"].item() for batch in islice(batches, 54)]
        assert Counter(tasks[:27]) == Counter(tasks[27:]) == {0: 12, 1: 6, 2: 9}
        assert tasks[26] == target


def test_idle_heads_stay_still(pretrained):
    trainer, members, batches = mixed(pretrained)
    weights = trainer._session.scope.weights
    for batch in islice(batches, 8):
        before = {name: weight.tensor.numpy().copy() for name, weight in weights.items()}
        outputs, index = trainer.train_one_step(batch)
        name = members[index].name
        assert list(outputs) == [f"{name}.loss"]
        moved = {n for n in before if not np.array_equal(before[n], weights[n].tensor.numpy())}
        assert {n for n in moved if n.endswith("cls_out_b")} == {f"{name}.cls_out_b"}
        assert "word_embedding" in moved


def test_joining_late_and_resuming_change_nothing(pretrained, tmp_path):
    for run in ("whole", "late", "resumed"):
        trainer, members, _ = mixed(pretrained, epochs=1, joined_first=run != "late")
        if run == "resumed":
            trainer.load_ckpt(tmp_path / "whole" / "ckpt.step6")
        trainer.set_saver(tmp_path / run, 6)
        trainer.train(0)
        assert [member.cur_train_step for member in members] == [6, 3, 4]
        np.testing.assert_equal(
            *(old.variables(tmp_path / r / "ckpt.step12") for r in (run, "whole"))
        )


@pytest.mark.parametrize("reuse", [None, "intent", palm.Trainer("intent")])
def test_reuse_head_with_shares(pretrained, tmp_path, reuse, caplog):
    trainer, _, _ = mixed(pretrained, epochs=1, joined_first=False, reuse=reuse)
    trainer.set_saver(tmp_path, 13, "predict")
    trainer.train(0)
    stored = old.variables(tmp_path / "pred.step13")
    assert np.array_equal(stored["intent.cls_out_w"], stored["again.cls_out_w"]) == bool(reuse)
    sharer = old.predicting(pretrained, palm.Trainer("again", reuse_head_with="intent"))
    sharer.load_ckpt(tmp_path / "pred.step13")
    assert ("has a separate head" in caplog.text) == (not reuse)


def test_mistakes(pretrained):
    trainer, _, _ = mixed(pretrained)
    readers = [old.reader(pretrained, epochs=1)] * 3
    with pytest.raises(PalmError, match="num_epochs=None"):
        trainer.fit_readers_with_mixratio(readers, "intent", 1)
    with pytest.raises(PalmError, match="Did you mean 'intent'"):
        trainer.fit_readers_with_mixratio(readers, "intents", 1)
    with pytest.raises(PalmError, match="one reader for each"):
        trainer.merge_inference_readers(readers[:2])
    with pytest.raises(PalmError, match="in a circle"):
        palm.MultiHeadTrainer([palm.Trainer("a", 1, "b"), palm.Trainer("b", 1, "a")])
    with pytest.raises(PalmError, match="no task 'b'"):
        palm.MultiHeadTrainer([palm.Trainer("a", 1, "b")])
