import shutil

import pytest

import palm
from tests import tiny
from tests.export.bundles import close_to
from tests.training.durable import crash

TEXTS = [row["text"] for row in tiny.rows(40, seed=7)]


def adding(folder, earlier, head, **keys):
    files = {split: tiny.write_files(folder) / f"{split}.jsonl" for split in ("train", "dev")}
    tasks = {f"new {head}": {**files, "heads": {head: keys}}}
    trainer = {"epochs": 8, "learning_rate": 3e-3, "weight_decay": 0.1, "average": "ema"}
    return {"extend": earlier, "output": folder / "run", "tasks": tasks, "trainer": trainer}


@pytest.fixture(scope="module")
def extended(trained, tmp_path_factory):
    """Of a copy of the model alone, so with none of its data."""
    folder = tmp_path_factory.mktemp("extended")
    job = adding(
        folder,
        shutil.copytree(trained / "model", folder / "v1"),
        "stars",
        type="regress",
        label="stars",
    )
    return job, palm.train(job)


def test_the_earlier_answers_do_not_change_by_a_bit_and_the_new_head_learns(trained, extended):
    job, results = extended
    before, after = (palm.load(run).predict(TEXTS) for run in (trained, job["output"]))
    assert [{head: a[head] for head in ("intent", "slots", "mood")} for a in after] == before
    assert results["dev"]["stars"]["pearson"] > 0.7


def test_it_is_extended_again_and_exported_as_one_bundle(extended, tmp_path):
    earlier = extended[0]["output"]
    palm.train(adding(tmp_path, earlier, "aim", type="classify", label="intent") | {"export": True})
    after = palm.load(tmp_path / "run").predict(TEXTS)
    assert palm.load(tmp_path / "run/bundle").predict(TEXTS) == close_to(after)
    assert all(answer.pop("aim") for answer in after)
    assert after == palm.load(earlier).predict(TEXTS)


def test_it_resumes_from_its_own_job(extended, tmp_path):
    job = extended[0] | {"output": tmp_path / "run"}
    crash(job | {"trainer": job["trainer"] | {"save_every": 5}}, 7)
    assert palm.train(tmp_path / "run/job.yaml", resume=True)["dev"] == extended[1]["dev"]


@pytest.mark.parametrize(
    ("head", "override", "message"),
    [
        ("mood", "trainer.seed=0", "already has a head 'mood'"),
        ("aim", "backbone.pooling=first", "pooling is first, but the earlier tasks need mean"),
        ("aim", "start_from=.", "cannot stand beside `start_from`"),
    ],
)
def test_what_would_change_the_earlier_tasks_is_refused(trained, tmp_path, head, override, message):
    with pytest.raises(palm.PalmError, match=message):
        palm.train(adding(tmp_path, trained, head, type="classify", label="mood"), override)


def test_check_says_when_start_from_drops_heads(trained, tmp_path):
    job = tiny.job(tmp_path) | {"backbone": {}, "start_from": str(trained)}
    assert "will not have" not in tiny.cli("check", tiny.write_job(tmp_path, job)).stderr
    del job["tasks"]["travel"]
    said = tiny.cli("check", tiny.write_job(tmp_path, job)).stderr
    assert said.count("intent, slots. To add tasks") == 1
