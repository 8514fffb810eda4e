"""The manifests of saved models and bundles, as earlier releases wrote them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

MODEL_VERSION = 2
MERGED_LABELS_VERSION = 3
"""Written only if a head has merged labels, so that older releases still open all other models."""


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
