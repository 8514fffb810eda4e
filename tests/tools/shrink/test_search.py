"""`palm shrink`, as its user sees it."""

import json
import shutil
import signal
from unittest.mock import Mock

import pytest

import palm
from palm.inference.manifest import Manifest
from palm.tools.shrink import search, units
from palm.tools.shrink.data import Data
from palm.tools.shrink.search import Search
from palm.training.trainer import MultiHeadTrainer
from tests import structures, tiny
from tests.export import bundles
from tests.plugins.examples import ROOT

TEXTS = [row["text"] for row in tiny.rows(20, seed=7)]
ANYTHING = ("--max-drop", 1000)


def shrink(*arguments):
    outcome = tiny.cli("shrink", *arguments, "--json")
    assert outcome.status == 0, outcome.stderr
    return json.loads(outcome.stdout)


def shapes(report):
    return [(one["layers"], one["units"]) for one in report["tried"]]


@pytest.fixture(scope="module")
def shrunk(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("shrunk") / "small"
    return out, shrink(trained, out, "--max-drop", 15, "--epochs", 1)


@pytest.fixture
def quick(monkeypatch):
    """For the tests in which one cut is enough."""
    monkeypatch.setattr(Search, "_cut_units", lambda self, share: False)
    return (*ANYTHING, "--epochs", 0.1)


def test_the_report_is_what_the_saved_models_score(trained, shrunk):
    out, report = shrunk
    first, chosen = report["tried"][0], report["tried"][report["chosen"]]
    assert shapes(report)[:3] == [(2, 128), (1, 128), (1, 64)]
    assert chosen["bytes"] == min(one["bytes"] for one in report["tried"] if one["fits"])
    for side, (model, tried) in enumerate([(trained / "model", first), (out, chosen)]):
        dev, test = (
            palm.load(model).evaluate(trained.parent / f"{split}.jsonl")
            for split in ("dev", "test")
        )
        assert tried["scores"] == {h: dev[h][of["metric"]] for h, of in report["heads"].items()}
        assert report["heads"]["slots"]["test"][side] == test["slots"]["f1"]
        assert tried["bytes"] == pytest.approx((model / "model.safetensors").stat().st_size, 0.1)
    assert all(chosen["scores"][head] >= score - 0.05 for head, score in first["scores"].items())
    allowed = chosen["bounds"]["mood"] - chosen["drops"]["mood"]
    assert 5 < allowed < report["heads"]["mood"]["margin"]
    assert "shrunk from 2 layers to 1 and from 128" in (out / "README.md").read_text()
    assert "shrunk" not in Manifest.open(trained).data["provenance"]


def test_it_exports_in_int8(shrunk, tmp_path):
    palm.export_model(shrunk[0], tmp_path / "int8", format="onnx", int8=True)
    ours, theirs = (palm.load(model).predict(TEXTS) for model in (shrunk[0], tmp_path / "int8"))
    assert theirs == bundles.close_to(ours, 0.05)


def test_it_is_extended_though_it_no_longer_fits_its_hub_model(shrunk, tmp_path):
    def from_the_hub(manifest):
        manifest["provenance"]["base"] = str(tmp_path / "never-read")

    small = bundles.altered(shrunk[0], tmp_path / "small", from_the_hub)
    task = {"train": tiny.write_files(tmp_path) / "train.jsonl"}
    task["heads"] = {"stars": {"type": "regress", "label": "stars"}}
    run = tmp_path / "run"
    palm.train({"extend": small, "output": run, "tasks": {"new": task}, "trainer": {"steps": 2}})
    after = palm.load(run).predict(TEXTS)
    assert all(answer.pop("stars") for answer in after)
    assert after == palm.load(small).predict(TEXTS)
    assert "and then trained further" in (run / "model/README.md").read_text()
    assert (
        "is not the model of a job's finished run"
        in tiny.cli("shrink", run, tmp_path / "again").stderr
    )


def test_layers_of_the_original_are_refused_with_a_way_round(trained, shrunk, tmp_path):
    job = tiny.job(tmp_path, steps=0)
    task = job["tasks"]["reviews"] | {"heads": {"stars": {"type": "regress", "label": "stars"}}}
    earlier = {"model": shrunk[0], "layers_from": trained}
    with pytest.raises(palm.PalmError, match="were shrunk, so leave `layers_from` out"):
        palm.train({"extend": earlier, "output": job["output"], "tasks": {"new": task}})


def test_it_recovers_from_unlabelled_text_alone(trained, tmp_path, quick):
    model = shutil.copytree(trained / "model", tmp_path / "alone")
    (texts := tmp_path / "texts.txt").write_text("\n".join(row["text"] for row in tiny.rows(160)))
    files = [
        f"--{split}={task}={file}"
        for task in ("travel", "reviews")
        for split, file in (("unlabelled", texts), ("dev", trained.parent / "dev.jsonl"))
    ]

    def distance(epochs):
        shrink(model, out := tmp_path / f"{epochs}", *files, *ANYTHING, "--epochs", epochs)
        answers = zip(
            *(palm.load(one).predict(TEXTS, top_k=3) for one in (model, out)), strict=True
        )
        scores = [
            [{top["label"]: top["score"] for top in one["intent"]["top"]} for one in pair]
            for pair in answers
        ]
        return sum(abs(one[label] - other[label]) for one, other in scores for label in one)

    assert distance(2) < distance(0.01) / 2


@pytest.mark.parametrize(
    ("fitting", "expected"),
    [
        (lambda layers, _: layers >= 7, "8x128 5x128 8x64 8x32 8x16 7x16 6x16"),
        (lambda layers, units: layers > 10 and units > 64, "8x128 12x64 10x128 12x96"),
    ],
)
def test_large_cuts_come_first_each_from_the_last_that_fitted(
    fitting, expected, tmp_path, monkeypatch
):
    job = tiny.job(tmp_path, steps=0)
    del job["tasks"]["travel"]
    job["backbone"]["layers"] = 12
    palm.train(job)
    seen = []

    def recovers(self, weights, **_):
        seen.append((weights.layers, weights.units))
        if fits := fitting(*seen[-1]):
            self._weights = weights
        return fits

    monkeypatch.setattr(Search, "_recovers", recovers)
    tiny.cli("shrink", job["output"], tmp_path / "out", *ANYTHING)
    assert " ".join(f"{layers}x{units}" for layers, units in seen) == expected


def test_it_says_so_when_nothing_fits(trained, tmp_path, monkeypatch):
    def wreck(trainer):
        weight = trainer.model.heads["slots"].output.weight
        weight.set_value(-weight.numpy())

    monkeypatch.setattr("palm.tools.shrink.search.calibrate", wreck)
    outcome = tiny.cli("shrink", trained, tmp_path / "out", "--epochs", 0.1, "--max-drop", 15)
    assert (outcome.status, (tmp_path / "out").exists()) == (1, False)
    assert "Nothing fits" in outcome.stderr
    assert "head 'slots' loses" in outcome.stderr
    assert all(word in outcome.stdout for word in ("MB", "original", "slots"))


def test_dev_rows_that_could_never_show_the_limit_are_refused_at_once(trained, tmp_path):
    outcome = tiny.cli("shrink", trained, tmp_path / "out")
    assert (outcome.status, (tmp_path / "out").exists()) == (2, False)
    assert "too few to show that it loses at most 1 on new text" in outcome.stderr
    assert "Cutting" not in outcome.stderr


def test_a_search_that_is_stopped_leaves_the_last_model_that_fitted(trained, tmp_path, monkeypatch):
    def stop(self, share):
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "_cut_units", stop)
    outcome = tiny.cli("shrink", trained, tmp_path / "out", *ANYTHING, "--epochs", 0.1)
    assert outcome.status == 130
    assert Manifest.open(tmp_path / "out").backbone.options["layers"] == 1


@pytest.mark.parametrize("during", ["training", "refitting", "saving"])
def test_a_signal_stops_it_cleanly_wherever_it_comes(trained, tmp_path, monkeypatch, during):
    updates, save, steps = MultiHeadTrainer.updates, search.save_model, []

    def stop(*_):
        signal.raise_signal(signal.SIGTERM)

    def stop_in_a_backward_pass(trainer):
        trainer.model.backbone.layers[0].qkv.weight.register_hook(stop)
        for update in updates(trainer):
            steps.append(update.step)
            yield update

    patches = {
        "training": (MultiHeadTrainer, "updates", stop_in_a_backward_pass),
        "refitting": (units._Pruner, "_see_gradient", stop),
        "saving": (search, "save_model", lambda *given, **notes: stop(save(*given, **notes))),
    }
    monkeypatch.setattr(*patches[during])
    outcome = tiny.cli("shrink", trained, out := tmp_path / "out", *ANYTHING, "--epochs", 1)
    saved = during != "training"
    assert (outcome.status, out.exists(), steps) == (143, saved, [] if saved else [1])
    assert ("holds the smallest" if saved else "is untouched") in outcome.stderr


def every_head(folder):
    job = bundles.job_of_every_head(folder)
    job["tasks"]["pairs"]["heads"]["same"]["likeness"] = True
    job["tasks"]["pairs"]["private_layers"] = 2
    job["tasks"]["questions"]["private_layers"] = 1
    for name in job["tasks"].keys() - {"helper"}:
        job["tasks"][name]["dev"] = job["tasks"][name]["train"]
    return job


def structured(folder):
    job = structures.job(folder, steps=1)
    encoder = tiny.backbone(**tiny.FAMILIES["modernbert"])
    palm.Trainer(encoder, tiny.task(folder), steps=0).save(folder / "encoder")
    job["backbone"] = str(folder / "encoder")
    job["tasks"]["travel"]["dev"] = 0.3
    job["tasks"]["travel"]["heads"]["stars"] = {
        "type": f"{ROOT}/heads/ordinal.py:Ordinal",
        "label": "stars",
        "labels": [2, 3, 4, 5],
    }
    return job


@pytest.mark.parametrize("make", [every_head, structured])
def test_every_kind_of_head_is_kept_and_judged(make, tmp_path):
    results = palm.train(job := make(tmp_path))
    out = tmp_path / "out"
    report = shrink(job["output"], out, *ANYTHING, "--epochs", 0.3, "--allow-plugins")
    assert shapes(report)[-1] == (1, 16)
    metrics = {head: of["metric"] for head, of in report["heads"].items()}
    assert report["tried"][0]["scores"] == pytest.approx(
        {head: scores[metrics[head]] for head, scores in results["dev"].items()}
    )
    before, after = (palm.load(one, allow_plugins=True) for one in (job["output"], out))
    rows = bundles.ROWS if make is every_head else TEXTS
    assert list(map(list, after.predict(rows))) == list(map(list, before.predict(rows)))


def test_an_extended_run_finds_the_rows_of_the_run_before(trained, tmp_path, quick):
    files = {split: tiny.write_files(tmp_path) / f"{split}.jsonl" for split in ("train", "dev")}
    tasks = {"new": {**files, "heads": {"stars": {"type": "regress", "label": "stars"}}}}
    run = tmp_path / "run"
    palm.train({"extend": trained, "output": run, "tasks": tasks, "trainer": {"steps": 2}})
    assert list(shrink(run, tmp_path / "out", *quick)["heads"]) == [
        *("intent", "slots", "mood", "stars")
    ]


def test_a_tuned_model_has_the_rows_of_its_study(tmp_path, quick):
    pytest.importorskip("optuna")
    job = tiny.write_job(tmp_path, tiny.job(tmp_path, steps=2))
    assert tiny.cli("tune", job, "--trials", 1).status == 0
    assert (
        shrink(tmp_path / "run/tune", tmp_path / "out", *quick)["heads"]["mood"]["dev_rows"] == 21
    )


def test_test_rows_that_choose_are_not_reported_as_test(trained, tmp_path, quick):
    report = shrink(trained, tmp_path / "out", *quick, f"--dev=travel={trained}/../test.jsonl")
    assert (report["heads"]["slots"]["dev_rows"], report["heads"]["slots"]["test"]) == (19, [])


def dev_texts(model, **files):
    data = Data.find(Manifest.open(model), files).read()
    return {task: [row["text"] for row in corpus.rows("dev")] for task, corpus in data.items()}


def test_named_dev_rows_that_were_trained_on_are_left_out_or_refused(trained, tmp_path):
    learned = tiny.rows(5)
    new = [learned[0] | {"text": "new", "tokens": ["a"] * n, "slots": ["O"] * n} for n in (1, 2)]
    dev = tiny.write_rows(tmp_path / "dev.jsonl", learned + new)
    assert dev_texts(trained, dev=[f"travel={dev}"])["travel"] == ["new"] * 2
    with pytest.raises(palm.PalmError, match="no dev rows but those that it learns from"):
        dev_texts(trained, dev=[f"travel={tiny.write_rows(dev, learned)}"])


def test_a_share_is_the_runs_own_or_refused(tmp_path):
    job = tiny.job(tmp_path, steps=0)
    del job["tasks"]["reviews"]
    job["tasks"]["travel"]["dev"] = 0.3
    held = Holding()
    palm.train(job, callbacks=[held])
    run, train = tmp_path / "run", tmp_path / "train.jsonl"
    (run / "job.yaml").write_text((run / "job.yaml").read_text().replace("dev: 0.3", "dev: 0.5"))
    assert dev_texts(run)["travel"] == held.texts
    corpus = Data.find(Manifest.open(run), {}).read()["travel"]
    assert len(corpus.train) == 60 - len(held.texts)
    moved = shutil.copy(train, tmp_path / "moved.jsonl")
    tiny.write_rows(train, tiny.rows(70))
    said = tiny.cli("shrink", run, tmp_path / "out").stderr
    assert "train.jsonl has changed, of which they were a share. Give --dev FILE" in said
    assert dev_texts(run, train=[str(moved)])["travel"] == held.texts


class Holding(palm.Callback):
    def on_start(self, trainer):
        self.texts = [row["text"] for row in trainer.tasks["travel"].corpus.rows("dev")]


def test_an_extended_run_refuses_the_rows_of_a_run_that_replaced_its_first(tmp_path):
    palm.train(first := tiny.job(tmp_path, steps=1))
    task = first["tasks"]["reviews"] | {"heads": {"stars": {"type": "regress", "label": "stars"}}}
    job = {"extend": first["output"], "output": tmp_path / "second", "tasks": {"new": task}}
    palm.train(job | {"trainer": {"steps": 1}})
    assert dev_texts(job["output"]).keys() == {"travel", "reviews", "new"}
    palm.train(first, f"tasks.travel.train={tmp_path / 'moods.jsonl'}", overwrite=True)
    with pytest.raises(palm.PalmError, match=r"'travel'.* extends is gone or has changed"):
        dev_texts(job["output"])


def test_a_second_search_into_one_folder_is_refused(trained, tmp_path, quick, monkeypatch):
    out, said, begin = tmp_path / "out", [], Search._begin

    def begin_twice(search):
        monkeypatch.setattr(Search, "_begin", begin)
        said.append(tiny.cli("shrink", trained, out, *quick))
        begin(search)

    monkeypatch.setattr(Search, "_begin", begin_twice)
    shrink(trained, out, *quick)
    assert (said[0].status, "Another `palm shrink`" in said[0].stderr) == (2, True)
    assert list(tmp_path.iterdir()) == [out]


def test_the_working_folder_takes_one_model_after_another(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = tiny.cli("shrink", trained, ".", *ANYTHING, "--epochs", 0.1)
    assert (outcome.status, outcome.stderr.count("`cd .`")) == (0, 1)
    assert Manifest.open(".").provenance.shrunk.units == (128, 16)


def test_only_a_shrunk_model_is_replaced_and_only_if_asked(trained, shrunk, tmp_path, quick):
    out = shutil.copytree(shrunk[0], tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    assert "--overwrite" in tiny.cli("shrink", trained, out).stderr
    shrink(trained, out, *quick, "--overwrite")
    assert Manifest.open(out).provenance.shrunk.units == (128, 128)
    assert (out / "notes.txt").read_text() == "mine"
    other = shutil.copytree(trained / "model", tmp_path / "other")
    assert "left alone" in tiny.cli("shrink", trained, other, "--overwrite").stderr
    assert "overlaps" in tiny.cli("shrink", trained, trained, "--overwrite").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-drop", "-1"], "0 or more"),
        (["--max-drop", "nan"], "0 or more"),
        (["--epochs", "0"], "above 0"),
        (["--epochs", "1", "--vocabulary-only"], "no effect"),
        (["--dev", "rows.tsv"], "The tasks are: travel, reviews"),
        (["--dev", "travl=rows.tsv"], "Did you mean 'travel'"),
        (["--train", "travel=rows.tsv"], "rows.tsv, is not there"),
        (["--unlabelled", "travel="], "--unlabelled 'travel=' names no file"),
        (["--dev", ""], "--dev '' names no file"),
    ],
)
def test_mistakes_are_named(trained, tmp_path, flags, message):
    outcome = tiny.cli("shrink", trained, tmp_path / "out", *flags)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr


def test_a_folder_that_cannot_be_written_is_refused_first(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("os.mkdir", Mock(side_effect=PermissionError(13, "Permission denied")))
    outcome = tiny.cli("shrink", trained, tmp_path / "new/out")
    assert "out cannot be written: Permission denied" in outcome.stderr
    assert "on dev" not in outcome.stderr


def test_it_needs_rows_to_learn_from_and_labels_to_judge_every_head(trained, tmp_path):
    def refusal(model, *flags):
        return tiny.cli("shrink", model, tmp_path / "out", *flags).stderr

    assert "does not exist. Name a run folder or its model folder." in refusal(tmp_path / "absent")
    alone = shutil.copytree(trained / "model", tmp_path / "alone")
    assert "Give --train travel=FILE" in refusal(alone)
    assert "Give --dev travel=FILE" in refusal(alone, f"--train=travel={trained}/../train.jsonl")
    rows = [{"tokens": row["tokens"], "intent": row["intent"]} for row in tiny.rows(5, 1)]
    dev = tiny.write_rows(tmp_path / "dev.jsonl", rows)
    assert "no labels for head 'slots'" in refusal(trained, f"--dev=travel={dev}")


@pytest.mark.parametrize(
    ("flag", "column"),
    [("train", "tokens"), ("dev", "tokens"), ("unlabelled", "tokens"), ("train", "intent")],
)
def test_a_column_of_another_name_is_to_be_renamed(trained, tmp_path, flag, column):
    """There is no job in which to set `reader.text` or `label`."""
    names = {"tokens": "tokens", "intent": "intent", "slots": "slots"} | {column: "other"}
    rows = [{name: row[key] for key, name in names.items()} for row in tiny.rows(5)]
    file = tiny.write_rows(tmp_path / "rows.jsonl", rows)
    outcome = tiny.cli("shrink", trained, tmp_path / "out", f"--{flag}=travel={file}")
    assert outcome.status == 2
    assert f"Rename the right one to {column!r}." in outcome.stderr


def test_a_bundle_and_a_plug_in_encoder_are_refused(trained, tmp_path):
    def plugged(manifest):
        manifest["backbone"]["type"] = "mine:Encoder"

    def exported(manifest):
        manifest["kind"] = "bundle"

    for change, message in ((plugged, "cannot cut"), (exported, "is a bundle")):
        model = bundles.altered(trained / "model", tmp_path / change.__name__, change)
        assert message in tiny.cli("shrink", model, tmp_path / "out", "--allow-plugins").stderr
