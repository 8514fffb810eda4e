"""`Controller`, `palm train` on an old job, and `palm migrate`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import paddlepalm as palm
import palm as new
from paddlepalm.jobs.config import OldJob
from paddlepalm.jobs.parts import make_optimizer
from palm import PalmError
from palm.cli.migrate import is_old_job
from tests import tiny
from tests.compat import old

MORE_TASKS = {
    "again": "reader: cls\nparadigm: cls\nn_classes: 3\ntrain_file: data/intent.train.tsv\n"
    "pred_file: data/intent.test.tsv\n",
    "match": "reader: match\nparadigm: match\ntrain_file: data/match.train.tsv\n"
    "pred_file: data/match.test.tsv\n",
    "rank": "reader: match\nparadigm: match\nlearning_strategy: pairwise\n"
    "train_file: data/rank.train.tsv\npred_file: data/match.test.tsv\n",
    "answers": "reader: mrc\nparadigm: mrc\ndoc_stride: 16\nmax_query_len: 8\nmax_answer_len: 4\n"
    "train_file: data/questions.train.json\npred_file: data/questions.test.json\n",
}
EVERYTHING = {
    "task_instance": "intent, slots, words, again, match, rank, answers",
    "target_tag": "1,1,0,1,1,1,1",
    "task_reuse_tag": "0,1,2,0,3,4,5",
    "mix_ratio": "1, 1, 0.25, 0.5, 0.25, 0.25, 1",
    "use_ema": True,
    "ema_decay": 0.5,
    "num_epochs": 6,
    "save_ckpt_every_n_steps": -1,
    "save_infermodel_every_n_steps": 20,
}
INTENT = {"task_instance": "intent", "target_tag": 1, "mix_ratio": 1, "num_epochs": 1}


def lay_out(folder, pretrained, **keys):
    """The example job, with more tasks and a tiny model."""
    for part in ("data", "job"):
        shutil.copytree(old.EXAMPLES / part, folder / part, dirs_exist_ok=True)
    for name, text in MORE_TASKS.items():
        (folder / "job" / f"{name}.yaml").write_text(text)
    config = yaml.safe_load((folder / "job" / "config.yaml").read_text()) | {
        "backbone": "ernie",
        "backbone_config_path": str(pretrained / "ernie_config.json"),
        "pretrain_path": str(pretrained / "params"),
        "vocab_path": str(pretrained / "vocab.txt"),
        "learning_rate": "1e-2",
        "seed": 1,
    }
    (folder / "job" / "config.yaml").write_text(yaml.safe_dump(config | keys))
    return config | keys


@pytest.fixture(scope="module")
def _trained_job(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    config = lay_out(folder, pretrained, **EVERYTHING)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        controller = palm.Controller(config, "job")
        controller.load_pretrain()
        controller.train()
    return folder, config


@pytest.fixture
def trained_job(_trained_job, monkeypatch):
    monkeypatch.chdir(_trained_job[0])
    return palm.Controller(_trained_job[1], "job", for_train=False)


@pytest.fixture
def job(pretrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **keys: lay_out(tmp_path, pretrained, **keys)


def test_targets_get_inference_models_and_the_end_a_checkpoint(trained_job):
    folders = {
        p.parent.relative_to("outputs/job").as_posix()
        for p in Path("outputs/job").rglob("word_embedding")
    }
    targets = ("intent", "slots", "again", "match", "rank", "answers")
    assert folders == {
        "ckpt/step_153",
        *(f"{task}/infer_model" for task in targets),
        *(f"{task}/infer_model.step20" for task in ("intent", "slots", "answers")),
    }


def test_prediction_files_keep_their_forms(trained_job):
    def predicted(task):
        trained_job.pred(task)
        return Path("outputs/job", task, "predictions.json")

    assert old.lines(predicted("intent")) == old.lines(predicted("again")) == old.intents()
    for found, tags in zip(old.lines(predicted("slots")), old.slots(), strict=True):
        assert found == tags + [0] * (len(found) - len(tags))
    assert list(old.lines(predicted("match"))[0]) == ["index", "label", "logits", "probs"]
    assert all(row["label"] == (row["probs"] >= 0.5) for row in old.lines(predicted("rank")))
    assert len(json.loads(predicted("answers").read_text())) == 12
    with pytest.raises(PalmError, match=r"lacks 'slots\.slots\.fc_0"):
        trained_job.pred("slots", "outputs/job/intent/infer_model")


def test_the_migrated_model_predicts_as_the_old_one(trained_job, tmp_path):
    weights = "outputs/job/ckpt/step_153"
    outcome = tiny.cli("migrate", "job/config.yaml", tmp_path / "new", "--weights", weights)
    assert outcome.status == 0, outcome.stderr
    model = new.load(tmp_path / "new" / "model")

    def both(task, file):
        outcome = tiny.cli("predict", tmp_path / "new" / "model", f"data/{file}", "--task", task)
        assert outcome.status == 0, outcome.stderr
        rows = [json.loads(line)[task] for line in outcome.stdout.splitlines()]
        return rows, trained_job.pred(task, weights)

    ours, theirs = both("again", "intent.test.tsv")
    assert [int(row["label"]) for row in ours] == theirs
    ours, theirs = both("match", "match.test.tsv")
    np.testing.assert_allclose(
        [r["scores"]["1"] for r in ours], [r["probs"][1] for r in theirs], atol=1e-5
    )
    ours, theirs = both("rank", "match.test.tsv")
    np.testing.assert_allclose([r["score"] for r in ours], [r["probs"] for r in theirs], atol=1e-5)
    ours, _ = both("slots", "slots.test.tsv")
    assert ["\x02".join(row["tags"]) for row in ours] == old.column("slots.test.tsv", "label")
    ours, _ = both("answers", "questions.test.json")
    answers = json.loads(Path("outputs/job/answers/predictions.json").read_text())
    assert [row["text"] for row in ours] == list(answers.values())
    assert model.predict(["can i fly to rome"])[0]["intent"]["label"] == "0"


@pytest.mark.parametrize("bare", [False, True])
def test_the_migrated_job_trains(job, pretrained, bare):
    job(**EVERYTHING)
    params = shutil.copytree(pretrained / "params", "bare") if bare else pretrained / "params"
    assert tiny.cli("migrate", "job/config.yaml", "new", f"pretrain_path={params}").status == 0
    assert Path("new/pretrained").exists() == bare
    results = new.train("new/job.yaml", "trainer.epochs=1")
    assert results["steps"] == 6 + 6 + 1 + 3 + 1 + 1 + 6
    assert "is in use" in tiny.cli("migrate", "job/config.yaml", "new").stderr


def test_the_originals_inference_models_migrate(golden, tmp_path, monkeypatch):
    monkeypatch.chdir(golden)
    for task in ("intent2", "slot"):
        weights = f"yaml/output/{task}/infer_model"
        outcome = tiny.cli("migrate", "yaml/config.yaml", tmp_path / task, "--weights", weights)
        assert outcome.status == 0, outcome.stderr
    texts = [
        line.split("\t")[1] for line in Path("data/intent_test.tsv").read_text().splitlines()[1:]
    ]
    found = [
        row["intent2"]["score"] for row in new.load(tmp_path / "intent2" / "model").predict(texts)
    ]
    odds = np.exp(json.loads(Path("expected/yaml/intent2/logits.json").read_text()))
    np.testing.assert_allclose(found, odds.max(1) / odds.sum(1), atol=1e-4)
    [row] = new.load(tmp_path / "slot" / "model").predict(["i need tickets from lima to new york"])
    assert [span["text"] for span in row["slot"]["spans"]] == ["lima", "new york"]
    assert new.train(tmp_path / "slot" / "job.yaml", "trainer.steps=3")["steps"] == 3


def test_palm_train_runs_the_example_job(job):
    job()
    assert is_old_job(Path("job/config.yaml"))
    assert not is_old_job(Path("job/intent.yaml"))
    arguments = ("train", "job/config.yaml", "num_epochs=1", "print_every_n_steps=9")
    outcome = tiny.cli(*arguments)
    assert (outcome.status, outcome.stdout, outcome.stderr.count("loss: ")) == (0, "", 2)
    assert Path("outputs/job/ckpt/step_18").is_dir()
    assert "--overwrite" in tiny.cli(*arguments).stderr
    assert tiny.cli(*arguments, "--overwrite").status == 0


def test_the_command_line_then_the_global_file_hold(job, monkeypatch, caplog):
    job(**INTENT, epoch=9, hidden_dropout_prob=0.3, lerning_rate=1)
    with Path("job/intent.yaml").open("a") as file:
        file.write("max_seq_len: 9\nepoch: 9\nmix_ratio: 3\n")
    monkeypatch.setattr(
        "sys.argv", ["run.py", "--batch_size", "24", "--num_epochs=2", "--own", "1"]
    )
    controller = palm.Controller("job/config.yaml", "job")
    assert controller._job.tasks["intent"].keys["max_seq_len"] == 64
    assert controller._job.backbone["hidden_dropout_prob"] == 0.3
    controller.train()
    assert [path.name for path in Path("outputs/job/ckpt").iterdir()] == ["step_4"]
    for warning in (
        "'epoch' has no",
        "lerning_rate has no",
        "own mix_ratio has no",
        "line 6: max_seq_len",
    ):
        assert caplog.text.count(warning) == 1


def test_an_update_clips_and_decays_the_old_weight(job):
    keys = {"batch_size": 48, "warmup_proportion": 0, "weight_decay": 5, "initializer_range": 0.9}
    controller = palm.Controller(job(**INTENT, **keys), "job")
    before = controller._trainer._session.scope.weights["intent.cls_out_w"].tensor.numpy().copy()
    controller.train()
    stored = old.variables("outputs/job/ckpt/step_1")
    gradients = [array / 0.1 for name, array in stored.items() if name.endswith("_moment1_0")]
    assert sum((gradient**2).sum() for gradient in gradients) == pytest.approx(1, abs=1e-4)
    mean, variance = (stored[f"intent.cls_out_w_moment{n}_0"] for n in (1, 2))
    step = 0.01 * 0.001**0.5 / 0.1 * mean / (variance**0.5 + 1e-8)
    np.testing.assert_allclose(stored["intent.cls_out_w"], before * 0.95 - step, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "shares"),
    [
        ({"warmup_proportion": 0}, [1, 1, 1, 1]),
        ({"warmup_proportion": 0.2}, [0, 0.75, 0.8, 0.25]),
        ({"warmup_proportion": 0.2, "lr_scheduler": "noam_decay"}, [0.25, 1, 0.8**0.5, 0.5]),
    ],
)
def test_rates(job, keys, shares):
    adam = make_optimizer(OldJob(job(**keys), "job"), 20)
    assert [adam.share(step) for step in (0, 3, 4, 15)] == pytest.approx(shares)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mix_ratio": "1, 2"}, "mix_ratio has 2 values for 3 tasks"),
        ({"task_reuse_tag": "0,0,1"}, "same `paradigm`"),
        ({"target_tag": "0,0,0"}, "only auxiliary"),
        ({"batch_size": "many"}, r"config.yaml, line \d+: batch_size must be a whole number"),
        ({"backbone": "erni"}, "Did you mean 'ernie'"),
        ({"optimizer": "sgd"}, "optimizer cannot be 'sgd'"),
        ({"save_path": None}, "lacks the key 'save_path'"),
    ],
)
def test_mistakes(job, keys, message, monkeypatch):
    job(**keys)
    monkeypatch.setattr("sys.argv", ["run.py"])
    with pytest.raises(PalmError, match=message):
        palm.Controller("job/config.yaml", "job")


CUSTOM = """
import paddle
from paddlepalm import interface

class Reader(interface.reader):
    outputs_attr = {"x": [[-1, 1], "float32"], "y": [[-1, 1], "float32"]}
    num_examples = 8

    def iterator(self):
        yield {"x": [[1], [2]], "y": [[3], [5]]}

class Model(interface.backbone):
    inputs_attr = {"x": [[-1, 1], "float32"]}
    outputs_attr = {"h": [[-1, 4], "float32"]}

    def __init__(self, config, phase):
        self.up = paddle.nn.Linear(1, config["width"])

    def build(self, inputs, scope_name=""):
        return {"h": self.up(inputs["x"])}

class TaskParadigm(interface.task_paradigm):
    inputs_attrs = {"reader": {"y": [[-1, 1], "float32"]}, "backbone": Model.outputs_attr}

    def __init__(self, config, phase, backbone_config):
        self.down, self.phase = paddle.nn.Linear(backbone_config["width"], 1), phase

    def build(self, inputs, scope_name=""):
        guess = self.down(inputs["backbone"]["h"])
        return {"guess": guess, "loss": (guess - inputs["reader"]["y"]).square().mean()}

    def postprocess(self, outputs):
        self.last = outputs["guess"].ravel()

    def epoch_postprocess(self, post_inputs):
        return self.phase, self.last
"""


def test_a_jobs_own_parts_are_found_by_name(job):
    keys = {"task_instance": "line", "backbone": "own", "width": 4, "learning_rate": 0.1}
    config = job(**INTENT | keys | {"pretrain_path": None, "num_epochs": 100})
    Path("job/line.yaml").write_text("reader: own\nparadigm: own\n")
    for kind in ("reader", "backbone", "task_paradigm"):
        Path(kind).mkdir()
        Path(kind, "own.py").write_text(CUSTOM)
    palm.Controller(config, "job").train()
    phase, guesses = palm.Controller(config, "job", for_train=False).pred("line")
    assert phase == "pred"
    np.testing.assert_allclose(guesses, [3, 5], atol=0.2)
    assert Path("outputs/job/line/infer_model/line.down.weight").is_file()
    assert "parts of its own" in tiny.cli("migrate", "job/config.yaml", "new").stderr
