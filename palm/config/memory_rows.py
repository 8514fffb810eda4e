"""Rows that a program holds, in place of a file. Their libraries are known by shape alone."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any


class MemoryRows:
    """A copy of a list of mappings, a pandas frame or a `datasets.Dataset`, as plain values."""

    def __init__(self, data: Any) -> None:
        features: Any = {}
        if hasattr(data, "features") and hasattr(data, "with_format"):
            data, features = data.with_format(None), data.features or {}
        elif hasattr(data, "columns") and hasattr(data, "notna"):
            if not data.columns.is_unique:
                raise ValueError("has two columns of one name. Rename one.")
            data = data.astype(object).where(data.notna(), None).to_dict("records")
        if isinstance(data, Mapping):
            raise ValueError("should be files or rows, not a mapping. Of several splits, give one.")
        if isinstance(data, str | bytes) or not isinstance(data, Iterable):
            raise ValueError(f"should be a file, a list of files or rows, not {data!r}.")
        self.rows: list[dict[str, Any]] = []
        for number, row in enumerate(data, start=1):
            if not isinstance(row, Mapping):
                kind = type(row).__name__
                raise ValueError(f"should be all files or all rows, but item {number} is a {kind}.")
            self.rows.append(_plain(row, features))
        if not self.rows:
            raise ValueError("should not be empty.")

    def __str__(self) -> str:
        return f"<{len(self.rows):,} rows in memory>"

    def __deepcopy__(self, memo: Any) -> "MemoryRows":
        return self

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for row in self.rows:
            digest.update(json.dumps(row, default=str).encode())
        return digest.hexdigest()


def _plain(value: Any, feature: Any) -> Any:
    """With NaN as None, arrays as lists, and the ids of a `ClassLabel` as its names."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        inner = feature if isinstance(feature, Mapping) else {}
        return {str(key): _plain(item, inner.get(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, getattr(feature, "feature", feature)) for item in value]
    if isinstance(value, int) and (names := getattr(feature, "names", None)):
        return names[value] if value >= 0 else None
    return None if isinstance(value, float) and math.isnan(value) else value
