import json

import pytest
import yaml

import palm
from tests import tiny


def test_the_run_folder(trained):
    results = json.loads((trained / "results.json").read_text())
    assert (results["steps"], results["workers"]) == (120, 1)
    assert results["test"]["intent"]["accuracy"] == results["test"]["slots"]["f1"] == 1
    rows = tiny.rows(640, seed=0) + tiny.rows(320, seed=3)
    tokens = 2 * sum(len(row["tokens"]) + 2 for row in rows)
    assert results["tokens_per_second"] * results["train_seconds"] == pytest.approx(tokens)
    records = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    updates = [record for record in records if "loss" in record]
    assert [record["step"] for record in updates] == list(range(10, 121, 10))
    assert updates[0].keys() >= {"step", "task", "loss", "learning_rate"}
    assert [record["step"] for record in records if "dev" in record] == [60, 120]


def test_the_saved_job_has_its_defaults_and_repeats_the_run(trained, tmp_path):
    job = yaml.safe_load((trained / "job.yaml").read_text())
    assert (job["trainer"]["weight_decay"], job["trainer"]["head_learning_rate"]) == (0.01, 5e-3)
    assert job["tasks"]["travel"]["heads"]["intent"]["dropout"] == 0.1
    assert job["tasks"]["travel"]["reader"]["max_length"] == 128
    palm.train(trained / "job.yaml", f"output={tmp_path}/again")
    for name in ("metrics.jsonl", "model/model.safetensors"):
        assert (tmp_path / "again" / name).read_bytes() == (trained / name).read_bytes()


def test_a_job_equals_the_same_in_plain_python(tmp_path):
    job = tiny.job(tmp_path)
    del job["tasks"]["reviews"]
    palm.train(job)
    heads = {"intent": palm.Classify("intent"), "slots": palm.Tag("slots")}
    task = tiny.task(tmp_path, heads=heads, dev=tmp_path / "dev.jsonl")
    palm.Trainer(tiny.backbone(dropout=0.1), task, **job["trainer"]).fit(tmp_path / "python")
    assert (tmp_path / "python/metrics.jsonl").read_text() == (
        tmp_path / "run/metrics.jsonl"
    ).read_text()


def test_every_kind_of_head_trains_in_one_job_that_repeats(tmp_path):
    rows = tiny.rows(16)
    for row, other in zip(rows, reversed(rows), strict=True):
        verb = row["tokens"][row["tokens"].index("in") - 1]
        row |= {
            "both": [row["intent"], row["mood"]],
            "other": other["text"],
            "question": "the trip",
        }
        row["answers"] = [{"text": verb, "answer_start": row["text"].index(verb)}]
    file = str(tiny.write_rows(tmp_path / "all.jsonl", rows))
    pair = {"text": "question", "text_pair": "text"}
    heads = {
        "words": ({"text": "tokens"}, {"type": "tag", "label": "slots", "crf": True}),
        "sets": ({"text": "text"}, {"type": "multilabel", "label": "both"}),
        "stars": ({"text": "text"}, {"type": "regress", "label": "stars"}),
        "match": (pair, {"type": "match", "label": "mood"}),
        "rank": (pair, {"type": "match", "pairwise": True, "label": "other"}),
        "span": (pair, {"type": "span"}),
        "mlm": ({"text": "text"}, {"type": "mlm"}),
    }
    job = tiny.job(tmp_path, batch_size=4, accumulate=2)
    job["tasks"] = {
        name: {"train": file, "dev": file, "reader": reader, "heads": {name: head}}
        for name, (reader, head) in heads.items()
    }
    results = palm.train(job)
    assert results["dev"].keys() == heads.keys()
    again = palm.train(tmp_path / "run/job.yaml", f"output={tmp_path}/again")
    assert again["dev"] == results["dev"]
    for name in heads:
        assert palm.load(tmp_path / "run").evaluate(file, name)[name] == pytest.approx(
            results["dev"][name], abs=1e-4
        )


def test_a_job_names_its_callbacks(tmp_path):
    (tmp_path / "stop.py").write_text(
        "import palm\n"
        "class Stop(palm.Callback):\n"
        "    def __init__(self, *, at): self.at = at\n"
        "    def after_update(self, trainer, update): trainer.stopping = update.step == self.at\n"
    )
    job = tiny.job(tmp_path, callbacks=[{"type": "stop.py:Stop", "at": 3}])
    assert palm.train(tiny.write_job(tmp_path, job))["steps"] == 3


def test_a_runs_own_job_resumes_it(trained):
    before = (trained / "results.json").read_text()
    assert palm.train(trained / "job.yaml", resume=True) == json.loads(before)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.epochs=0.01", "tasks.travel.mix_ratio=1"], "no updates"),
        (
            ["trainer.patience=1", "tasks.travel.dev=null", "tasks.reviews.dev=null"],
            "needs a `dev`",
        ),
        (["tasks.reviews.heads.mood.class_weights={positiv: 2}"], "Did you mean 'positive'"),
        (["trainer.callbacks=[{type: 'nowhere:Stop'}]"], "cannot be imported"),
        (["trainer.best_metric=slots.f2"], "has no 'f2'"),
        (["trainer.groups=[{match: backbone.nothing}]"], "matches no parameter"),
        (["tasks.reviews.heads.mood.weight={size: 2}"], "no such loss"),
        (["backbone.attention_heads=5"], "multiple of attention_heads"),
        (
            [
                "trainer.steps=0",
                "tasks.reviews.train=null",
                "tasks.reviews.reader.text=txt",
                "tasks.reviews.heads.mood.labels=[a, b]",
            ],
            "no column 'txt'",
        ),
    ],
)
def test_check_refuses_what_train_would(tmp_path, overrides, message):
    job = tiny.write_job(tmp_path, tiny.job(tmp_path))
    assert message in tiny.cli("check", job, *overrides).stderr
    assert not (tmp_path / "run").exists()
    assert message in tiny.cli("train", job, *overrides).stderr
    assert not (tmp_path / "run" / "model").exists()


def test_a_run_that_could_learn_nothing_is_told(tmp_path, caplog):
    with pytest.raises(palm.PalmError, match="nothing to train"):
        palm.train(tiny.job(tmp_path, groups=[{"match": "*", "frozen": True}]))
    palm.train(tiny.job(tmp_path, steps=1, warmup=50))
    assert "never reaches its peak" in caplog.text
