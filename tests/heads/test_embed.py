"""An embed head's losses by hand, and its three kinds of data in a whole job."""

import json
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import logsumexp

import palm
from palm.job.reading import read_job
from palm.runtime import paddle
from palm.testing import check_head
from palm.tools.check.audit import audit
from palm.training.defaults import default_rate
from tests import tiny
from tests.training import durable

KINDS = {
    "classes": ({}, {"label": "intent"}),
    "scores": ({"text_pair": "other"}, {"label": "alike"}),
    "pairs": ({"text_pair": "verb"}, {}),
}


def rows(count, seed=0):
    made = tiny.rows(count + 1, seed)
    return [
        {
            **row,
            "verb": next(verb for verb in tiny.VERBS if verb in row["tokens"]),
            "other": other["text"],
            "alike": 10 * (row["intent"] == other["intent"]),
        }
        for row, other in pairwise(made)
    ]


def task_of(folder, kind, name="near", count=48):
    reader, head = KINDS[kind]
    return {
        "train": str(tiny.write_rows(folder / f"{name}.train.jsonl", rows(count))),
        "dev": str(tiny.write_rows(folder / f"{name}.dev.jsonl", rows(40, seed=1))),
        "reader": {"text": "text", **reader},
        "heads": {name: {"type": "embed", **head}},
    }


def job_of(folder, kind, count=48, **trainer):
    return tiny.job(folder, **trainer) | {"tasks": {"near": task_of(folder, kind, count=count)}}


def loss_of(vectors, **labels):
    tensors = {name: paddle.to_tensor(values) for name, values in labels.items()}
    loss = palm.Embed(temperature=0.5).loss({"vectors": paddle.to_tensor(vectors)}, tensors)
    return loss.sum.item(), loss.count.item()


def test_texts_that_are_the_same_or_paired_elsewhere_are_no_rivals():
    pairs = [(1, 2), (1, 3), (4, 2), (3, 5), (5, 4), (4, 5), (6, 7), (6, 7), (8, 9), (9, 1)]
    table = np.float32(np.random.default_rng(0).normal(size=(10, 4)))

    def miss(text, partner, side):
        known = {text} | {x for pair in pairs if text in pair for x in pair}
        rivals = [pair[side] for pair in pairs if pair[side] not in known]
        logits = table[[partner, *rivals]] @ table[text] / 0.5
        return logsumexp(logits) - logits[0]

    wanted = sum(miss(a, b, 1) + miss(b, a, 0) for a, b in pairs) / 2
    texts = np.ravel(pairs)
    # Identities that a float would confuse.
    assert loss_of(table[texts], identities=texts + 2**55) == pytest.approx((wanted, 10), rel=1e-5)


def test_a_pair_is_set_against_those_with_a_lower_score():
    scores = np.float32([3, 1, np.nan, 3, -200])
    vectors = np.float32(np.random.default_rng(0).normal(size=(10, 4)))
    logits = (vectors[::2] * vectors[1::2]).sum(axis=1) / 0.5
    wanted = sum(logsumexp([0, *(logits[scores < scores[at]] - logits[at])]) for at in (0, 1, 3, 4))
    given = np.column_stack([scores, np.full(5, np.nan, np.float32)]).ravel()
    assert loss_of(vectors, scores=given) == pytest.approx((wanted, 4), rel=1e-5)


def test_centres_start_at_the_mean_of_each_class(tmp_path):
    task = tiny.task(tmp_path, heads={"near": palm.Embed("intent")})
    trainer = palm.Trainer(tiny.backbone(), task, steps=1, learning_rate=0, head_learning_rate=0)
    trainer.fit(tmp_path / "run")
    answers = palm.load(tmp_path / "run").predict(tiny.rows(60))
    vectors = np.array([answer["near"]["vector"] for answer in answers])
    intents = np.array([row["intent"] for row in tiny.rows(60)])
    head = task.heads["near"]
    for label, centre in zip(head.target.labels, head.centres.numpy(), strict=True):
        mean = vectors[intents == label].mean(axis=0)
        np.testing.assert_allclose(centre, mean / np.linalg.norm(mean), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_learned_and_answers_a_single_text(tmp_path, kind):
    job = job_of(tmp_path, kind, count=400, learning_rate=5e-3)
    job["backbone"] |= {"dropout": 0.0, "layers": 1}
    scores = palm.train(job)["dev"]["near"]
    # With scores of two values, a perfect order has a correlation of about 0.85.
    assert scores["spearman"] > 0.8 if kind == "scores" else scores["recall_at_1"] > 0.9
    model = palm.load(job["output"])
    assert model.evaluate(job["tasks"]["near"]["dev"])["near"] == pytest.approx(scores, abs=1e-3)
    first, second = (answer["near"] for answer in model.predict(["fly in rome", "eat"]))
    assert list(first) == ["vector"]
    assert np.linalg.norm(first["vector"]) == pytest.approx(1)
    if column := KINDS[kind][0].get("text_pair"):
        [both] = model.predict([{"text": "fly in rome", column: "eat"}])
        assert both["near"]["pair_vector"] == pytest.approx(second["vector"], abs=1e-5)
        cosine = np.dot(first["vector"], second["vector"])
        assert both["near"]["similarity"] == pytest.approx(cosine, abs=1e-5)
    assert tiny.cli("report", job["output"]).status == 0
    assert audit(read_job(job, ()))["tasks"]["near"]["heads"]["near"]["labelled"] == 400


@pytest.mark.parametrize("kind", ["scores", "pairs"])
def test_check_head_takes_losses_that_compare_rows(kind):
    reader, head = KINDS[kind]
    graded = [row | {"alike": at} for at, row in enumerate(rows(8))]
    check_head(palm.Embed(head.get("label")), graded, text="text", **reader)


def test_a_vector_shares_the_pass_of_the_other_heads(tmp_path):
    job = tiny.job(tmp_path, steps=3)
    job["tasks"]["near"] = task_of(tmp_path, "pairs")
    job["tasks"]["travel"]["heads"]["topic"] = {"type": "embed", "label": "intent"}
    palm.train(job)
    model, passes = palm.load(job["output"]), []
    runtime = model.runtime
    model.runtime = lambda inputs, heads: passes.append(heads) or runtime(inputs, heads)
    model.predict(["fly in rome"])
    assert [set(heads) for heads in passes] == [{"intent", "slots", "topic", "mood", "near"}]


def job_of_all(folder, **trainer):
    job = tiny.job(folder, steps=6, log_every=1, **trainer)
    job["backbone"] |= {"layers": 1}
    return job | {"tasks": {kind: task_of(folder, kind, kind) for kind in KINDS}}


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    whole, broken = (job_of_all(tmp_path / name, save_every=2) for name in ("whole", "broken"))
    palm.train(whole)
    durable.crash(broken, 3)
    palm.train(broken, resume=True)
    assert durable.outcome(broken["output"]) == durable.outcome(whole["output"])


def test_a_short_run_finds_the_affinity_of_each_kind(tmp_path):
    matrix = palm.train(job_of_all(tmp_path, affinity=True))["affinity"]["matrix"]
    assert [row[at] for at, row in enumerate(matrix)] == pytest.approx([1, 1, 1])


def test_static_training_equals_eager(tmp_path):
    losses = []
    for static in (False, True):
        job = job_of_all(tmp_path / str(static), static=static, optimizer="sgd")
        job["backbone"] |= {"dropout": 0.0}
        palm.train(job)
        losses.append([one["loss"] for one in durable.records(job["output"]) if "task" in one])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_accumulating_equals_a_larger_batch_unless_it_warns(tmp_path, kind, caplog):
    losses = []
    for size, parts in [(8, 1), (4, 2)]:
        job = job_of(tmp_path / str(size), kind, steps=1, batch_size=size, accumulate=parts)
        job["backbone"] |= {"dropout": 0.0}
        palm.train(job, "trainer.log_every=1")
        losses.append(durable.records(job["output"])[0]["loss"])
    assert (losses[0] == pytest.approx(losses[1], rel=1e-4)) == (kind == "classes")
    assert ("only with the 3 others" in caplog.text) == (kind != "classes")


def test_it_extends_a_model_and_gains_classes(tmp_path, trained):
    job = job_of(tmp_path, "classes", steps=2)
    del job["backbone"]
    palm.train(job | {"extend": str(trained)})
    before, after = (palm.load(run).predict(["eat in oslo"])[0] for run in (trained, job["output"]))
    assert after.keys() - before.keys() == {"near"}
    assert after["intent"] == pytest.approx(before["intent"])
    job["tasks"]["near"]["heads"]["near"]["label"] = "mood"
    palm.train(job | {"start_from": job["output"], "output": str(tmp_path / "next")})
    assert len(palm.load(tmp_path / "next").codecs["near"].targets["near"].labels) == 5


@pytest.mark.parametrize("kind", KINDS)
def test_a_pretrained_encoder_is_moved_gently_and_shared_as_single_texts_are(
    tmp_path, trained, kind
):
    job = tiny.job(tmp_path) | {"trainer": {}, "start_from": {"model": str(trained), "heads": []}}
    del job["backbone"], job["tasks"]["travel"]
    job["tasks"]["near"] = task_of(tmp_path, kind, count=100)
    near, other = (audit(read_job(job, ()))["tasks"][name] for name in ("near", "reviews"))
    assert near["passes"] == 10
    assert near["training"]["learning_rate"] == default_rate(32, 2) / 2
    assert near["training"]["private_layers"] == other["training"]["private_layers"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_head_that_is_kept_or_shared_reads_as_it_did(tmp_path, kind):
    job = job_of(tmp_path, kind, steps=2)
    job["tasks"]["more"] = task_of(tmp_path, kind, "more")
    job["tasks"]["more"]["heads"]["more"]["share"] = "near"
    scores = palm.train(job)["dev"]
    del job["backbone"]
    job |= {"start_from": job["output"], "output": str(tmp_path / "next")}
    assert palm.train(job, "trainer.steps=0")["dev"] == scores


@pytest.mark.parametrize(
    ("was", "now", "message"),
    [("classes", "pairs", "texts with a class"), ("pairs", "classes", "a second text in 'verb'")],
)
def test_a_head_that_is_kept_for_another_kind_of_data_is_refused(tmp_path, was, now, message):
    first, job = job_of(tmp_path, was, steps=1), job_of(tmp_path / "next", now, steps=1)
    palm.train(first)
    del job["backbone"]
    with pytest.raises(palm.PalmError, match=f"{message}.*leave it out of `start_from.heads`"):
        palm.train(job | {"start_from": first["output"]})
    job["start_from"] = {"model": first["output"], "heads": []}
    assert "recall_at_1" in palm.train(job)["dev"]["near"]


def test_a_label_column_scores_the_pairs_and_another_is_not_passed_over(tmp_path):
    def train(column):
        job = job_of(tmp_path / column, "pairs", steps=1)
        data = [row | {column: row["alike"]} for row in rows(12)]
        job["tasks"]["near"] |= {"train": data, "dev": data}
        return palm.train(job)["dev"]["near"]

    assert "spearman" in train("label")
    with pytest.raises(palm.PalmError, match="`label: score`"):
        train("score")


@pytest.mark.parametrize(
    ("kind", "override", "message"),
    [
        ("pairs", "trainer.batch_size=1", "Raise `batch_size` to at least 2"),
        ("pairs", "tasks.near.heads.near.label=mood", "line 1: .*label as a score"),
        ("pairs", "tasks.near.heads.near.labels=[a, b]", "for texts with a class"),
        ("pairs", "tasks.near.heads.mood={type: classify, label: mood}", "a task of its own"),
        ("pairs", "tasks.near.reader.text_pair=null", "no column 'label'"),
        ("scores", "tasks.near.heads.near.label=alyke", "no column 'alyke'"),
        ("scores", 'tasks.near.train=[{"text": "a", "other": "i", "alike": 1}]', "no order"),
        ("classes", 'tasks.near.train=[{"text": "a", "intent": 1}]', "no two training rows"),
    ],
)
def test_mistakes_are_refused(tmp_path, kind, override, message):
    with pytest.raises(palm.PalmError, match=message):
        palm.train(job_of(tmp_path, kind), override)


def test_pairs_without_labels_are_drafted_and_their_vectors_written(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    pairs = [{"query": row["text"], "passage": f"{row['other']} now please"} for row in rows(60)]
    file, job = tiny.write_rows(tmp_path / "faq.jsonl", pairs), tmp_path / "job.yaml"
    assert "(embed)" in tiny.cli("init", file, "-o", job).stderr
    backbone = json.dumps(tiny.job(tmp_path)["backbone"])
    palm.train(job, f"backbone={backbone}", "trainer.steps=1")
    run, out = tmp_path / "runs/faq", tmp_path / "vectors.parquet"
    assert palm.load(run).codecs["faq"].reader.text == "query"
    (tmp_path / "texts.txt").write_text("fly in rome\neat, please\n")
    assert tiny.cli("predict", run, tmp_path / "texts.txt", "--output", out).status == 0
    answers = palm.load(run).predict(["fly in rome", "eat, please"])
    written = parquet.read_table(out)["embed.vector"].to_pylist()
    np.testing.assert_allclose(written, [answer["embed"]["vector"] for answer in answers])
