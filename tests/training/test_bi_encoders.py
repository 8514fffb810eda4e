import json
import random

import numpy as np
import pytest
from scipy.stats import pearsonr

import palm
from tests import tiny
from tests.training.durable import crash
from tests.training.test_cosine import HEADS, pairs

STILL = {"steps": 1, "learning_rate": 0, "head_learning_rate": 0}
PAIRWISE = {"rank": {"type": "match", "pairwise": True, "label": "worse"}}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    palm.train(tiny.job(folder, steps=0))
    return folder / "run"


def job(folder, encoder, heads=HEADS, rows=pairs, **trainer):
    task = {
        "train": tiny.write_rows(folder / "pairs.jsonl", rows(60, 0)),
        "dev": tiny.write_rows(folder / "dev.jsonl", rows(60, 1)),
        "reader": {"text": "a", "text_pair": "b"},
        "heads": {head: dict(keys) for head, keys in heads.items()},
    }
    made = {"backbone": str(encoder), "output": folder / "run", "tasks": {"pairs": task}}
    return made | {"trainer": trainer}


def triples(count, seed):
    rows = pairs(2 * count, seed)
    return [good | {"worse": bad["b"]} for bad, good in zip(rows[::2], rows[1::2], strict=True)]


def is_apart(run):
    return palm.load(run).codecs["pairs"].reader.bi_encoder


@pytest.fixture(scope="module")
def run(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("pairs")
    heads = HEADS | {"fit": {"type": "match", "label": "same"}}
    palm.train(job(folder, encoder, heads, steps=4, keep_model="last"))
    return folder / "run"


def test_a_head_starts_as_the_cosine_of_an_embed_head(encoder, tmp_path):
    palm.train(job(tmp_path, encoder, **STILL))
    long = {"a": " ".join(tiny.FILLERS * 40), "b": "fly to rome"}
    rows = [*pairs(12, 2), long]
    values = [one["alike"]["value"] for one in palm.load(tmp_path / "run").predict(rows)]
    embed = job(tmp_path, encoder, {"v": {"type": "embed", "label": "alike"}}, **STILL)
    palm.train(embed, overwrite=True)
    cosines = [one["v"]["similarity"] for one in palm.load(tmp_path / "run").predict(rows)]
    assert pearsonr(values, cosines)[0] == pytest.approx(1, abs=1e-5)


def test_the_start_is_fitted_to_the_cosines_of_whole_long_texts(encoder, tmp_path):
    def rows(count, seed):
        return [row | {key: f"{row[key]} " * 3 for key in "ab"} for row in pairs(count, seed)]

    made = job(tmp_path, encoder, {"alike": HEADS["alike"]}, rows, steps=0)
    palm.train(made, "tasks.pairs.reader.max_length=6", "tasks.pairs.reader.bi_encoder=true")
    train = rows(60, 0)
    values = [one["alike"]["value"] for one in palm.load(tmp_path / "run").predict(train)]
    # A least-squares line leaves no error in the mean.
    assert np.mean(values) == pytest.approx(np.mean([row["alike"] for row in train]), abs=0.01)


def test_weak_labels_alone_start_a_bi_encoder(encoder, tmp_path):
    made = job(tmp_path, encoder, **STILL)
    made["tasks"]["pairs"]["weak"] = made["tasks"]["pairs"].pop("train")
    assert palm.train(made)["dev"]["alike"]["pearson"] > 0.7 and is_apart(tmp_path / "run")


def test_a_student_with_no_labels_starts_from_its_teachers_answers(run, encoder, tmp_path):
    heads = {name: keys | {"teacher": {"model": str(run)}} for name, keys in HEADS.items()}
    made = job(tmp_path, encoder, heads, **STILL)
    made["tasks"]["pairs"]["unlabelled"] = made["tasks"]["pairs"].pop("train")
    dev = palm.train(made)["dev"]
    assert dev["alike"]["pearson"] > 0.7 and dev["same"]["accuracy"] > 0.8
    assert is_apart(tmp_path / "run")
    palm.train(made, resume=True)


def test_training_that_ruins_the_start_is_not_kept(encoder, tmp_path, caplog):
    made = job(tmp_path, encoder, steps=4, learning_rate=1.0, head_learning_rate=5.0)
    results = palm.train(made)
    assert results["model_step"] == 0 and results["dev"]["alike"]["pearson"] > 0.7
    assert "untrained cosine" not in caplog.text
    palm.train(made, "trainer.keep_model=last", overwrite=True)
    assert "'alike' ends with pearson" in caplog.text


def test_a_weak_cosine_is_not_trained_without_dev_rows(encoder, tmp_path, caplog):
    def rows(count, seed):
        made = enumerate(pairs(2 * count, seed))
        return [row | {"alike": 4 - row["alike"]} if at % 5 == 0 else row for at, row in made]

    made = job(tmp_path, encoder, {"alike": HEADS["alike"]}, rows)
    del made["tasks"]["pairs"]["dev"]
    assert palm.train(made)["steps"] == 0 and "kept with no training" in caplog.text
    assert palm.load(tmp_path / "run").evaluate(pairs(60, 1))["alike"]["pearson"] > 0.7
    assert palm.train(made, "trainer.steps=2", overwrite=True)["steps"] == 2


def test_the_loss_is_that_of_the_answers(encoder, tmp_path):
    reader = tiny.reader(tmp_path, text="a", text_pair="b", bi_encoder=True, max_length=8)
    rows = [row | {"a": f"{row['a']} {row['a']}"} for row in pairs(4, 0)] + pairs(4, 1)
    task = palm.Task("pairs", reader, {"alike": palm.Regress("alike")}, train=rows, dev=rows)
    trainer = palm.Trainer(tiny.backbone(), task, batch_size=8, head_start="random", **STILL)
    wanted = (trainer.evaluate()["alike"]["rmse"] / task.heads["alike"].target.scale) ** 2
    assert next(trainer.updates()).loss == pytest.approx(wanted, rel=1e-4)


def test_a_label_that_one_text_decides_keeps_the_pair_joined(encoder, tmp_path):
    def rows(count, seed):
        draw = random.Random(seed)
        made = zip(pairs(count, seed), draw.choices(["good", "bad"], k=count), strict=True)
        return [row | {"a": f"{mood} {mood} {mood}", "same": mood} for row, mood in made]

    palm.train(job(tmp_path, encoder, {"same": HEADS["same"]}, rows, steps=1))
    assert not is_apart(tmp_path / "run")


def test_a_pairwise_head_starts_from_the_cosine_and_learns(encoder, tmp_path):
    made = job(tmp_path, encoder, PAIRWISE, triples, steps=8, log_every=1)
    assert palm.train(made)["dev"]["rank"]["accuracy"] > 0.9 and is_apart(tmp_path / "run")
    log = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    # Against the pair itself, or another row's, the loss would be about the margin.
    assert np.mean([line["loss"] for line in log if "loss" in line]) < 0.3
    [answer] = palm.load(tmp_path / "run").predict([{"a": "fly to rome", "b": "fly to rome"}])
    assert list(answer["rank"]) == ["score"] and answer["rank"]["score"] > 0.5


@pytest.mark.parametrize("flags", [["paddle"], ["onnx"], ["onnx", "--int8"]])
def test_a_bundle_answers_the_same(run, tmp_path, flags):
    assert is_apart(run)
    assert tiny.cli("export", run, tmp_path / "bundle", "--format", *flags).status == 0
    rows = [*pairs(5, 2), {"a": "rome", "b": ""}, {"a": "rome", "b": "rome"}]
    ours, theirs = (palm.load(one).predict(rows) for one in (tmp_path / "bundle", run))
    near = 0.2 if flags[1:] else 1e-3
    assert ours == json.loads(
        json.dumps(theirs), parse_float=lambda text: pytest.approx(float(text), abs=near)
    )


def test_the_server_needs_both_texts(run):
    pytest.importorskip("fastapi")
    from tests.serving.running import serving

    row, model = pairs(1, 2)[0], palm.load(run)
    with serving(model) as client:
        assert client({"inputs": [{"a": "rome"}]})[0] == 422
        [answer] = client({"inputs": [row]})[1]["predictions"]
    assert answer["alike"] == pytest.approx(model.predict([row])[0]["alike"])


def test_resuming_and_the_runs_own_job_end_at_the_same_weights(encoder, tmp_path):
    made = job(tmp_path, encoder, steps=4, save_every=2, keep_model="last")
    crash(made, 3)
    palm.train(made, resume=True)
    palm.train(tmp_path / "run/job.yaml", resume=True)
    palm.train(tmp_path / "run/job.yaml", f"output={tmp_path / 'again'}")
    files = [tmp_path / run / "model/model.safetensors" for run in ("run", "again")]
    assert files[0].read_bytes() == files[1].read_bytes() and is_apart(tmp_path / "again")


def test_a_kept_head_stays_apart_and_can_be_shared(run, encoder, tmp_path):
    made = job(tmp_path, encoder, steps=0) | {"start_from": str(run), "backbone": {}}
    heads = {"too": HEADS["alike"] | {"share": "alike"}}
    made["tasks"]["more"] = made["tasks"]["pairs"] | {"heads": heads}
    after, before = palm.train(made)["dev"], json.loads((run / "results.json").read_text())["dev"]
    assert after["too"] == after["alike"] == pytest.approx(before["alike"])
    with pytest.raises(palm.PalmError, match="`reader.bi_encoder` stays True"):
        palm.train(made, "tasks.pairs.reader.bi_encoder=false", overwrite=True)


def test_a_task_that_is_added_is_read_apart_too(encoder, tmp_path):
    made = job(tmp_path, encoder, steps=1) | {"extend": str(encoder), "backbone": {}}
    assert palm.train(made)["dev"]["alike"]["pearson"] > 0.7 and is_apart(tmp_path / "run")


@pytest.mark.parametrize(
    ("head", "why"),
    [
        ({"type": "multilabel", "label": "same"}, "is for regress, classify and match"),
        (HEADS["alike"] | {"likeness": True}, "needs its two texts in one window"),
    ],
)
def test_a_head_that_cannot_be_read_apart_is_refused(encoder, tmp_path, head, why):
    with pytest.raises(palm.PalmError, match=why):
        palm.train(job(tmp_path, encoder, {"h": head}), "tasks.pairs.reader.bi_encoder=true")
