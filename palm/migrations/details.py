"""A run's `details.json`, as earlier releases wrote it."""

from collections.abc import Mapping
from typing import Any

from palm.migrations.runs import Identity

DETAILS_VERSION = 2

_REST = {"others": "other labels", "none": "no entity"}


def upgrade_details(details: dict[str, Any], identity: Identity) -> dict[str, Any]:
    if details["format_version"] > 1:
        return details
    tasks = {h: task for task in identity.get("tasks", {}).values() for h in task["heads"]}
    return {"heads": {h: _upgrade(one, tasks.get(h, {})) for h, one in details["heads"].items()}}


def _upgrade(head: dict[str, Any], task: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 names only the first of several files, so a mistake's own is unknown."""
    data = task.get(head["split"], {})
    data = task["train"] if isinstance(data, int | float) else data
    files = [head["file"], *["others"] * (len(data.get("content", ())) > 1)]
    place = {"file": "one of the files" if files[1:] else files[0], "unit": head["place"]}
    head["labels"] = sorted(head.get("labels", ()), key=lambda label: label["f1"])
    if confusion := head.get("confusion"):
        confusion["rest"] = [_REST[kind] for kind in confusion["rest"]]
    if mistakes := head.get("mistakes"):
        mistakes["worst"] = [place | one for one in mistakes["worst"]]
    return head | {"files": files}
