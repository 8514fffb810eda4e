import shutil
from itertools import pairwise

import numpy as np
import pytest

import palm
from palm.inference.manifest import Manifest
from palm.inference.provenance import Provenance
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


def further(folder, earlier, task, *heads, key="extend"):
    job = tiny.job(folder, steps=4, learning_rate=1e-4)
    own = job["tasks"][task]
    own["heads"] = {head: own["heads"][head] for head in heads}
    del job["backbone"]
    return job | {key: str(earlier), "tasks": {task: own}}


def size_of(run):
    return (run / "model/model.safetensors").stat().st_size


@pytest.mark.parametrize(
    ("task", "head", "key"),
    [("travel", "intent", "extend"), ("reviews", "mood", "start_from")],
)
def test_one_head_is_trained_further_and_the_model_grows_once_at_most(
    trained, tmp_path, task, head, key, caplog
):
    caplog.set_level("INFO")
    runs = [trained, tmp_path / "v2/run", tmp_path / "v3/run"]
    for earlier, run in pairwise(runs):
        palm.train(further(run.parent, earlier, task, head, key=key))
    before, after = (palm.load(run).predict(TEXTS) for run in (trained, runs[2]))
    for old, new in zip(before, after, strict=True):
        was, now = old.pop(head), new.pop(head)
        assert new == old
        assert now["score"] != was["score"]
    weights = [tiny.weights(palm.load(run).runtime.__self__.heads[head]) for run in runs]
    for name in weights[0]:
        np.testing.assert_allclose(weights[2][name], weights[0][name], atol=0.01)
    assert size_of(runs[2]) == size_of(runs[1])
    assert caplog.text.count(f"Task {task!r} adds 1 private layer and 0.1 MB") == 1
    assert head in Manifest.open(runs[2]).tasks[task].heads
    checksums = [Manifest.open(run).checksum for run in runs]
    assert Manifest.open(runs[2]).provenance.ancestors == checksums[:2]


def test_a_program_trains_a_task_further_as_a_job_does(trained, tmp_path):
    job = further(tmp_path, trained, "reviews", "mood")
    del job["tasks"]["reviews"]["dev"]
    palm.train(job)
    reader, heads = tiny.reader(tmp_path, text="text"), {"mood": palm.Classify("mood")}
    task = palm.Task("reviews", reader, heads, train=tmp_path / "moods.jsonl")
    trainer = palm.Trainer(palm.load_backbone(trained), task, **job["trainer"])
    trainer.extend(trained)
    trainer.fit(tmp_path / "program")
    assert palm.load(tmp_path / "program").predict(TEXTS) == palm.load(job["output"]).predict(TEXTS)


def test_start_from_drops_heads_only_if_the_job_says_so(trained, tmp_path):
    job = further(tmp_path, trained, "reviews", "mood", key="start_from")
    with pytest.raises(palm.PalmError, match=r"pooling is first.*`start_from.heads: \[mood\]`"):
        palm.train(job, "backbone.pooling=first")
    palm.train(job, "backbone.pooling=first", "start_from.heads=[mood]")
    assert list(Manifest.open(job["output"]).heads()) == ["mood"]


@pytest.mark.parametrize(("name", "left"), [("slots", ["intent", "mood"]), ("travel", ["mood"])])
def test_a_head_or_a_task_is_removed(trained, tmp_path, name, left):
    palm.train({"extend": {"model": trained, "remove": [name]}, "output": tmp_path})
    texts = [*TEXTS, "fly,in rome's"]
    before = palm.load(trained).predict(texts)
    assert palm.load(tmp_path).predict(texts) == [{h: one[h] for h in left} for one in before]


class Start(palm.Callback):
    def on_start(self, trainer):
        self.weights = tiny.weights(trainer.model)


@pytest.mark.parametrize("how", ["named", "recorded", "unknown"])
def test_the_new_layers_start_from_the_encoder_before_training(trained, tmp_path, monkeypatch, how):
    base = tmp_path / "base"
    palm.Trainer(tiny.backbone(seed=5), tiny.task(tmp_path), steps=0).save(base)
    job = adding(tmp_path, trained, "aim", type="classify", label="intent")
    if how == "named":
        job["extend"] = {"model": trained, "layers_from": base}
    if how == "recorded":
        monkeypatch.setattr(Manifest, "provenance", Provenance(base=str(base)))
    palm.train(job, "trainer.epochs=1", callbacks=[start := Start()])
    name = "layers.1.qkv.weight"
    earlier, untrained = (tiny.weights(palm.load_backbone(one))[name] for one in (trained, base))
    expected = earlier if how == "unknown" else untrained
    np.testing.assert_equal(start.weights[f"private.new aim.{name}"], expected)
    np.testing.assert_equal(start.weights[f"backbone.{name}"], earlier)


def test_layers_of_another_shape_are_refused(trained, tmp_path):
    palm.Trainer(tiny.backbone(attention_heads=4), tiny.task(tmp_path), steps=0).save(
        tmp_path / "b"
    )
    job = adding(tmp_path, trained, "aim", type="classify", label="intent")
    job["extend"] = {"model": trained, "layers_from": tmp_path / "b"}
    with pytest.raises(palm.PalmError, match="attention_heads of .* is 4, but the earlier"):
        palm.train(job)


def test_a_source_for_no_layers_is_refused(trained, tmp_path):
    job = adding(tmp_path, trained, "aim", type="classify", label="intent")
    job["extend"] = {"model": trained, "layers_from": trained}
    job["tasks"]["new aim"]["private_layers"] = 0
    with pytest.raises(palm.PalmError, match="`layers_from` has no effect"):
        palm.train(job)


def test_an_encoder_out_of_reach_is_named_with_the_way_round(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(Manifest, "provenance", Provenance(base=str(tmp_path / "gone")))
    with pytest.raises(palm.PalmError, match=f"gone.*give `layers_from: {trained}"):
        palm.train(adding(tmp_path, trained, "aim", type="classify", label="intent"))
