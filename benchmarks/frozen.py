"""palm's probe and picking beside scikit-learn's and small-text's, on the same frozen vectors.

    pip install small-text
    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.frozen [unlabelled] [weak] [picking]

Results are kept in runs/frozen. palm has no settings and sees no dev rows. Each peer gets its best
settings as judged on the scored rows of the first draw, which flatters it.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.samples import ENCODER, ROOT, SETS
from palm.model.frozen import frozen_vectors
from palm.supervision.picking import pick_covering, weigh_by_uncertainty
from palm.supervision.probe import Labelled, Probe, fit_probe
from palm.targets.spelling import as_words

DRAWS = range(3)
PUBLIC = {
    "clinc150": replace(SETS["clinc150"], by_class=False, scored="clinc150/test.tsv"),
    "atis_intents": SETS["atis_intents"],
    "sst2": SETS["sst2"],
}
FEW = [(name, size) for name in ("atis_intents", "sst2") for size in (100, 300)]
WRONG = 0.25
WEAK_ROWS = 5000


class Data(NamedTuple):
    train: Labelled
    scored: Labelled
    names: np.ndarray

    def shuffled(self, draw: int) -> Labelled:
        return self.train.take(np.random.default_rng(draw).permutation(len(self.train.ids)))

    def fit(self, gold: Labelled, **more: Any) -> Probe:
        return fit_probe(gold, classes=len(self.names), names=self.names, **more)

    def accuracy(self, probe: Probe) -> float:
        return self.share_right((self.scored.vectors @ probe.weight + probe.bias).argmax(axis=1))

    def share_right(self, ids: np.ndarray) -> float:
        return float((ids == self.scored.ids).mean())


@cache
def load(name: str) -> Data:
    public = replace(PUBLIC[name], scored_rows=sys.maxsize)
    train, scored = public.sample(sys.maxsize, 0), public.held_out()
    ids = {label: at for at, label in enumerate(sorted({row["label"] for row in train}))}
    texts = [*(row["text"] for row in train + scored), *map(as_words, ids)]
    reader, source = palm.Reader(palm.Tokenizer.load(ENCODER)), palm.Source(name)
    examples = reader.encode([palm.Row({"text": text}, source, 0) for text in texts])
    windows = [example.windows[0] for example in examples]
    vectors = frozen_vectors(palm.load_backbone(ENCODER), reader, windows)
    rows = Labelled(vectors, np.array([ids.get(row["label"], -1) for row in train + scored]))
    ends = len(train), len(rows.ids)
    return Data(rows.take(slice(ends[0])), rows.take(slice(*ends)), vectors[ends[1] :])


_chosen: dict[tuple[str, int, str], Any] = {}


def at_its_best(case: tuple[str, int, str], score: Callable[[Any], float], grid: list) -> float:
    """The best of the grid on a case's first draw, and that setting on the later ones."""
    scores = {setting: score(setting) for setting in _chosen.get(case, grid)}
    _chosen[case] = [max(scores, key=scores.__getitem__)]
    return max(scores.values())


def unlabelled(name: str, size: int, draw: int, _: Path) -> Result:
    """The peers get each label's name as one more labelled row."""
    data = load(name)
    rows = data.shuffled(draw)
    gold, texts = rows.take(slice(size)), rows.vectors[size:]
    probe, seconds = timed(partial(data.fit, gold, unlabelled=texts, seed=draw))
    centre, named = rows.vectors.mean(axis=0), np.arange(len(data.names))
    scored = normalize(data.scored.vectors - centre)
    names = normalize(data.names - data.names.mean(axis=0))
    vectors = np.concatenate([names, normalize(rows.vectors - centre)])
    ids = np.concatenate([named, gold.ids, np.full(len(texts), -1)])

    def self_training(setting: tuple[float, float]) -> float:
        regression = LogisticRegression(C=setting[0], tol=1e-3)
        peer = SelfTrainingClassifier(regression, threshold=setting[1], max_iter=3)
        return data.share_right(peer.fit(vectors, ids).predict(scored))

    # Its own `knn` kernel is directed, which does worse, and would search again for each setting.
    nearest = kneighbors_graph(np.concatenate([vectors, scored]), 10)
    edges = sparse.csr_matrix(nearest + nearest.T)

    def spreading(alpha: float) -> float:
        peer = LabelSpreading(lambda *_: edges.copy(), alpha=alpha)
        peer.fit(
            np.concatenate([vectors, scored]), np.pad(ids, (0, len(scored)), constant_values=-1)
        )
        return data.share_right(peer.transduction_[len(ids) :])

    grid = [(c, threshold) for c in (10, 100) for threshold in (0.3, 0.6, 0.9)]
    return {
        "palm, without": data.accuracy(data.fit(gold)),
        "palm": data.accuracy(probe),
        "SelfTrainingClassifier": at_its_best((name, size, "self"), self_training, grid),
        "LabelSpreading": at_its_best((name, size, "spread"), spreading, [0.2, 0.8, 0.95, 0.99]),
        "palm's seconds": seconds,
    }


def weak(name: str, errors: str, draw: int, _: Path) -> Result:
    """A quarter of the weak labels are another class: any, or for a region of texts the next."""
    data, rng = load(name), np.random.default_rng(draw)
    rows, classes = data.shuffled(draw), len(data.names)
    gold, rest = rows.take(slice(200)), rows.take(slice(200, 200 + WEAK_ROWS))
    if errors == "uniform":
        order, shift = rng.random(len(rest.ids)), rng.integers(1, classes, len(rest.ids))
    else:
        order, shift = rest.vectors @ rng.normal(size=rest.vectors.shape[1]), np.ones_like(rest.ids)
    noisy = rest._replace(ids=(rest.ids + shift * (order < np.quantile(order, WRONG))) % classes)
    pooled = Labelled(*map(np.concatenate, zip(gold, noisy, strict=True)))
    return {
        "gold": data.accuracy(data.fit(gold)),
        "weak": data.accuracy(data.fit(noisy)),
        "in one file": data.accuracy(data.fit(pooled)),
        "palm": data.accuracy(data.fit(gold, weak=noisy, seed=draw)),
    }


def picking(name: str, size: int, draw: int, _: Path) -> Result:
    """Every side trains palm's probe. In two rounds, the first half trains the picking model."""
    import small_text

    data = load(name)
    rows, half = data.shuffled(draw), size // 2
    every = np.arange(len(rows.ids))

    def margins_after(first: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        probe = data.fit(rows.take(first))
        probabilities = softmax(rows.vectors @ probe.weight + probe.bias, axis=1)
        best = np.sort(probabilities, axis=1)
        return np.setdiff1d(every, first), probabilities, best[:, -1] - best[:, -2]

    covering = np.array(pick_covering(rows.vectors, size))
    first = covering[:half]
    rest, _probabilities, margins = margins_after(first)
    weights = weigh_by_uncertainty([1 - margins[rest]], half)
    rest, weights = rest[weights > 0], weights[weights > 0]
    second = pick_covering(rows.vectors[rest], half, weights=weights, labelled=rows.vectors[first])
    picks = {"random": every[:size], "palm, one round": covering}
    picks["palm, two rounds"] = np.concatenate([first, rest[second]])

    rest, probabilities, _margins = margins_after(first := every[:half])
    model = SimpleNamespace(predict_proba=lambda _: probabilities)
    dataset = small_text.SklearnDataset(rows.vectors, rows.ids, target_labels=np.unique(rows.ids))
    embedded = {"embeddings": rows.vectors[np.concatenate([rest, first])]}
    for strategy, more in {
        "BreakingTies": {},
        "LeastConfidence": {},
        "PredictionEntropy": {},
        "EmbeddingKMeans": embedded,
        "LightweightCoreset": embedded,
    }.items():
        np.random.seed(draw)
        query = getattr(small_text, strategy)().query
        picks[strategy] = np.append(
            first, query(model, dataset, rest, first, rows.ids[first], half, **more)
        )

    result = {side: data.accuracy(data.fit(rows.take(own))) for side, own in picks.items()}
    peer = max(list(picks)[3:], key=result.__getitem__)
    for side, own in {**{s: picks[s] for s in list(picks)[1:3]}, "best peer": picks[peer]}.items():
        if name == "clinc150":
            probe = data.fit(rows.take(own), unlabelled=np.delete(rows.vectors, own, 0), seed=draw)
            result[f"{side}, with the text"] = data.accuracy(probe)
    return result


CASES: dict[str, tuple[Callable[..., Result], list[tuple[str, Any]]]] = {
    "unlabelled": (unlabelled, [("clinc150", 0), ("clinc150", 200), *FEW]),
    "weak": (weak, [(name, errors) for name in PUBLIC for errors in ("uniform", "regional")]),
    "picking": (picking, [("clinc150", 400), *FEW]),
}


def main() -> None:
    warnings.simplefilter("ignore")  # The peers tell of each fit that stops at its limit.
    ledger = Ledger(ROOT / "runs" / "frozen")
    for part in sys.argv[1:] or CASES:
        measure, cases = CASES[part]
        for name, setting in cases:
            # With no labels there is nothing to draw.
            runs = {
                f"{part}-{name}-{setting}-{draw}": draw for draw in DRAWS if setting or not draw
            }
            for run, draw in runs.items():
                ledger.fill(run, partial(measure, name, setting, draw))
            results = [result for run in runs if (result := ledger.read(run))]
            means = {side: round(fmean(one[side] for one in results), 3) for side in results[0]}
            print("MEAN", part, name, setting, means, flush=True)


if __name__ == "__main__":
    main()
