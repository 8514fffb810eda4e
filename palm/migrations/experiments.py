"""The records of comparisons and of tuning studies, as earlier releases wrote them."""

from collections.abc import Mapping
from typing import Any

from palm.migrations.runs import upgrade_identity

COMPARED_VERSION = 2
"""Of a compared run's `compared.json`, and of the comparison's `timing.json`."""
STUDY_VERSION = 1
"""Of `study.json`."""


def upgrade_compared(record: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 did not say which test files its scores were from, so they are computed anew."""
    return {**record, "scores": None} if record["format_version"] < 2 else dict(record)


def upgrade_study(terms: Mapping[str, Any]) -> dict[str, Any]:
    identity = terms["identity"]
    return {**terms, "identity": upgrade_identity(identity, identity["format_version"])}
