"""`palm train --folds`."""

import json
import signal
import statistics
from collections import Counter

import pytest

import palm
from palm.config.paths import RUN_FILES
from palm.datasets import cache
from palm.datasets.duplicates import text_key
from palm.job.reading import read_job
from palm.tools.cross_validation import CrossValidation
from palm.tools.progress import ShowsProgress
from tests import tiny

ROWS = list({row["text"]: row for row in tiny.rows(60, seed=7)}.values())[:45]


def job_of(folder, rows=ROWS, head=(), trainer=(), **keys):
    job = tiny.job(folder, steps=2, **dict(trainer))
    train = tiny.write_rows(folder / "rows.jsonl", rows)
    heads = {"intent": {"type": "classify", "label": "intent", **dict(head)}}
    job["tasks"] = {"a": {"train": str(train), "reader": {"text": "text"}, "heads": heads, **keys}}
    return job


class Seen(ShowsProgress):
    """For each run: each task's rows by split, how many were encoded, and the test answers."""

    def __init__(self):
        self.runs, self.encoded, self.accuracies = [], [], []

    def on_end(self, trainer, results):
        corpora = {name: task.corpus for name, task in trainer.tasks.items()}
        self.runs.append(
            {n: {s: list(c.rows(s)) for s in ("train", *c.held_out)} for n, c in corpora.items()}
        )
        train = corpora["a"].train
        self.encoded.append(train.lines(range(len(train))))
        if scored := trainer.scored["test"].get("intent"):
            pairs = zip(scored.examples, scored.predictions, strict=True)
            self.accuracies.append(statistics.mean(e.row["intent"] == p["label"] for e, p in pairs))


def texts(rows):
    return {text_key(row["text"]) for row in rows}


def test_each_row_is_scored_once_by_a_model_that_never_saw_it(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_TOKENS", 0)
    job, seen = job_of(tmp_path, dev=0.2, group_by="language"), Seen()
    results = palm.train(job, folds=3, callbacks=[seen])
    *folds, final = (run["a"] for run in seen.runs)
    assert sorted(row.line for fold in folds for row in fold["test"]) == list(range(1, 46))
    for fold, encoded in zip(folds, seen.encoded, strict=False):
        assert set(encoded) == set(range(1, 46)) - {row.line for row in fold["test"]}
        for label, count in Counter(row["intent"] for row in ROWS).items():
            assert abs(sum(row["intent"] == label for row in fold["test"]) - count / 3) < 1
    assert final.keys() == {"train"} and len(seen.encoded[-1]) == 45
    figures = results["cross_validation"]
    assert figures["rows"] == {"intent": 45}
    assert figures["heads"]["intent"]["accuracy"] == {
        "mean": pytest.approx(statistics.mean(seen.accuracies)),
        "std": pytest.approx(statistics.stdev(seen.accuracies)),
        "scores": pytest.approx(seen.accuracies),
    }
    assert figures["by_group"]["intent"].keys() == {"en", "fr"}
    run = tmp_path / "run"
    assert json.loads((run / "results.json").read_text())["cross_validation"] == figures
    assert {path.name for path in run.iterdir() if path.name[0] != "."} <= set(RUN_FILES)
    alone = job_of(tmp_path) | {"output": str(tmp_path / "alone")}
    palm.train(alone)
    assert palm.load(run).predict(["fly"]) == palm.load(tmp_path / "alone").predict(["fly"])
    assert read_job(run / "job.yaml").tasks["a"].dev is None


def test_near_duplicates_stay_together_in_every_task_and_out_of_dev(tmp_path):
    again = [row | {"text": row["text"].upper() + "!"} for row in ROWS[:20]]
    unlabelled = [{"text": "a trip", "intent": None, "mood": None}]
    dev = tiny.write_rows(tmp_path / "own.jsonl", [*again, *tiny.rows(21, 1)])
    job, seen = job_of(tmp_path, [*ROWS, *again, *unlabelled], dev=str(dev)), Seen()
    job["tasks"]["b"] = job["tasks"]["a"] | {
        "heads": {"mood": {"type": "classify", "label": "mood"}}
    }
    figures = palm.train(job, folds=2, callbacks=[seen])["cross_validation"]
    assert figures["rows"] == {"intent": 65, "mood": 65}
    for run in seen.runs[:2]:
        used = texts(row for task in run.values() for row in task["train"] + task["dev"])
        assert "atrip" in used and used.isdisjoint(texts(run["a"]["test"] + run["b"]["test"]))


@pytest.mark.parametrize("keys", [{"auxiliary": True}, {"split_by": "user", "dev": 0.2}])
def test_no_other_task_teaches_the_labels_of_a_scored_text(tmp_path, keys):
    rows = [row | {"user": at % 15} for at, row in enumerate(ROWS)]
    job, seen = job_of(tmp_path, rows), Seen()
    heads = {"again": {"type": "classify", "label": "intent"}}
    job["tasks"]["b"] = job["tasks"]["a"] | {"heads": heads, **keys}
    palm.train(job, folds=2, callbacks=[seen])
    *folds, final = seen.runs
    for run in folds:
        assert texts(run["b"]["train"]) == texts(ROWS) - texts(run["a"]["test"])
    assert len(final["b"]["train"]) == 45


def test_tasks_with_groups_of_their_own_do_not_teach_each_others_scored_texts(tmp_path, caplog):
    rows = [row | {"user": at % 15, "day": at // 5} for at, row in enumerate(ROWS)]
    job, seen = job_of(tmp_path, rows, split_by="user"), Seen()
    heads = {"again": {"type": "classify", "label": "intent"}}
    job["tasks"]["b"] = job["tasks"]["a"] | {"heads": heads, "split_by": "day"}
    figures = palm.train(job, folds=3, callbacks=[seen])["cross_validation"]
    assert figures["rows"] == {"intent": 45, "again": 45}
    for run in seen.runs[:3]:
        trained = texts(run["a"]["train"] + run["b"]["train"])
        assert trained == texts(ROWS) - texts(run["a"]["test"] + run["b"]["test"])
    assert "rows fewer in each fold" in caplog.text


def test_the_report_shows_the_figures(tmp_path):
    spread = palm.train(job_of(tmp_path), folds=2)["cross_validation"]["heads"]["intent"]
    page = (tmp_path / "run" / "report.html").read_text()
    cells = (f'<td class="r">{spread["accuracy"][key]:.3f}</td>' for key in ("mean", "std"))
    assert "Cross-validation, 2 folds" in page and "".join(cells) in page
    assert "No scores" not in page


def test_groups_stay_together_and_a_share_that_is_needed_comes_from_the_other_folds(tmp_path):
    rows = [row | {"user": at % 15} for at, row in enumerate(ROWS)]
    head, seen = {"abstain": {"accuracy": 0.5}}, Seen()
    palm.train(job_of(tmp_path, rows, head, dev=0.3, split_by="user"), folds=2, callbacks=[seen])
    assert [len(run["a"]) for run in seen.runs] == [3, 3, 2]
    for run in seen.runs:
        users = [{row["user"] for row in own} for own in run["a"].values()]
        assert sorted(user for own in users for user in own) == list(range(15))


def test_a_resumed_run_keeps_its_figures(tmp_path, monkeypatch):
    class Stop(palm.Callback):
        def on_start(self, trainer):
            signal.raise_signal(signal.SIGINT)

    job, made, run = job_of(tmp_path, dev=0.2), [], CrossValidation.run
    monkeypatch.setattr(CrossValidation, "run", lambda self: made.append(run(self)) or made[-1])
    with pytest.raises(KeyboardInterrupt, match="saved step 1. Continue with --resume --folds 2"):
        palm.train(job, folds=2, callbacks=[Stop()])
    for _ in ("unfinished", "finished"):
        assert [palm.train(job, folds=2, resume=True)["cross_validation"]] == made
    outcome = tiny.cli("train", tiny.write_job(tmp_path, job), "--folds", 3, "--resume")
    assert "Cross-validation, 3 folds" in outcome.stdout
    assert f"{made[1]['heads']['intent']['accuracy']['std']:.4f}" in outcome.stdout


def test_a_label_of_one_row_is_a_miss_and_is_named_once(tmp_path, caplog):
    job = job_of(tmp_path, [*ROWS, {"text": "a trip", "intent": "rare"}])
    assert CrossValidation(read_job(job), 2).run()["rows"] == {"intent": 46}
    [warning] = [record.message for record in caplog.records if "Head" in record.message]
    assert warning.endswith("count as misses: 1, ['rare']")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--folds", 46], "45 different labelled rows, too few for 46 folds"),
        (["--folds", 3, "tasks.a.split_by=language"], "2 values of 'language', too few"),
        (["--folds", 2, "--workers", 2], "Leave out --workers or --folds"),
    ],
)
def test_refusals_write_nothing(tmp_path, arguments, message):
    outcome = tiny.cli("train", tiny.write_job(tmp_path, job_of(tmp_path)), *arguments)
    assert outcome.status == 2 and message in outcome.stderr
    assert not (tmp_path / "run").exists()
