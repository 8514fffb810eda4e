"""The manifests of saved models and bundles, as earlier releases wrote them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

MODEL_VERSION = 3
EXPORT_LIST_VERSION = 2
"""Of the list of the files in an export for transformers."""


def upgrade_task(task: Mapping[str, Any], version: int) -> Mapping[str, Any]:
    """Before version 3, a head on a whole text read only its first window."""
    if version >= 3:
        return task
    options = {**task["reader"].get("options", {}), "truncate": True}
    return {**task, "reader": {**task["reader"], "options": options}}


def upgrade_provenance(manifest: Mapping[str, Any], folder: Path) -> Any:
    """Version 1 recorded none, but the run around such a model may have its dev scores."""
    if "provenance" not in manifest and folder.name == "model":
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            results = json.loads((folder.parent / "results.json").read_bytes())
            if results["model_step"] == manifest["step"]:
                return {"scores": {h: {"dev": _numbers(of)} for h, of in results["dev"].items()}}
    return manifest.get("provenance", {})


def _numbers(scores: Mapping[str, Any]) -> dict[str, float | None]:
    return {metric: None if score is None else float(score) for metric, score in scores.items()}
