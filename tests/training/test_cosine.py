import random

import numpy as np
import pytest
from scipy.spatial.distance import cosine

import palm
from palm.data.row import Row, Source
from palm.inference.manifest import Manifest
from palm.model.model import to_tensors
from tests import tiny
from tests.training.durable import crash

HEADS = {
    "alike": {"type": "regress", "label": "alike"},
    "same": {"type": "classify", "label": "same"},
}


def pairs(count, seed):
    """The second text repeats some of the first one's four words."""
    draw, rows = random.Random(seed), []
    for at in range(count):
        words, kept = draw.sample(tiny.VOCABULARY[7:], 8), at % 2 * 4
        texts = [" ".join(words[:4]), " ".join(words[4 - kept : 8 - kept])]
        rows.append({"a": texts[0], "b": texts[1], "alike": kept, "same": "yes" if kept else "no"})
    return rows


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    palm.train(tiny.job(folder, steps=0))
    return folder / "run"


def job(folder, encoder, name="run", **trainer):
    task = {
        "train": tiny.write_rows(folder / "pairs.jsonl", pairs(40, 0)),
        "dev": tiny.write_rows(folder / "dev.jsonl", pairs(200, 1)),
        "reader": {"text": "a", "text_pair": "b", "bi_encoder": False},
        "heads": {head: dict(keys) for head, keys in HEADS.items()},
    }
    return {
        "backbone": str(encoder),
        "output": folder / name,
        "tasks": {"pairs": task},
        "trainer": trainer,
    }


def with_cosine(run):
    heads = Manifest.open(run).heads()
    return [name for name, head in heads.items() if head.layer.options.get("likeness")]


def test_pair_heads_beat_chance_before_they_have_learned(encoder, tmp_path):
    still = {"steps": 1, "learning_rate": 0, "head_learning_rate": 0}
    scores = palm.train(job(tmp_path, encoder, **still))["dev"]
    assert scores["alike"]["pearson"] > 0.4
    assert scores["same"]["accuracy"] > 0.65
    at_random = job(tmp_path, encoder, head_start="random", **still)
    assert abs(palm.train(at_random, overwrite=True)["dev"]["alike"]["pearson"]) < 0.2
    assert not with_cosine(tmp_path / "run")


def test_the_cosine_is_between_the_two_texts_whatever_the_padding(encoder, tmp_path):
    palm.train(job(tmp_path, encoder, steps=1))
    predictor = palm.load(tmp_path / "run")
    model, reader = predictor.runtime.__self__, predictor.codecs["pairs"].reader
    rows = [{"a": "fly in rome", "b": "eat"}, {"a": "now", "b": "sleep in new york please"}]
    examples = reader.encode([Row(row, Source("pairs"), 1) for row in rows])
    batch = reader.pad([example.windows[0] for example in examples])
    read = model.features(to_tensors(batch), ["alike"])["alike"]
    tokens = read["tokens"].numpy()
    wanted = [
        1 - cosine(tokens[at, :cut].sum(axis=0), tokens[at, cut:end].sum(axis=0))
        for at, (cut, end) in enumerate([(5, 7), (3, 9)])
    ]
    np.testing.assert_allclose(model.heads["alike"].pair_cosine(read)[:, 0], wanted, atol=1e-5)


@pytest.mark.parametrize("form", ["paddle", "onnx"])
def test_a_bundle_answers_the_same(encoder, tmp_path, form):
    palm.train(job(tmp_path, encoder, steps=2))
    assert tiny.cli("export", tmp_path / "run", tmp_path / "bundle", "--format", form).status == 0
    values = [
        [answer["alike"]["value"] for answer in palm.load(tmp_path / one).predict(pairs(6, 2))]
        for one in ("run", "bundle")
    ]
    np.testing.assert_allclose(*values, atol=1e-3)


def test_resuming_and_the_runs_own_job_end_at_the_same_weights(encoder, tmp_path):
    made = job(tmp_path, encoder, steps=4, save_every=2)
    crash(made, 3)
    palm.train(made, resume=True)
    palm.train(tmp_path / "run/job.yaml", resume=True)
    palm.train(tmp_path / "run/job.yaml", f"output={tmp_path / 'again'}")
    assert with_cosine(tmp_path / "run") == list(HEADS)
    files = [tmp_path / run / "model/model.safetensors" for run in ("run", "again")]
    assert files[0].read_bytes() == files[1].read_bytes()


@pytest.mark.parametrize("had", [True, False])
def test_a_kept_head_reads_what_it_read(encoder, tmp_path, had):
    palm.train(job(tmp_path, encoder, steps=2), f"tasks.pairs.heads.alike.likeness={had}")
    reader = tiny.reader(tmp_path, text="a", text_pair="b")
    task = palm.Task("pairs", reader, {"alike": palm.Regress("alike")}, train=pairs(40, 0))
    trainer = palm.Trainer(palm.load_backbone(encoder), task, steps=1)
    trainer.start_from(tmp_path / "run", ["alike"])
    trainer.save(tmp_path / "kept")
    before, after = (palm.load(tmp_path / one).predict(pairs(4, 3)) for one in ("run", "kept"))
    assert [answer["alike"] for answer in before] == [answer["alike"] for answer in after]
    assert with_cosine(tmp_path / "kept") == ["alike"] * had


def test_a_kept_head_can_be_shared(encoder, tmp_path):
    made = job(tmp_path, encoder, steps=2)
    before = palm.train(made)["dev"]["alike"]
    heads = {"too": HEADS["alike"] | {"share": "alike"}}
    made["tasks"]["more"] = made["tasks"]["pairs"] | {"heads": heads}
    made |= {"start_from": made["output"], "output": tmp_path / "next"}
    del made["backbone"]
    after = palm.train(made, "trainer.steps=0")["dev"]
    assert after["too"] == after["alike"] == pytest.approx(before)


def test_likeness_is_refused_for_single_texts(tmp_path):
    with pytest.raises(palm.PalmError, match="`likeness` needs a `reader.text_pair`"):
        palm.train(tiny.job(tmp_path), "tasks.reviews.heads.mood.likeness=true")
