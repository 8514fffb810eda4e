"""What a head's evaluated rows tell beyond its scores, within fixed bounds."""

import heapq
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from palm.datasets.scoring import Scored, label_scores
from palm.readers.reader import Reader
from palm.targets.confidence import Judged, cuts, reliability, spread
from palm.targets.mistakes import LabelPair, Mistake
from palm.targets.protocols import FindsMistakes, PairsLabels, offers

MOST_LABELS = 500
MOST_CONFUSED_LABELS = 20
MOST_MISTAKES = 20
MOST_POINTS = 500
MOST_CUTS = 100
MOST_CHARACTERS = 240


def head_details(scored: Scored, reader: Reader) -> dict[str, Any]:
    target, source = scored.target, scored.examples[0].row.source
    details: dict[str, Any] = {
        "rows": len(scored.golds),
        "file": Path(source.name).name,
        "place": source.unit,
    }
    answered = list(zip(scored.golds, scored.predictions, strict=True))
    if offers(target, PairsLabels):
        pairs = scored.label_pairs()
        labels = [of | {"label": _clip(of["label"])} for of in label_scores(pairs)]
        details["unit"] = target.label_unit
        details |= {"labels": labels[:MOST_LABELS], "label_count": len(labels)}
        if labels and getattr(target, "exclusive_labels", True):
            details["confusion"] = _confusion(pairs)
    if points := list(map(list, scored.value_pairs())):
        details["points"] = points[:: -(-len(points) // MOST_POINTS)]
    if judged := scored.judged():
        details["confidence"] = _confidence(judged) | {
            "calibrated": "temperature" in target.calibration
        }
    if offers(target, FindsMistakes):
        mistakes = [
            (example.row.line, mistake)
            for example, row in zip(scored.examples, answered, strict=True)
            for mistake in target.find_mistakes(*row, example, reader)
        ]
        worst = heapq.nlargest(MOST_MISTAKES, mistakes, key=lambda item: item[1].size)
        details["mistakes"] = {
            "order": target.mistake_size,
            "count": len(mistakes),
            "worst": [_record(*item) for item in worst],
        }
    return details


def _confidence(judged: list[Judged]) -> dict[str, Any]:
    """Each bin's score, accuracy and count; each cut's share answered, accuracy and threshold."""
    thresholds, answered, hits = cuts(*np.array(judged, np.float64).T)
    points = np.column_stack([answered / len(judged), hits / answered, thresholds]).tolist()
    return {"bins": reliability(judged), "cuts": spread(points[::-1], MOST_CUTS)[::-1]}


def _confusion(pairs: Counter[LabelPair]) -> dict[str, Any]:
    """Counts by gold and prediction, for the labels with the most mistakes and the `rest`."""
    wrong, support = Counter[str | None](), Counter[str | None]()
    for (gold, guess), count in pairs.items():
        support[gold] += count
        for name in (gold, guess):
            wrong[name] += count * (gold != guess)
    names = sorted((n for n in wrong if n is not None), key=lambda n: (-wrong[n], -support[n], n))
    shown = sorted(names[:MOST_CONFUSED_LABELS], key=lambda name: (-support[name], name))
    rest = ["others"] * (len(names) > len(shown)) + ["none"] * (None in wrong)
    size = len(shown) + len(rest)
    places: dict[str | None, int] = {None: size - 1} | {name: i for i, name in enumerate(shown)}
    counts = [[0] * size for _ in range(size)]
    for (gold, guess), count in pairs.items():
        counts[places.get(gold, len(shown))][places.get(guess, len(shown))] += count
    return {"labels": [_clip(name) for name in shown], "rest": rest, "counts": counts}


def _record(line: int, mistake: Mistake) -> dict[str, Any]:
    lists = {key: getattr(mistake, key) for key in ("texts", "gold", "predicted")}
    kept = {
        key: [*map(_clip, items[:8]), *["…"] * (len(items) > 8)] for key, items in lists.items()
    }
    return {"line": line, "size": mistake.size, **kept}


def _clip(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - 1] + "…"
