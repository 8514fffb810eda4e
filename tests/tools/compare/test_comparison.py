import json
import logging
import shutil
from pathlib import Path

import pytest

import palm
from palm.job.reading import read_job
from palm.tools.compare.comparison import compare, run_comparison
from tests import tiny


def small_job(folder, **trainer):
    job = tiny.job(folder, **{"eval_every": 6, "batch_size": 16, "epochs": 2, **trainer})
    job["backbone"]["layers"] = 1
    return job


def results(job, run):
    return json.loads(Path(job["output"], "compare", run, "results.json").read_text())


class Runs(palm.Callback):
    def __init__(self):
        self.started = []

    def on_start(self, trainer):
        self.started.append((list(trainer.model.heads), trainer.settings.seed, trainer.step))


def trained_by(job, *overrides, seeds=1, ablate=False):
    runs = Runs()
    found = run_comparison(read_job(job, overrides), seeds=seeds, ablate=ablate, callbacks=[runs])
    return runs.started, found


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    job = small_job(folder, save_every=4)
    return job, tiny.cli("compare", tiny.write_job(folder, job), "--seeds", 2, "--json")


@pytest.fixture
def moved(compared, tmp_path):
    """The finished comparison, in another folder and with its data beside it."""
    shutil.copytree(Path(compared[0]["output"]).parent, tmp_path, dirs_exist_ok=True)
    return small_job(tmp_path)


def test_scores_are_the_means_of_ordinary_runs(compared):
    job, outcome = compared
    found = json.loads(outcome.stdout)
    assert found == json.loads(Path(job["output"], "compare", "comparison.json").read_text())
    judged = {
        head: (one["split"], one["metric"], one["rows"]) for head, one in found["heads"].items()
    }
    assert judged == {
        "intent": ("test", "accuracy", 19),
        "slots": ("test", "f1", 19),
        "mood": ("dev", "accuracy", 21),
    }
    for head, one in found["heads"].items():
        for side, name in (("joint", "joint"), ("alone", f"alone-{head}")):
            runs = [results(job, f"{name}/seed-{seed}") for seed in (0, 1)]
            scores = [run[one["split"]][head][one["metric"]] for run in runs]
            assert one[side] == pytest.approx(sum(scores) / 2)
            # Dev judges a head here, so it must not have chosen any checkpoint.
            assert [run["model_step"] for run in runs] == [run["steps"] for run in runs]
        assert one["difference"] == pytest.approx(one["joint"] - one["alone"])
        # So few rows leave much open, even where both models answer them alike.
        assert one["interval"][0] + 0.14 < one["difference"] < one["interval"][1] - 0.14


def test_the_plan_comes_first_and_no_checkpoint_stays(compared):
    job, outcome = compared
    said = outcome.stderr
    assert (
        said.index("8 runs, of which 0") < said.index("Estimated time") < said.index("Run 1 of 8")
    )
    folder = Path(job["output"], "compare")
    assert (folder / "report.html").exists()
    assert not list(folder.rglob("checkpoints"))


def test_costs_count_an_encoder_for_each_baseline(compared):
    costs = json.loads(compared[1].stdout)["costs"]
    encoder = sum(int(p.size) for p in tiny.backbone(layers=1).parameters())
    heads = (32 + 1) * (3 + 3 + 2)
    assert costs["joint"]["parameters"] == encoder + heads
    assert costs["alone"]["parameters"] == 3 * encoder + heads
    assert costs["joint"]["predict_rows"] == 19 + 21


def test_nothing_is_trained_twice(compared, moved):
    started, found = trained_by(moved, "trainer.log_every=3", "trainer.warmup=0.1", seeds=2)
    assert started == []
    assert found == json.loads(compared[1].stdout)
    started, _ = trained_by(moved, seeds=3)
    assert [seed for _, seed, _ in started] == [2] * 4


def test_changed_data_retrains_only_the_runs_that_read_it(moved, tmp_path, caplog):
    tiny.write_rows(tmp_path / "moods.jsonl", tiny.rows(28, seed=9))
    with caplog.at_level(logging.WARNING):
        started, _ = trained_by(moved)
    assert [heads for heads, _, _ in started] == [["intent", "slots", "mood"], ["mood"]]
    assert "replaced: joint/seed-0, alone-mood/seed-0" in caplog.text


def test_a_remedy_keeps_the_baselines_and_never_replaces_a_teacher(moved):
    baseline = Path(moved["output"], "compare", "alone-mood", "seed-0")
    remedies = [f"tasks.reviews.heads.mood.teacher={baseline}", "trainer.pcgrad=true"]
    started, _ = trained_by(moved, *remedies)
    assert [heads for heads, _, _ in started] == [["intent", "slots", "mood"]]
    with pytest.raises(palm.PalmError, match="is the teacher of head 'mood'"):
        trained_by(moved, *remedies, "trainer.epochs=1")


def test_a_stopped_comparison_goes_on_from_its_checkpoint(compared, moved):
    class Crash(palm.Callback):
        def after_update(self, trainer, update):
            if update.step == 6:
                raise KeyboardInterrupt

    shutil.rmtree(Path(moved["output"], "compare", "joint", "seed-1"))
    job = read_job(moved, ["trainer.save_every=4"])
    with pytest.raises(KeyboardInterrupt):
        run_comparison(job, seeds=2, ablate=False, callbacks=[Crash()])
    started, found = trained_by(moved, seeds=2)
    assert started == [(["intent", "slots", "mood"], 1, 4)]
    assert found["heads"] == json.loads(compared[1].stdout)["heads"]


def test_affinity_is_measured_and_shown_only_if_the_job_asks(compared, moved, tmp_path):
    assert json.loads(compared[1].stdout)["affinity"] is None
    job = tiny.write_job(tmp_path, moved)
    outcome = tiny.cli("compare", job, "trainer.affinity=true", "--seeds", 1)
    assert "4 runs, of which 3 are done" in outcome.stderr
    assert "Affinity" in outcome.stdout
    outcome = tiny.cli("compare", job, "--seeds", 1)
    assert "4 runs, of which 4 are done" in outcome.stderr
    assert "Affinity" not in outcome.stdout


def test_a_key_that_is_removed_is_a_change(moved):
    del moved["trainer"]["batch_size"]
    assert len(trained_by(moved)[0]) == 4


def test_added_files_stay_and_a_kill_s_leftovers_go(moved, tmp_path):
    folder = Path(moved["output"], "compare")
    mine = [folder / "alone-mood/seed-0" / name for name in ("notes.txt", "model/LICENSE")]
    left = folder / "alone-intent/seed-0/checkpoints/step-4/checkpoint.json"
    for path in [*mine, left]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("kept?")
    tiny.write_rows(tmp_path / "moods.jsonl", tiny.rows(28, seed=9))
    with pytest.raises(palm.PalmError, match=r"backbone\.tokenizer lies in it"):
        trained_by(moved, f"backbone.tokenizer={mine[1].with_name('tokenizer.json')}")
    assert ["mood"] in [heads for heads, _, _ in trained_by(moved)[0]]
    assert [path.read_text() for path in mine] == ["kept?"] * 2
    assert not list(folder.rglob("checkpoints"))


def test_tables_name_each_verdict(compared, moved, tmp_path):
    outcome = tiny.cli("compare", tiny.write_job(tmp_path, moved), "--seeds", 2)
    assert outcome.status == 0
    for one in json.loads(compared[1].stdout)["heads"].values():
        assert f"{one['difference']:+.3f}" in outcome.stdout


def test_a_task_with_few_rows_is_helped_by_a_large_one_with_the_same_rule(tmp_path):
    job = small_job(tmp_path, epochs=4, eval_every=1000)
    few = [next(row for row in tiny.rows(50) if row["mood"] == m) for m in ("positive", "negative")]
    files = {"few": few, "many": tiny.rows(160, 1), "held": tiny.rows(150, 2)}
    few, many, held = (str(tiny.write_rows(tmp_path / f"{n}.jsonl", r)) for n, r in files.items())
    mood, reader = {"type": "classify", "label": "mood"}, {"text": "text"}
    rare = {"rare/心情": {**mood, "share": "common"}}
    job["tasks"] = {
        "few": {"train": few, "test": held, "reader": reader, "heads": rare},
        "many": {"train": many, "auxiliary": True, "reader": reader, "heads": {"common": mood}},
    }
    started, found = trained_by(job, seeds=3, ablate=True)
    assert [one["verdict"] for one in found["heads"].values()] == ["helped"]
    # Leaving out the only other task is the baseline, which is not trained again.
    assert len(started) == 6
    assert (
        found["ablations"]["many"]["rare/心情"]["without"] == found["heads"]["rare/心情"]["alone"]
    )
    assert Path(job["output"], "compare", "alone-rare%2F心情").is_dir()


def test_an_ablation_added_later_trains_only_itself(tmp_path):
    job = small_job(tmp_path, epochs=1)
    job["tasks"]["reviews"]["auxiliary"] = True
    assert list(compare(job, seeds=1)["heads"]) == ["intent", "slots"]
    started, found = trained_by(job, ablate=True)
    assert started == [(["intent", "slots"], 0, 0)]
    without = results(job, "without-reviews/seed-0")["test"]["slots"]["f1"]
    assert found["ablations"]["reviews"]["slots"]["without"] == without


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ([], {"seeds": 0}, "from 1 to 100"),
        ([], {"ablate": True}, "has none"),
        (["trainer.steps=1"], {}, "no updates to compare"),
        (
            ["tasks.travel.dev=null", "tasks.travel.test=null", "tasks.reviews.dev=null"],
            {},
            "No head can be judged",
        ),
    ],
)
def test_what_cannot_be_compared_is_refused_before_training(tmp_path, overrides, options, message):
    with pytest.raises(palm.PalmError, match=message):
        compare(tiny.job(tmp_path), *overrides, **options)
    assert not (tmp_path / "run").exists()
