"""Rows that a model has learned from, by whatever way, are not scored unsaid."""

import json
import shutil
from pathlib import Path

import palm
from palm.export.dev_scores import dev_files_of_run
from palm.job.reading import read_job
from palm.job.running import prepare
from palm.tools.compare.comparison import run_comparison
from palm.tools.shrink.data import Data
from tests import tiny


def sharing_texts(folder):
    """The task `reviews` trains on the texts of the first five rows of the test file."""
    job = tiny.job(folder, steps=4)
    tiny.write_rows(folder / "moods.jsonl", tiny.rows(28, seed=3) + tiny.rows(5, seed=2))
    del job["tasks"]["travel"]["heads"]["slots"]
    shared = {row["text"] for row in tiny.rows(5, seed=2)}
    return job, [row["text"] for row in tiny.rows(19, seed=2) if row["text"] not in shared]


def scored_texts(job, split):
    corpus = prepare(read_job(job)).trainer.tasks["travel"].corpus
    return [row["text"] for row in corpus.rows(split)]


def test_another_tasks_training_texts_are_not_scored(tmp_path, caplog):
    job, unseen = sharing_texts(tmp_path)
    assert scored_texts(job, "test") == unseen
    assert "another task's training data, left out of the test scores: 5" in caplog.text
    job["tasks"]["reviews"] |= {"heads": {"words": {"type": "mlm"}}, "dev": None}
    assert len(scored_texts(job, "test")) == 19


def test_shrinking_and_int8_score_the_rows_that_the_run_scored(tmp_path):
    job, unseen = sharing_texts(tmp_path)
    job["tasks"]["travel"]["dev"] = job["tasks"]["travel"]["test"]
    palm.train(job)
    manifest = palm.load(job["output"]).manifest
    corpus = Data.find(manifest, {}).read()["travel"]
    of_export = dev_files_of_run(manifest, ["travel"])["travel"]
    for rows in (corpus.rows("dev"), corpus.rows("test"), of_export):
        assert [row["text"] for row in rows] == unseen


def test_a_comparison_scores_a_lone_head_on_the_joint_models_rows(tmp_path):
    job, unseen = sharing_texts(tmp_path)
    run_comparison(read_job(job), seeds=1, ablate=False)
    for run in ("joint", "alone-intent"):
        manifest = palm.load(Path(job["output"], "compare", run, "seed-0")).manifest
        assert manifest.provenance.rows["travel"]["test"] == len(unseen)


def test_a_kept_head_is_not_scored_on_its_earlier_training_rows(trained, tmp_path, caplog):
    old = json.loads((trained.parent / "train.jsonl").read_text().splitlines()[0])
    dev = tiny.rows(21, seed=1)
    new = [row | {"tokens": [*row["tokens"], "now"]} for row in tiny.rows(30, seed=9)]
    task = {"train": new, "dev": [old, *dev], "heads": {"intent": {"type": "classify"}}}
    job = {"extend": trained, "output": tmp_path, "tasks": {"travel": task}}
    assert scored_texts(job, "dev") == [row["text"] for row in dev]
    assert "the earlier model's training data, left out of the dev scores: 1" in caplog.text


def test_blank_training_rows_that_repeat_dev_are_counted(tmp_path, caplog):
    job = tiny.job(tmp_path)
    blank = [{"tokens": row["tokens"]} for row in tiny.rows(3, seed=1) + tiny.rows(300, seed=6)]
    tiny.write_rows(tmp_path / "train.jsonl", tiny.rows(20) + blank)
    (texts,) = prepare(read_job(job)).trainer.recipe.materials["travel"].texts
    assert len(texts) == 300
    assert "left out so that the scores hold: 3 (first at line 21)" in caplog.text


def test_scoring_a_copy_of_a_training_file_says_so(trained, tmp_path, caplog):
    file = shutil.copy(trained.parent / "train.jsonl", tmp_path / "rows.jsonl")
    palm.train({"extend": {"model": trained, "remove": ["slots"]}, "output": tmp_path / "v2"})
    palm.load(tmp_path / "v2").evaluate(trained.parent / "test.jsonl")
    assert "flatters" not in caplog.text
    palm.load(tmp_path / "v2").evaluate(file)
    assert f"was trained on {file}, which flatters its scores for 'intent'. " in caplog.text
    palm.diff(trained, tmp_path / "v2", file)
    assert "The old model was trained on" in caplog.text
