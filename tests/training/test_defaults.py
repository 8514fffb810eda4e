import json

import numpy as np
import pytest
import yaml
from sklearn.linear_model import LogisticRegression

import palm
from palm.job.reading import read_job
from palm.job.running import prepare
from palm.supervision.linear import fit_linear
from palm.training import defaults
from tests import tiny
from tests.training.durable import crash

pytestmark = pytest.mark.usefixtures("small_jobs")


def bare_job(folder, trained):
    job = tiny.job(folder) | {"backbone": str(trained)}
    del job["trainer"]
    return job


def chosen(folder, job, *overrides):
    outcome = tiny.cli("check", tiny.write_job(folder, job), *overrides, "--json")
    assert outcome.status == 0, outcome.stderr
    return {
        name: t["training"] | {"passes": t["passes"]}
        for name, t in json.loads(outcome.stdout)["tasks"].items()
    }


def test_each_task_gets_what_it_would_get_alone(trained, tmp_path):
    job = bare_job(tmp_path, trained)
    both = chosen(tmp_path, job)
    # 120 / sqrt(60) with a tagger, and 60 / sqrt(28) for classes alone.
    assert (both["travel"]["passes"], both["reviews"]["passes"]) == (15, 11)
    assert (both["travel"]["fitted_heads"], both["reviews"]["fitted_heads"]) == (
        ["intent"],
        ["mood"],
    )
    assert both["reviews"]["learning_rate"] == both["travel"]["learning_rate"] / 2
    del job["tasks"]["travel"]
    assert chosen(tmp_path, job)["reviews"] == both["reviews"]


@pytest.mark.parametrize(("rows", "batch"), [(60, 8), (4000, 32), (8000, 96), (90_000, 128)])
def test_four_workers_get_a_batch_each_as_far_as_the_rows_go(monkeypatch, rows, batch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "4")
    assert defaults._batch_size(rows) == batch


def test_much_data_trains_for_three_epochs_from_random_heads(trained, tmp_path):
    tiny.write_rows(tmp_path / "train.jsonl", tiny.rows(4000))
    job = bare_job(tmp_path, trained)
    del job["tasks"]["reviews"]
    wanted = {"passes": 3, "batch_size": 32, "fitted_heads": []}
    assert wanted.items() <= chosen(tmp_path, job)["travel"].items()


def test_a_job_of_version_1_gets_todays_defaults(trained, tmp_path):
    job = bare_job(tmp_path, trained)
    assert chosen(tmp_path, job) == chosen(tmp_path, job, "format_version=1")


def test_a_key_that_the_user_sets_wins(trained, tmp_path):
    keys = ["epochs=2", "batch_size=5", "learning_rate=0.01", "head_start=random"]
    found = chosen(
        tmp_path,
        bare_job(tmp_path, trained),
        *(f"trainer.{key}" for key in keys),
        "tasks.reviews.epochs=7",
    )
    for task, passes in {"travel": 2, "reviews": 7}.items():
        wanted = {"passes": passes, "batch_size": 5, "learning_rate": 0.01, "fitted_heads": []}
        assert wanted.items() <= found[task].items()


def test_a_tasks_epochs_are_never_ignored(tmp_path):
    with pytest.raises(palm.PalmError, match="`epochs` of task 'reviews' have no effect"):
        palm.train(tiny.job(tmp_path, steps=3), "tasks.reviews.epochs=2")


def test_the_runs_job_shows_the_choices_and_a_resumed_run_keeps_them(
    trained, tmp_path, monkeypatch
):
    job = bare_job(tmp_path, trained) | {"trainer": {"save_every": 5}}
    del job["tasks"]["travel"]
    crash(job, 7)
    shown = yaml.safe_load((tmp_path / "run/job.yaml").read_text())
    wanted = {"epochs": 11, "batch_size": 16, "head_start": "auto", "patience": 2}
    assert wanted.items() <= shown["trainer"].items()
    assert shown["trainer"]["optimizer"]["beta1"] == 0.7
    monkeypatch.setattr("palm.training.defaults._epochs", lambda *_: 1)
    monkeypatch.setattr("palm.training.small_jobs.OPTIMIZER", None)
    assert palm.train(job, resume=True)["updates"]["reviews"]["planned"] == 11 * 2
    palm.train(tmp_path / "run/job.yaml", f"output={tmp_path / 'again'}")
    weights = [
        (tmp_path / run / "model/model.safetensors").read_bytes() for run in ("run", "again")
    ]
    assert weights[0] == weights[1]


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ((), 15),
        (("trainer.patience=null",), 22),
        (("trainer.epochs=11",), 22),
        (("tasks.reviews.dev=null",), 22),
    ],
)
def test_a_small_job_stops_once_dev_is_as_good_as_it_gets(trained, tmp_path, overrides, steps):
    job = bare_job(tmp_path, trained)
    del job["tasks"]["travel"]
    assert palm.train(job, *overrides)["steps"] == steps


def test_a_small_job_says_so_and_the_changelog_s_keys_undo_it(trained, tmp_path, caplog):
    caplog.set_level("INFO", "palm")
    job = bare_job(tmp_path, trained)
    del job["tasks"]["travel"]
    job["trainer"] = {"optimizer": "adamw", "layer_decay": 1, "epochs": 19}
    usual = prepare(read_job(job)).settings
    assert "small job" not in caplog.text
    small = prepare(read_job(job | {"trainer": {}})).settings
    assert "small job" in caplog.text and "patience 2" in caplog.text
    assert small.learning_rate == pytest.approx(2.5 * usual.learning_rate, rel=0.05)
    assert (usual.patience, usual.optimizer.beta1) == (None, 0.9)


def test_a_task_is_not_cut_short_by_another_or_by_its_weak_labels(trained, tmp_path):
    job = bare_job(tmp_path, trained)
    assert prepare(read_job(job)).settings.patience is None
    del job["tasks"]["travel"]
    assert prepare(read_job(job)).settings.patience == 2
    job["tasks"]["reviews"]["weak"] = tiny.rows(40, seed=9)
    assert prepare(read_job(job)).settings.patience is None


def test_an_encoder_whose_rate_cannot_rise_keeps_all_its_passes(trained, tmp_path, monkeypatch):
    monkeypatch.undo()
    # 200 / sqrt(60)
    assert chosen(tmp_path, bare_job(tmp_path, trained))["travel"]["passes"] == 26


def test_a_backbone_with_no_depths_gets_no_layer_decay(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("palm.backbones.transformer.Transformer.depth_of", lambda self, name: 0)
    job = bare_job(tmp_path, trained)
    del job["tasks"]["travel"]
    assert prepare(read_job(job)).settings.layer_decay == 1


def test_a_fitted_head_is_right_before_it_has_learned(trained, tmp_path):
    job = bare_job(tmp_path, trained)
    still = ["trainer.steps=1", "trainer.learning_rate=0", "trainer.head_learning_rate=0"]
    assert palm.train(job, *still)["dev"]["intent"]["accuracy"] == 1
    at_random = palm.train(
        job, *still, "trainer.head_start=random", "trainer.seed=5", overwrite=True
    )
    assert at_random["dev"]["intent"]["accuracy"] < 0.8


@pytest.mark.parametrize(
    ("gain", "start", "fitted"),
    [(0.1, None, True), (1, None, False), (1, "fitted", True), (0.1, "random", False)],
)
def test_a_tagger_is_fitted_on_word_vectors_of_low_variance(trained, tmp_path, gain, start, fitted):
    backbone = palm.load_backbone(trained)
    for parameter in backbone.layers[-1].output_norm.parameters():
        parameter.set_value(parameter.numpy() * gain)
    task = palm.Task(
        "travel",
        tiny.reader(tmp_path),
        {"slots": palm.Tag("slots")},
        train=tmp_path / "train.jsonl",
        dev=tmp_path / "dev.jsonl",
    )
    still = {"steps": 1, "learning_rate": 0, "head_learning_rate": 0}
    trainer = palm.Trainer(backbone, task, **still, **({"head_start": start} if start else {}))
    list(trainer.updates())
    at_random = palm.Tag(task.heads["slots"].target)
    palm.Model(backbone, {"slots": at_random})
    weights = (head.output.weight.numpy() for head in (task.heads["slots"], at_random))
    assert np.array_equal(*weights) != fitted
    assert not fitted or trainer.evaluate()["slots"]["f1"] == 1


@pytest.fixture
def classes():
    draw = np.random.default_rng(0)
    centres, ids = draw.normal(size=(12, 32)), np.arange(36) % 12
    vectors = (centres[ids] + draw.normal(size=(36, 32)) + 3).astype(np.float32)
    return centres, vectors, ids, np.eye(12, dtype=np.float32)[ids]


def test_the_fit_is_a_logistic_regression(classes):
    _, vectors, ids, wanted = classes
    weight, _ = fit_linear(vectors, wanted, "softmax", inverse_l2=2)
    scale = np.sqrt(vectors.var(axis=0).sum())
    theirs = LogisticRegression(C=2, tol=1e-8).fit(vectors / scale, ids)
    np.testing.assert_allclose(weight * scale, theirs.coef_.T, atol=5e-3)


def test_names_count_only_as_far_as_they_predict(classes):
    centres, vectors, _, wanted = classes
    plain, _ = fit_linear(vectors, wanted, "softmax", inverse_l2=2)

    def change(names):
        weight, _ = fit_linear(vectors, wanted, "softmax", inverse_l2=2, names=names)
        return np.linalg.norm(weight - plain) / np.linalg.norm(plain)

    assert change(centres) > 0.5
    assert change(np.random.default_rng(1).normal(size=centres.shape)) < 0.1


def test_tasks_that_are_not_merged_get_private_layers_and_a_pair_more(tmp_path):
    job = tiny.job(tmp_path, steps=0)
    job["backbone"]["layers"] = 6
    palm.train(job)
    job = bare_job(tmp_path, tmp_path / "run") | {"output": str(tmp_path / "next")}

    def counts(*overrides):
        return [task["private_layers"] for task in chosen(tmp_path, job, *overrides).values()]

    assert counts() == [0, 0]
    assert counts("trainer.merge_encoders=false") == [2, 2]
    assert counts("tasks.reviews.reader.text_pair=intent") == [2, 5]
    assert counts("tasks.reviews.auxiliary=true") == [0, 0]
    assert counts("trainer.groups=[{match: backbone, frozen: true}]") == [0, 0]
    frozen = "trainer.groups=[{match: backbone.layers.4, frozen: true}]"
    assert counts(frozen, "trainer.merge_encoders=false") == [2, 2]


@pytest.mark.parametrize(
    "rate", ["head_learning_rate=0.01", "groups=[{match: heads, learning_rate: 0.01}]"]
)
def test_no_rate_that_the_user_sets_is_scaled(trained, tmp_path, rate):
    found = chosen(tmp_path, bare_job(tmp_path, trained), f"trainer.{rate}")
    assert found["reviews"]["learning_rate"] == found["travel"]["learning_rate"]


@pytest.mark.parametrize("how", ["frozen", "by hand", "renamed", "untouched"])
def test_only_an_untouched_head_is_fitted(trained, tmp_path, how, caplog):
    head = palm.Classify("intent")
    trainer = palm.Trainer(
        palm.load_backbone(trained),
        tiny.task(tmp_path, heads={"purpose": head}),
        head_start="fitted",
        steps=1,
        learning_rate=0,
        head_learning_rate=0,
        groups=[{"match": "heads", "frozen": how == "frozen"}],
    )
    if how == "by hand":
        head.output.weight.set_value(head.output.weight.numpy() * 2)
    if how == "renamed":
        trainer.start_from(trained, [], rename={"heads.intent": "heads.purpose"})
        assert "heads slots, mood." in caplog.text
    at_random = palm.Classify(head.target)
    palm.Model(trainer.model.backbone, {"purpose": at_random})
    wanted = at_random if how in ("frozen", "untouched") else head
    if how == "renamed":
        wanted = palm.load(trained).runtime.__self__.heads["intent"]
    before = wanted.output.weight.numpy().copy()
    list(trainer.updates())
    assert np.array_equal(head.output.weight.numpy(), before) == (how != "untouched")


def test_private_layers_follow_what_a_program_does_to_the_backbone(tmp_path):
    moods = tiny.task(tmp_path, "moods", {"mood": palm.Classify("mood")}, private_layers=1)
    trainer = palm.MultiHeadTrainer(tiny.backbone(), [tiny.task(tmp_path), moods], epochs=1)
    trainer.model.backbone.set_state_dict(tiny.backbone(seed=9).state_dict())
    for parameter in trainer.model.backbone.parameters():
        parameter.stop_gradient = True
    list(trainer.updates())
    wanted, copies = (
        tiny.weights(tiny.backbone(seed=9)),
        tiny.weights(trainer.model.private["moods"]),
    )
    assert copies
    for name, values in copies.items():
        np.testing.assert_array_equal(values, wanted[name])
