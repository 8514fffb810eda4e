"""How often `abstain: {accuracy: A}` keeps its promise: `python -m benchmarks.abstaining`.

Three logistic regressions on frozen vectors stand for a run's evaluations. A draw takes dev rows
from a pool, with replacement. They choose the best of the three, its temperature and its threshold,
and the whole pool then tells the true accuracy of what it answers.
"""

import sys
from dataclasses import replace
from statistics import fmean

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import palm
from benchmarks.samples import SETS, Rows, sentence_vectors
from palm.data.example import Example
from palm.targets import Classes
from palm.targets.confidence import DevRow, cuts

DRAWS = 200
STRENGTHS = (10, 30, 100)
CASES = {
    "clinc150": [(0.95, 300), (0.95, 1000), (0.98, 3000)],
    "sst2": [(0.85, 300), (0.85, 1000)],
}
"""The accuracy and the number of dev rows."""


def rows_of(name: str) -> tuple[Rows, Rows]:
    """The training rows and the pool."""
    if name == "clinc150":
        public = replace(SETS[name], scored="clinc150/test.tsv", scored_rows=sys.maxsize)
        return public.sample(750, 0), public.held_out()
    rows = SETS[name].sample(3000, 0)
    return rows[:500], rows[500:]


def models_on_pool(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each model's logits [models, N, K], and the labels [N]."""
    train, pool = rows_of(name)
    vectors = normalize(sentence_vectors([row["text"] for row in train + pool]))
    _, ids = np.unique([row["label"] for row in train + pool], return_inverse=True)
    seen, rest = slice(len(train)), slice(len(train), None)
    fits = (LogisticRegression(C=c, max_iter=300).fit(vectors[seen], ids[seen]) for c in STRENGTHS)
    return np.array([fit.predict_log_proba(vectors[rest]) for fit in fits]), ids[rest]


def one_draw(
    models: np.ndarray, ids: np.ndarray, accuracy: float, dev: np.ndarray
) -> list[tuple[bool, float]]:
    """Whether the promise holds and the share answered: by palm, and by dev's own accuracy."""
    logits = max(models, key=lambda one: (one[dev].argmax(axis=1) == ids[dev]).sum())
    target = Classes(labels=list(range(logits.shape[1])), abstain={"accuracy": accuracy})
    example = Example(palm.Row({}, palm.Source("pool"), 0), [], "text")
    target.calibrate([DevRow(str(ids[at]), [{"logits": logits[at]}], example) for at in dev])
    scores = softmax(logits / target.calibration["temperature"], axis=1).max(axis=1)
    right = logits.argmax(axis=1) == ids
    thresholds, answered, hits = cuts(scores[dev], right[dev])
    hopeful = thresholds[hits / answered >= accuracy].min(initial=2)
    kept = (scores >= least for least in (target.calibration["abstain_below"], hopeful))
    return [(right[rows].sum() >= accuracy * rows.sum(), rows.mean()) for rows in kept]


def main() -> None:
    print("| Set | Accuracy | Dev rows | Kept; answered | With no bound | Draws that answer none |")
    for name, cases in CASES.items():
        models, ids = models_on_pool(name)
        for accuracy, size in cases:
            devs = np.random.default_rng(0).integers(len(ids), size=(DRAWS, size))
            draws = np.array([one_draw(models, ids, accuracy, dev) for dev in devs])
            cells = [f"{kept:.1%}; {answered:.0%}" for kept, answered in draws.mean(axis=0)]
            silent = fmean(draws[:, 0, 1] == 0)
            print(f"| `{name}` | {accuracy} | {size:,} |", " | ".join(cells), f"| {silent:.0%} |")


if __name__ == "__main__":
    main()
