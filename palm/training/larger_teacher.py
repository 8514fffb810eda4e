"""A head's task on a larger encoder, which is trained only in order to label text."""

from typing import Any

from palm import hub
from palm.backbones.pretrained import load_backbone
from palm.heads.head import Start
from palm.heads.shared import Shared
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.training.recipe import Recipe, Request
from palm.training.task import Task

_SAME_SETTINGS = ("seed", "device", "threads", "precision", "kernels")


def request_for(encoder: str, recipe: Recipe, task: Task, name: str) -> Request:
    """It reads the same files, and holds out the same rows."""
    corpus, head = task.corpus, task.heads[name]
    backbone = load_backbone(encoder)
    keys = corpus.reader.options()
    keys["max_length"] = min(keys["max_length"], backbone.max_length or keys["max_length"])
    reader = type(corpus.reader)(Tokenizer.load(encoder), **keys)
    target = type(head.target)(**head.target.options() | _descriptions(head.target))
    layer = head.owner if isinstance(head, Shared) else head
    own = {k: v for k, v in task.written[name].items() if k not in ("init_from", "weight")}
    files: dict[str, Any] = {k: split for k, split in corpus.files.items() if k != "test"}
    files |= {"dev": corpus.dev_share} if corpus.dev_share else {}
    split = {"stratify": corpus.stratify, "split_by": corpus.split_by} if corpus.dev_share else {}
    larger = Task(task.name, reader, {name: type(layer)(target, **own)}, **files, **split)
    settings = {key: getattr(recipe.settings, key) for key in _SAME_SETTINGS}
    # A probe on a larger encoder's frozen vectors does about as well as fine-tuning on few rows.
    is_probed = recipe.starts[name] in (Start.PROBE, Start.SEMI_SUPERVISED_PROBE)
    settings |= {"steps": 0} if is_probed else {"self_training": False}
    if not is_probed:
        larger.corpus.files = {k: v for k, v in larger.corpus.files.items() if k != "unlabelled"}
    return Request(backbone, [larger], settings)


def check_encoder(encoder: str) -> None:
    """Refuse a mistyped name before any training."""
    hub.locate(encoder, weights=False)


def _descriptions(target: Any) -> dict[str, Any]:
    described = getattr(target, "descriptions", None)
    return {"labels": {name: described.get(name) for name in target.labels}} if described else {}
