"""An embed head's metrics, against SciPy and a search by brute force."""

import numpy as np
import pytest
from scipy import stats

import palm
from palm.datasets.codec import Codec
from palm.targets.vectors import neighbours
from tests import tiny

WORDS = [word for word in tiny.VOCABULARY if word.isalpha()]


def predictor(folder, table, target, **keys):
    """Its vector for a text is the row of `table` for the first word."""
    reader = tiny.reader(folder, text="a", **keys)
    reader.bind({"near": target})
    return palm.Predictor(
        {"task": Codec(reader, {"near": target})},
        lambda inputs, _: {"near": {"vectors": table[inputs["input_ids"][:, 1]]}},
    )


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_SIMILARITIES", 100)
    drawn = np.random.default_rng(0).normal(size=(len(tiny.VOCABULARY), 3))
    return np.float32(drawn / np.linalg.norm(drawn, axis=1, keepdims=True))


def cosine(table, one, other):
    return float(table[tiny.VOCABULARY.index(one)] @ table[tiny.VOCABULARY.index(other)])


def rank(table, query, wanted, candidates):
    others = set(candidates) - {query} | wanted
    order = sorted(others, key=lambda text: -cosine(table, query, text))
    return 1 + min(map(order.index, wanted))


def metrics(ranks):
    return {"recall_at_1": np.mean(np.equal(ranks, 1)), "mrr": np.mean(1 / np.array(ranks))}


def test_scored_pairs_are_judged_as_scipy_does(tmp_path, table):
    draw = np.random.default_rng(1)
    pairs = [draw.choice(WORDS, 2, replace=False).tolist() for _ in range(50)]
    rows = [{"a": a, "b": b, "score": int(draw.integers(4))} for a, b in pairs]
    sides = [row["score"] for row in rows], [cosine(table, *pair) for pair in pairs]
    scores = predictor(tmp_path, table, palm.Vectors("score"), text_pair="b").evaluate(rows)
    assert scores["near"] == pytest.approx(
        {"spearman": stats.spearmanr(*sides)[0], "pearson": stats.pearsonr(*sides)[0]}
    )


def test_the_pairs_that_are_out_of_order_are_the_mistakes(tmp_path, table):
    others = sorted(WORDS[1:6], key=lambda word: cosine(table, WORDS[0], word))
    scores = zip(others, [10, 40, 30, 20, 50], strict=True)
    rows = [{"a": WORDS[0], "b": other, "score": score} for other, score in scores]
    model = predictor(tmp_path, table, palm.Vectors("score"), text_pair="b")
    assert [wrong.mistake for wrong in model.score(rows, mistakes=True)["near"].mistakes] == [
        (20, [WORDS[0], others[1]], ["40"], ["20"]),
        (20, [WORDS[0], others[3]], ["20"], ["40"]),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_any_partner_of_a_repeated_text_is_a_hit(tmp_path, table, seed):
    pairs = np.random.default_rng(seed).choice(WORDS, (40, 2)).tolist()
    seconds = [b for _, b in pairs]
    ranks = [rank(table, a, {y for x, y in pairs if x == a}, seconds) for a, _ in pairs]
    model = predictor(tmp_path, table, palm.Vectors(), text_pair="b")
    scores = model.evaluate([{"a": a, "b": b} for a, b in pairs])
    assert scores["near"] == pytest.approx(metrics(ranks))


def test_a_text_is_sought_among_the_others_of_the_whole_file(tmp_path, table):
    classes = {word: "xyz"[at % 3] for at, word in enumerate(WORDS[1:])} | {WORDS[0]: "lone"}
    texts = [*WORDS, *WORDS[:6]]
    rows = [{"a": text.upper(), "label": classes[text], "half": len(text) % 2} for text in texts]
    ranks = {
        text: rank(table, text, {w for w in WORDS if classes[w] == classes[text]} - {text}, texts)
        for text in WORDS[1:]
    }
    found = [ranks[text] for text in texts if text in ranks]
    scored = predictor(tmp_path, table, palm.Vectors()).score(rows, keep=["half"], mistakes=True)
    assert scored["near"].metrics() == pytest.approx(
        metrics(found) | {"searched": 1 - 2 / len(texts)}
    )
    even = [ranks[text] for text in texts if text in ranks and not len(text) % 2]
    assert scored["near"].by("half")["0"]["mrr"] == pytest.approx(metrics(even)["mrr"])
    assert len(scored["near"].mistakes) == sum(one > 1 for one in found) > 0
    for wrong in scored["near"].mistakes:
        text = wrong.mistake.texts[0].lower()
        nearest = max(set(WORDS) - {text}, key=lambda other: cosine(table, text, other))
        assert wrong.mistake[2:] == ([classes[text]], [classes[nearest]])


def test_equal_vectors_find_nothing(tmp_path):
    same = np.tile(np.float32([1, 0]), (len(tiny.VOCABULARY), 1))
    rows = [{"a": a, "b": b} for a, b in zip(WORDS[:4], WORDS[4:8], strict=True)]
    scores = predictor(tmp_path, same, palm.Vectors(), text_pair="b").evaluate(rows)
    assert scores["near"] == {"recall_at_1": 0, "mrr": 0.25}
