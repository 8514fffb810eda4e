import numpy as np
import pytest

import palm
from palm.backbones.families.bert import Block
from tests import tiny
from tests.export.bundles import close_to
from tests.training.durable import crash
from tests.training.rig import mood_task, moved, record

TEXTS = [row["text"] for row in tiny.rows(5, seed=7)]


def branching(folder, travel=1, reviews=1, **trainer):
    job = tiny.job(folder, keep_model="last", **trainer)
    job["backbone"] |= {"layers": 3, "pooling": "pooler"}
    job["tasks"]["travel"]["private_layers"] = travel
    job["tasks"]["reviews"]["private_layers"] = reviews
    return job


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    palm.train(branching(folder, 1, 2))
    return folder / "run"


def weights_of(run):
    return tiny.weights(palm.load(run).runtime.__self__)


def test_an_update_moves_the_shared_layers_and_its_own_tasks(tmp_path):
    tasks = [tiny.task(tmp_path, private_layers=1), mood_task(tmp_path, private_layers=1)]
    seen = record(tasks, steps=6)
    for update, before, after in zip(seen.updates, seen.weights, seen.weights[1:], strict=False):
        layers = {
            n.removesuffix(".expand.weight")
            for n in moved(before, after)
            if n.endswith("expand.weight")
        }
        top = "backbone.layers.1" if update.task == "travel" else "private.reviews.layers.1"
        assert layers == {"backbone.layers.0", top}
    assert {update.task for update in seen.updates} == {"travel", "reviews"}


def test_shared_layers_run_once_for_all_heads(run, monkeypatch):
    model, ran, forward = palm.load(run), [], Block.forward
    monkeypatch.setattr(Block, "forward", lambda *given: ran.append(1) or forward(*given))
    assert model.predict(TEXTS[:1])[0].keys() == {"intent", "slots", "mood"}
    assert len(ran) == 3 + 2


def test_a_whole_private_encoder_trains_exactly_as_the_lone_model(tmp_path):
    job = branching(tmp_path, 3, 3, epochs=2)
    palm.train(job)
    for task in job["tasks"]:
        palm.train({**job, "tasks": {task: job["tasks"][task]}, "output": tmp_path / task})
        alone = palm.load(tmp_path / task).predict(TEXTS)
        assert palm.load(tmp_path / "run").predict(TEXTS, task) == alone


@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_bundle_answers_as_the_model(run, tmp_path, format):
    palm.export_model(run, tmp_path / "bundle", format=format)
    assert palm.load(tmp_path / "bundle").predict(TEXTS) == close_to(palm.load(run).predict(TEXTS))


def test_resuming_is_exact(run, tmp_path):
    job = branching(tmp_path, 1, 2, save_every=5)
    crash(job, 7)
    palm.train(job, resume=True)
    assert not moved(weights_of(run), weights_of(tmp_path / "run"))


@pytest.mark.parametrize("tasks", [["reviews"], ["reviews", "travel"]])
def test_kept_heads_bring_their_layers(run, tmp_path, tasks):
    job = tiny.job(tmp_path, steps=0) | {"backbone": {}, "start_from": run}
    job["tasks"] = {f"new {name}": job["tasks"][name] for name in tasks}
    heads = [head for task in job["tasks"].values() for head in task["heads"]]
    job["start_from"] = {"model": run, "heads": heads}
    palm.train(job, "trainer.calibrate=false")
    new, old = (palm.load(one).predict(TEXTS) for one in (tmp_path / "run", run))
    assert [a["mood"]["label"] for a in new] == [a["mood"]["label"] for a in old]
    after = weights_of(tmp_path / "run")
    own = "backbone" if len(tasks) == 1 else "private.new reviews"
    wanted = weights_of(run)["private.reviews.layers.1.qkv.weight"]
    np.testing.assert_array_equal(after[f"{own}.layers.1.qkv.weight"], wanted)


@pytest.mark.parametrize(("task", "other"), [("travel", "mood"), ("reviews", "intent")])
def test_a_task_trains_its_own_layers_further_or_leaves_with_them(run, tmp_path, task, other):
    job = tiny.job(tmp_path, steps=2) | {"backbone": {}, "extend": run}
    job["tasks"] = {task: job["tasks"][task]}
    palm.train(job)
    palm.train({"extend": {"model": run, "remove": [task]}, "output": tmp_path / "less"})
    before, after = weights_of(run), weights_of(tmp_path / "run")
    assert after.keys() == before.keys()
    assert any("layers.1" in name for name in moved(before, after))
    old, *new = (palm.load(r).predict(TEXTS) for r in (run, tmp_path / "run", tmp_path / "less"))
    for answers in new:
        assert [answer[other] for answer in answers] == [answer[other] for answer in old]


def test_a_group_reaches_the_copies_of_what_it_names(tmp_path):
    tasks = [tiny.task(tmp_path), mood_task(tmp_path, private_layers=1)]
    seen = record(tasks, steps=6, groups=[{"match": "backbone.layers.1", "frozen": True}])
    assert not [name for name in moved(seen.weights[0], seen.weights[-1]) if "layers.1" in name]


def test_too_many_are_refused(tmp_path):
    with pytest.raises(palm.PalmError, match="Task 'reviews': `private_layers` is 4, but"):
        palm.train(branching(tmp_path, 0, 4))
