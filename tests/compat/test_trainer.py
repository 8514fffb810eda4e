import json
import shutil

import numpy as np
import pytest

import paddlepalm as palm
from paddlepalm.bridge.saving import MANIFEST, write_variables
from palm import PalmError, runtime
from tests.compat import old


@pytest.fixture(scope="module")
def saved(pretrained, tmp_path_factory):
    """A run with dropout and a moving average, saved at steps 4, 8 and 12, and its logits."""
    folder = tmp_path_factory.mktemp("saved")
    runtime.seed(0)
    trainer = old.classifier(pretrained, dropout=0.1, use_ema=True, ema_decay=0.7)
    trainer.set_saver(folder, 4, "ckpt, predict")
    trainer.train(0)
    return folder, old.logits(old.predicting(pretrained, trainer))


def test_saves_at_multiples_only(saved):
    names = {f"{kind}.step{step}" for kind in ("ckpt", "pred") for step in (4, 8, 12)}
    assert {path.name for path in saved[0].iterdir()} == names
    assert (saved[0] / "ckpt.step4" / "intent.cls_out_w_moment1_0").is_file()


@pytest.mark.parametrize("loader", ["load_ckpt", "load_predict_model", "load_pretrain"])
@pytest.mark.parametrize("kind", ["ckpt", "pred"])
def test_what_is_saved_loads_with_every_loader(pretrained, saved, loader, kind):
    trainer = old.predicting(pretrained)
    getattr(trainer, loader)(saved[0] / f"{kind}.step12")
    gives_average = (loader, kind) != ("load_pretrain", "ckpt")
    assert np.array_equal(old.logits(trainer), saved[1]) == gives_average


@pytest.mark.parametrize("own_loop", [False, True])
def test_a_resumed_run_equals_the_whole_one(pretrained, saved, tmp_path, own_loop):
    trainer = old.classifier(pretrained, dropout=0.1, use_ema=True, ema_decay=0.7)
    trainer.load_ckpt(saved[0] / "ckpt.step4")
    trainer.set_saver(tmp_path, 4)
    if own_loop:
        for _ in range(8):
            trainer.train_one_step(trainer.get_one_batch())
    else:
        trainer.train(0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ckpt.step12", "ckpt.step8"]
    np.testing.assert_equal(*(old.variables(f / "ckpt.step12") for f in (tmp_path, saved[0])))


def test_the_average_is_that_of_the_steps(pretrained, tmp_path):
    trainer = old.classifier(pretrained, epochs=1, batch_size=16, use_ema=True, ema_decay=0.5)
    trainer.set_saver(tmp_path, 1, "ckpt,predict")
    trainer.train(0)
    steps = [old.variables(tmp_path / f"ckpt.step{n}")["intent.cls_out_w"] for n in (1, 2, 3)]
    found = old.variables(tmp_path / "pred.step3")["intent.cls_out_w"]
    np.testing.assert_allclose(found, np.average(steps, 0, [1, 2, 4]), atol=1e-7)


def test_an_average_that_the_original_saved_is_corrected_and_used(pretrained, saved, tmp_path):
    average = old.variables(saved[0] / "pred.step12")
    variables = {name: np.zeros_like(array) for name, array in average.items()}
    variables |= {f"{name}_ema_0": array * (1 - 0.9**12) for name, array in average.items()}
    variables |= {
        "scheduled_ema_decay_rate": np.float32([0.9]),
        "@EMA_STEP_COUNTER@": np.int64([12]),
    }
    write_variables(tmp_path, variables.items())
    (tmp_path / MANIFEST).unlink()
    trainer = old.predicting(pretrained)
    trainer.load_ckpt(tmp_path)
    np.testing.assert_allclose(old.logits(trainer), saved[1], atol=1e-5)


def test_prediction_objects_follow_training_whenever_they_are_built(pretrained):
    early = old.predicting(pretrained)
    loss = early.build_forward(old.ernie(), palm.head.Classify(3, 32))
    early.load_pretrain(pretrained / "params")
    early.fit_reader(old.reader(pretrained, epochs=8))
    early.build_backward(palm.optimizer.Adam(loss, 5e-3))
    early.train(0)
    assert early.cur_train_step == 48
    found = old.logits(early)
    assert found.argmax(1).tolist() == old.intents()
    np.testing.assert_array_equal(old.logits(old.predicting(pretrained, early)), found)


def test_trainers_share_nothing_even_through_one_object(pretrained, saved):
    backbone, head = old.ernie("predict"), palm.head.Classify(3, 32, phase="predict")
    trainers = [palm.Trainer("intent"), palm.Trainer("intent")]
    for trainer, step in zip(trainers, (12, 4), strict=True):
        trainer.build_predict_forward(backbone, head)
        trainer.fit_reader(old.reader(pretrained, phase="predict"), "predict")
        trainer.load_predict_model(saved[0] / f"pred.step{step}")
    assert [np.array_equal(old.logits(trainer), saved[1]) for trainer in trainers] == [True, False]


def test_predicting_leaves_training_as_it_was(pretrained, saved):
    runtime.seed(0)
    trainer = old.classifier(pretrained, dropout=0.1, use_ema=True, ema_decay=0.7)
    old.predicting(pretrained, trainer)
    for _ in range(5):
        trainer.train_one_step(trainer.get_one_batch())
        assert [row["index"] for row in trainer.predict()] == list(range(12))
    trainer.train(0)
    np.testing.assert_array_equal(old.logits(trainer), saved[1])


@pytest.mark.parametrize(
    ("batch_size", "epochs", "steps", "epoch"),
    [(48, 2, 2, 1), (20, 2, 6, 1), (64, 1, 1, 0), (20, None, 2, 0)],
)
def test_no_batch_is_lost(pretrained, batch_size, epochs, steps, epoch, capsys):
    trainer = old.classifier(pretrained, epochs, batch_size=batch_size)
    trainer.train(print_steps=2)
    assert (trainer.cur_train_step, trainer.cur_train_epoch) == (steps, epoch)
    assert (trainer.num_examples, trainer.num_epochs) == (48, epochs)
    assert trainer.steps_pur_epoch == 48 // batch_size
    assert capsys.readouterr().out.count("loss: ") == steps // 2


def test_results_gather_until_reset(pretrained, caplog):
    trainer, head = palm.Trainer("intent"), palm.head.Classify(3, 32, phase="predict")
    assert set(trainer.build_predict_forward(old.ernie("predict"), head)) == {"logits", "probs"}
    for batch in trainer.fit_reader(old.reader(pretrained, phase="predict"), "predict"):
        assert set(trainer.predict_one_batch(batch)) == {"logits", "probs"}
    assert len(head.get_results()) == 12
    assert caplog.text.count("neither trained nor loaded") == 1
    trainer.reset_buffer()
    assert head.get_results() == []


def test_an_absent_task_table_adds_nothing(pretrained, saved, tmp_path):
    variables = old.variables(saved[0] / "pred.step12")
    del variables["task_embedding"]
    write_variables(tmp_path, variables.items())
    ernie, bert = old.predicting(pretrained), old.predicting(pretrained)
    backbone = palm.backbone.BERT.from_config(old.CONFIG, "predict")
    bert.build_predict_forward(backbone, palm.head.Classify(3, 32, phase="predict"))
    for trainer in (ernie, bert):
        trainer.load_ckpt(tmp_path)
    np.testing.assert_allclose(old.logits(ernie), old.logits(bert), atol=1e-6)


def _cut(folder):
    (folder / "word_embedding").write_bytes((folder / "word_embedding").read_bytes()[:-4])


def _newer(folder):
    (folder / MANIFEST).write_text(json.dumps({"format_version": 2}))


def _replaced_by(**variables):
    def replace(folder):
        shutil.rmtree(folder)
        write_variables(folder, variables.items())

    return replace


def _without_head(folder):
    for name in (MANIFEST, "intent.cls_out_b"):
        (folder / name).unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (_cut, "word_embedding is damaged"),
        (_newer, "format version 2"),
        (_replaced_by(), "holds no weights"),
        (_replaced_by(other=np.float32([1])), "Nothing in .* matches"),
        (_replaced_by(word_embedding=np.ones((2, 2))), r"word_embedding is \[2, 2\]"),
        (_without_head, "lacks 'intent.cls_out_b'"),
    ],
)
def test_a_bad_folder_is_refused_and_changes_nothing(pretrained, saved, tmp_path, spoil, message):
    folder = shutil.copytree(saved[0] / "pred.step4", tmp_path / "copy")
    spoil(folder)
    trainer = old.predicting(pretrained)
    trainer.load_ckpt(saved[0] / "pred.step12")
    with pytest.raises(PalmError, match=message):
        trainer.load_ckpt(folder)
    np.testing.assert_array_equal(old.logits(trainer), saved[1])


def test_a_failed_save_leaves_no_folder(pretrained, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    trainer = old.classifier(pretrained)
    trainer.set_saver(tmp_path, 1)
    monkeypatch.setattr("paddlepalm.bridge.saving.write_with_checksums", full_disk)
    with pytest.raises(PalmError, match="No space left"):
        trainer.train(0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: palm.Trainer("../up"), "cannot name a task"),
        (lambda: palm.Trainer("t").train(), "Fit a reader"),
        (lambda: palm.Trainer("t").load_pretrain("."), "Call build_forward or"),
        (lambda: palm.Trainer("t").train_one_step({}), "Call build_backward"),
        (lambda: palm.Trainer("t").set_saver(".", 1, "ckpt,pred"), "Did you mean 'predict'"),
        (
            lambda: palm.Trainer("t").build_forward(palm.head.Classify(3, 32), old.ernie()),
            "and then a head",
        ),
        (
            lambda: palm.Trainer("t").build_predict_forward(old.ernie(), palm.head.Classify(3, 32)),
            "phase='predict'",
        ),
        (
            lambda: palm.Trainer("t").build_forward(
                old.ernie(), palm.head.Match(2, 32, 0, 0.02, "pairwise")
            ),
            "is_pairwise=True",
        ),
        (lambda: palm.head.Classify(3, 32, "predict"), "dropout_prob must be a number"),
        (lambda: palm.lr_sched.TriangularSchedualer(5, 5), "must be above"),
        (lambda: palm.backbone.BERT.from_config({}), "lacks 'hidden_size'"),
    ],
)
def test_mistakes_say_what_to_do(mistake, message):
    with pytest.raises(PalmError, match=message):
        mistake()


def test_schedules():
    def shares(schedule):
        return [schedule.share(step) for step in range(6)]

    assert shares(palm.lr_sched.WarmupSchedualer(2)) == [0, 0.5, 1, 1, 1, 1]
    assert shares(palm.lr_sched.TriangularSchedualer(2, 4)) == [0, 0.5, 0.5, 0.25, 0, 0]
    assert shares(palm.lr_sched.TriangularSchedualer(0, 4)) == [1, 0.75, 0.5, 0.25, 0, 0]
