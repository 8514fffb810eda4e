"""What a run knows of its model's origin, data and scores."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from palm.backbones.backbone import Backbone
from palm.backbones.transformer import Transformer
from palm.datasets.corpus import Corpus
from palm.datasets.scoring import Scores
from palm.inference.manifest import Manifest
from palm.inference.provenance import Provenance
from palm.training.inheriting import Earlier
from palm.training.task import Task

_IN_HUB_CACHE = re.compile(r"models--([\w.-]+)/snapshots/([0-9a-f]{40})$")


def origin_of(backbone: Backbone, earlier: Earlier | None) -> Provenance:
    if earlier:
        return _following(earlier.manifest)
    folder = getattr(backbone, "pretrained", None)
    if not isinstance(folder, Path):
        # A plug-in may have loaded weights by itself.
        return Provenance(pretrained=False if type(backbone) is Transformer else None)
    if saved := Manifest.find(folder):
        return _following(saved)
    if cached := _IN_HUB_CACHE.search(folder.as_posix()):
        return Provenance(pretrained=True, base=cached[1].replace("--", "/"), revision=cached[2])
    return Provenance(pretrained=True)


def _following(earlier: Manifest) -> Provenance:
    origin = earlier.provenance
    shrunk = origin.shrunk and origin.shrunk.model_copy(update={"trained_since": True})
    return origin.model_copy(update={"continued": True, "shrunk": shrunk})


def record(
    origin: Provenance, tasks: Mapping[str, Task], by_split: Mapping[str, Scores]
) -> Provenance:
    """A task that was carried over answers as it did, so it keeps its rows and scores."""
    rows, scores = {}, {}
    for name, task in tasks.items():
        rows[name] = origin.rows.get(name, {}) if task.is_carried else _sizes(task.corpus)
        for head in task.heads:
            own = {
                split: {k: float(v) if math.isfinite(v) else None for k, v in of[head].items()}
                for split, of in by_split.items()
                if head in of
            }
            scores[head] = origin.scores.get(head, {}) if task.is_carried else own
    return origin.model_copy(update={"rows": rows, "scores": scores})


def _sizes(corpus: Corpus) -> dict[str, int]:
    taught = {"train": corpus.train, "weak": corpus.weak, "unlabelled": corpus.unlabelled}
    sizes = {split: len(rows) for split, rows in taught.items() if rows}
    return sizes | {split: len(held.examples) for split, held in corpus.held_out.items()}
