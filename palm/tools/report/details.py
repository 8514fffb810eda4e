"""Keeping, as a run ends, what its evaluated rows tell beyond the scores, within fixed bounds."""

import hashlib
import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from palm.datasets.scoring import Scored, label_scores
from palm.files.folders import write_json
from palm.migrations.details import DETAILS_VERSION
from palm.readers.reader import Reader
from palm.targets.confidence import cuts, reliability, spread
from palm.targets.mistakes import LabelPair
from palm.targets.protocols import FindsMistakes, PairsLabels, offers
from palm.tools.report.files import DETAILS, short_names
from palm.tools.report.records import (
    Confidence,
    ConfusedPair,
    Confusion,
    Details,
    HeadDetails,
    LabelScores,
    Mistakes,
    WrongRow,
)
from palm.training.callbacks.callback import Callback

if TYPE_CHECKING:
    from palm.training.callbacks.callback import Training

log = logging.getLogger(__name__)

MOST_LABELS = 500
MOST_MATRIX_LABELS = 20
MOST_PAIRS = 200
MOST_ROWS_OF_A_PAIR = 20
MOST_MISTAKES = 1000
MOST_POINTS = 500
MOST_CUTS = 100
MOST_CHARACTERS = 600
MOST_ITEMS = 8


class Reporter(Callback):
    """Writes `details.json` into the run folder: confusions, scores per label and mistakes."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def on_end(self, trainer: "Training", results: dict[str, Any]) -> None:
        trainer.workers.lead(self._write, trainer, results)

    def _write(self, trainer: "Training", results: dict[str, Any]) -> None:
        details = Details()
        for split, by_head in trainer.scored.items():
            details.row_checksums[split] = {head: _checksum(one) for head, one in by_head.items()}
        for task in trainer.tasks.values():
            if task.heads.keys() & results["test"]:
                details.test_files.append(task.corpus.file("test").content())
            for head in task.heads:
                # Dev first: mistakes that have been studied no longer make a fair test.
                for split in [split for split in ("dev", "test") if head in results[split]][:1]:
                    scored = trainer.scored[split][head]
                    lower = filter(scored.target.lower_is_better, results[split][head])
                    details.lower_is_better[head] = list(lower)
                    try:
                        details.heads[head] = head_details(scored, task.corpus.reader, split)
                    except (LookupError, TypeError, ValueError, AttributeError) as error:
                        # A plug-in may extend a built-in target and answer in another form.
                        log.warning(f"The report has no details of head {head!r}: {error!r}")
        content = {"format_version": DETAILS_VERSION, **details.model_dump()}
        write_json(self.folder / DETAILS, content)


def head_details(scored: Scored, reader: Reader, split: str) -> HeadDetails:
    target, points = scored.target, scored.value_pairs()
    sources = list(dict.fromkeys(example.row.source.name for example in scored.examples))
    files = dict(zip(sources, short_names(list(map(Path, sources))), strict=True))
    details = HeadDetails(
        split=split,
        rows=len(scored.golds),
        files=list(files.values()),
        points=list(points[:: -(-len(points) // MOST_POINTS) or 1]),
        confidence=_confidence(scored),
    )
    wrong = _wrong_rows(scored, reader, files)
    if offers(target, FindsMistakes):
        worst = [row for _, row in wrong[:MOST_MISTAKES]]
        details.mistakes = Mistakes(order=target.mistake_size, count=len(wrong), worst=worst)
    if offers(target, PairsLabels) and (pairs := scored.label_pairs()):
        labels = sorted(label_scores(pairs), key=lambda one: one["f1"])
        details.unit, details.label_count = target.label_unit, len(labels)
        details.labels = [
            LabelScores.model_validate(one | {"label": _clip(one["label"])})
            for one in labels[:MOST_LABELS]
        ]
        if getattr(target, "exclusive_labels", True):
            details.confusion = _confusion(pairs) if len(labels) <= MOST_MATRIX_LABELS else None
            confused = Counter({pair: n for pair, n in pairs.items() if pair[0] != pair[1]})
            details.pair_count = len(confused)
            details.pairs = _commonest_pairs(confused, wrong, scored, target)
    return details


def _checksum(scored: Scored) -> str:
    """Not that of a file, whose rows are left out if they are also among the training rows."""
    rows = sorted(json.dumps(example.row, default=str) for example in scored.examples)
    return hashlib.sha256("".join(rows).encode()).hexdigest()


def _wrong_rows(
    scored: Scored, reader: Reader, files: dict[str, str]
) -> list[tuple[int, WrongRow]]:
    """Every mistake after the index of its row, the worst first."""
    target, found = scored.target, []
    if not offers(target, FindsMistakes):
        return []
    for at, example in enumerate(scored.examples):
        source, gold, answer = example.row.source, scored.golds[at], scored.predictions[at]
        for mistake in target.find_mistakes(gold, answer, example, reader):
            row = WrongRow(
                file=files[source.name],
                unit=source.unit,
                line=example.row.line,
                size=mistake.size,
                texts=_clip_all(mistake.texts),
                gold=_clip_all(mistake.gold),
                predicted=_clip_all(mistake.predicted),
            )
            found.append((at, row))
    return sorted(found, key=lambda item: -(item[1].size or 0))


def _commonest_pairs(
    confused: Counter[LabelPair],
    wrong: Sequence[tuple[int, WrongRow]],
    scored: Scored,
    target: PairsLabels,
) -> list[ConfusedPair]:
    rows: dict[LabelPair, list[WrongRow]] = defaultdict(list)
    for at, row in wrong:
        for pair in set(target.pair_labels(scored.golds[at], scored.predictions[at])):
            rows[pair].append(row)
    ranked = sorted(confused, key=lambda pair: (-confused[pair], str(pair)))
    return [
        ConfusedPair(
            gold=pair[0] and _clip(pair[0]),
            predicted=pair[1] and _clip(pair[1]),
            count=confused[pair],
            row_count=len(rows[pair]),
            rows=rows[pair][:MOST_ROWS_OF_A_PAIR],
        )
        for pair in ranked[:MOST_PAIRS]
    ]


def _confidence(scored: Scored) -> Confidence | None:
    if not (judged := scored.judged()):
        return None
    thresholds, answered, hits = cuts(*np.array(judged, np.float64).T)
    points = np.column_stack([answered / len(judged), hits / answered, thresholds]).tolist()
    return Confidence(
        calibrated="temperature" in scored.target.calibration,
        bins=reliability(judged),
        cuts=list(spread(points[::-1], MOST_CUTS)[::-1]),
    )


def _confusion(pairs: Counter[LabelPair]) -> Confusion:
    """The commonest label first."""
    labels = [one["label"] for one in label_scores(pairs)]
    has_none = any(None in pair for pair in pairs)
    names = labels + [None] * has_none
    return Confusion(
        labels=[_clip(label) for label in labels],
        rest=["no entity"] * has_none,
        counts=[[pairs[gold, predicted] for predicted in names] for gold in names],
    )


def _clip_all(texts: Sequence[str]) -> list[str]:
    return [*map(_clip, texts[:MOST_ITEMS]), *["…"] * (len(texts) > MOST_ITEMS)]


def _clip(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - 1] + "…"
