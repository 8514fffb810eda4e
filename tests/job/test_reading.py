from pathlib import Path

import pytest

from palm import PalmError
from palm.job.reading import read_job
from tests import tiny

MINIMAL = """\
backbone: {pretrained: some/model}
output: run
tasks:
  travel:
    train: train.jsonl
    heads:
      intent: {type: classify, label: intent}
"""


@pytest.fixture
def path(tmp_path):
    tiny.write_files(tmp_path)
    (tmp_path / "job.yaml").write_text(MINIMAL)
    return tmp_path / "job.yaml"


def mistakes(*arguments):
    with pytest.raises(PalmError) as raised:
        read_job(*arguments)
    return str(raised.value)


def test_all_mistakes_come_at_once_with_line_key_and_fix(path):
    path.write_text(
        MINIMAL.replace("train.jsonl", "trian.jsonl").replace("label:", "lable:")
        + "      slots: {type: tagg}\ntrainer:\n  epoch: 2\n  batch_size: many\n  schedule: cosin\n"
    )
    message = mistakes(path)
    assert f"{path} has 6 mistakes" in message
    for expected in [
        "line 5: tasks.travel.train: ",
        "Did you mean 'train.jsonl'?",
        "line 7: tasks.travel.heads.intent.lable: is no known key. Did you mean 'label'?",
        "line 8: tasks.travel.heads.slots.type: 'tagg' is no known type. Did you mean 'tag'?",
        "line 10: trainer.epoch: is no known key. Did you mean 'epochs'?",
        "line 11: trainer.batch_size: should be a valid integer, not 'many'.",
        "line 12: trainer.schedule: cannot be 'cosin'. Did you mean 'cosine'?",
    ]:
        assert expected in message


def test_paths_are_relative_to_where_they_were_written(path, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    job = read_job(path, ["tasks.travel.dev=../dev.jsonl"])
    assert (job.output, job.backbone.pretrained) == (str(tmp_path / "run"), "some/model")
    assert job.tasks["travel"].dev == str(tmp_path / "dev.jsonl")
    assert read_job(path, ["output=here"]).output == str(Path.cwd() / "here")
    (tmp_path / "some/model").mkdir(parents=True)
    assert read_job(path).backbone.pretrained == str(tmp_path / "some/model")


def test_overrides_are_typed_and_make_their_sections(path):
    trainer = read_job(path, ["trainer.learning_rate=3e-5", "trainer.average.decay=0.5"]).trainer
    assert (trainer.learning_rate, trainer.average.decay) == (3e-5, 0.5)
    path.write_text(MINIMAL + "trainer: {epochs: 5}\n")
    assert read_job(path, ["trainer.steps=7"]).trainer.epochs is None


def test_an_override_changes_one_use_of_an_alias(path):
    shared = "    reader: &same {text: tokens}\n    heads:"
    second = "  other: {train: train.jsonl, reader: *same, heads: {mood: classify}}\n"
    path.write_text(MINIMAL.replace("    heads:", shared) + second)
    tasks = read_job(path, ["tasks.other.reader.text=text"]).tasks
    assert [task.reader.text for task in tasks.values()] == ["tokens", "text"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("trainer.epochs=0", "command line: trainer.epochs: should be greater"),
        ("trainer.epochs=true", "should be a number"),
        ("trainer.learning_rate=0,001", "Write decimals with a point"),
        ("trainer.learning_rate=.inf", "trainer.learning_rate"),
        ("trainer.warmup=2.5", "whole number of steps"),
        ("trainer.optimizer={type:·sgd,·beta1:·0.5}", "trainer.optimizer.beta1: is no known key"),
        ("trainer.groups=[{match:·x,·frozen:·true,·l1:·1}]", "groups.0.l1: has no effect"),
        ("trainer.static=true trainer.kernels=fused", "cannot be fused"),
        ("trainer.best_metric=intnt.f1", "Did you mean 'intent'?"),
        ("trainer.temperature=2 tasks.travel.mix_ratio=2", "no effect once a task has a"),
        ("trainer=3", "trainer: should be indented keys"),
        ("tasks.travel.auxiliary=yes", "are all auxiliary"),
        ("tasks.travel.train=null", "trainer.steps: 0"),
        *((f"tasks.travel.dev={share}", "`dev: 0.2`") for share in ('"0.2"', "0,2", "20%")),
        *((f"tasks.travel.heads.intent={t}", "Did you mean 'tag'?") for t in ("TAG", "ｔａｇ")),
        ("tasks.travel.heads={}", "should not be empty"),
        ("tasks.travel.heads.words=mlm", "needs a task of its own"),
        ("tasks.travel.heads.intent.crf=true", "intent.crf: is no known key"),
        ("tasks.travel.heads.intent.type=mine.py:Head", "mine.py does not exist"),
        ("tasks.travel.heads.b={type:·tag,·share:·intent}", "'tag' in head 'b' but 'classify' in"),
        ("tasks.travel.heads.b={type:·tag,·share:·intnt}", "Did you mean 'intent'?"),
        ("tasks.b={heads:·{intent:·tag}}", "is also a head of task 'travel'"),
        ("tasks.travl.epochs=1", "adds 'travl' to the tasks. Did you mean 'travel'?"),
        ("tasks.travel.heads.intnt.dropout=0", "adds 'intnt' to the heads. Did you mean 'intent'?"),
        ("backbone.layers=2", "is set by the pretrained model"),
        ("backbone={layers:·2}", "`tokenizer`, `hidden_size`, `attention_heads`"),
        ("output=null", "output: is missing"),
        ("output.x=1", "output has no key 'x'"),
        ("epochs", "Write KEY=VALUE"),
    ],
)
def test_a_mistake_is_named(path, overrides, expected):
    assert expected in mistakes(path, [item.replace("·", " ") for item in overrides.split()])


def test_an_override_adds_to_a_short_form(path):
    path.write_text(
        MINIMAL.replace("{pretrained: some/model}", "some/model") + "trainer: {optimizer: sgd}"
    )
    job = read_job(path, ["backbone.dropout=0.2", "trainer.optimizer.momentum=0.5"])
    assert job.backbone.given() == {
        "type": "transformer",
        "pretrained": "some/model",
        "dropout": 0.2,
    }
    assert job.trainer.optimizer.given() == {"type": "sgd", "momentum": 0.5}
