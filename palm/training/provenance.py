"""What a run knows of its model's origin, data and scores."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from palm.backbones.backbone import Backbone
from palm.backbones.transformer import Transformer
from palm.datasets.corpus import Corpus
from palm.datasets.scoring import Scores
from palm.datasets.split import content_of
from palm.inference.manifest import Manifest
from palm.inference.provenance import Provenance
from palm.training.inheriting import Earlier
from palm.training.label_edits import chained
from palm.training.task import Task

_IN_HUB_CACHE = re.compile(r"models--([\w.-]+)/snapshots/([0-9a-f]{40})$")


def origin_of(backbone: Backbone, earlier: Earlier | None, tasks: Mapping[str, Task]) -> Provenance:
    origin = _with_kept_heads(earlier, tasks) if earlier else _of_encoder(backbone)
    return origin.model_copy(update={"trained_on": _trained_on(earlier, tasks)})


def _trained_on(earlier: Earlier | None, tasks: Mapping[str, Task]) -> dict[str, list[str]]:
    before = earlier.manifest.provenance.trained_on if earlier else {}
    sources, found = earlier.sources if earlier else {}, {}
    for task in tasks.values():
        files = task.corpus.file("train").files if "train" in task.corpus.files else []
        own = [checksum for file in files for checksum in content_of(file)]
        for head in task.heads:
            if checksums := sorted({*before.get(sources.get(head, ""), ()), *own}):
                found[head] = checksums
    return found


def _of_encoder(backbone: Backbone) -> Provenance:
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
    lineage = {"continued": True, "ancestors": [*origin.ancestors, earlier.checksum]}
    of_heads: dict[str, object] = {"renamed": {}, "rows": {}, "scores": {}}
    return origin.model_copy(update={"shrunk": shrunk, **lineage, **of_heads})


def _with_kept_heads(earlier: Earlier, tasks: Mapping[str, Task]) -> Provenance:
    """A head that learns nothing keeps its rows and, unless its labels are edited, its scores."""
    origin, saved = earlier.manifest.provenance, earlier.manifest.tasks
    task_of = {head: name for name, task in saved.items() for head in task.heads}
    renamed, rows, scores = {}, {}, {}
    for name, task in tasks.items():
        for head in [head for head in task.heads if head in earlier.sources]:
            old, edits = earlier.sources[head], getattr(task.heads[head].target, "edits", {})
            if names := chained(origin.renamed.get(old, {}), edits):
                renamed[head] = names
            if not task.has_training_rows:
                rows[name] = origin.rows.get(task_of[old], {})
                scores[head] = {} if edits else origin.scores.get(old, {})
    changes = {"renamed": renamed, "rows": rows, "scores": scores}
    return _following(earlier.manifest).model_copy(update=changes)


def record(
    origin: Provenance, tasks: Mapping[str, Task], by_split: Mapping[str, Scores]
) -> Provenance:
    """With this run's rows and scores, over those that `origin_of` has kept."""
    rows, scores = {}, {}
    for name, task in tasks.items():
        rows[name] = origin.rows.get(name, {}) | _sizes(task.corpus)
        for head in task.heads:
            own = {
                split: {k: float(v) if math.isfinite(v) else None for k, v in of[head].items()}
                for split, of in by_split.items()
                if head in of
            }
            scores[head] = origin.scores.get(head, {}) | own
    return origin.model_copy(update={"rows": rows, "scores": scores})


def _sizes(corpus: Corpus) -> dict[str, int]:
    taught = {"train": corpus.train, "weak": corpus.weak, "unlabelled": corpus.unlabelled}
    sizes = {split: len(rows) for split, rows in taught.items() if rows}
    return sizes | {split: len(held.examples) for split, held in corpus.held_out.items()}
