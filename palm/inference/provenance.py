"""Where a model comes from and how it scored, as its manifest keeps it for the model card."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from palm.files.checksums import file_checksum

_OPTIONAL = ("ancestors", "renamed", "shrunk", "trained_on")
"""A manifest has these keys only if they are not empty."""


class Shrunk(BaseModel):
    """What `palm shrink` took away. Each pair is before and after."""

    model_config = ConfigDict(frozen=True)

    layers: tuple[int, int]
    units: tuple[int, int]
    words: tuple[int, int]
    scripts: list[str] | None = None
    """Those whose words are left, if others were dropped."""
    trained_since: bool = False

    @property
    def layers_are_cut(self) -> bool:
        """False if only words were dropped."""
        return self.layers[0] != self.layers[1] or self.units[0] != self.units[1]


class Provenance(BaseModel):
    """It holds no path and no time, so that equal runs give equal files."""

    model_config = ConfigDict(frozen=True)

    pretrained: bool | None = None
    """Whether the encoder began from pretrained weights; None if that was not recorded."""
    base: str | None = None
    """Their hub id."""
    revision: str | None = None
    continued: bool = False
    """Whether the run began from another model of palm's, which has seen other rows."""
    ancestors: list[str] = []
    """The checksums of the models that it comes from, oldest first."""
    renamed: dict[str, dict[str, str | None]] = {}
    """By head: the name that each label of an ancestor has now, or None if it was dropped."""
    shrunk: Shrunk | None = None
    trained_on: dict[str, list[str]] = {}
    """By head: the checksums of the training files of this version and of earlier ones."""
    rows: dict[str, dict[str, int]] = {}
    """By task and split."""
    scores: dict[str, dict[str, dict[str, float | None]]] = {}
    """By head, split and metric."""

    @model_serializer(mode="wrap")
    def _as_stored(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value or key not in _OPTIONAL}

    def of(self, tasks: Mapping[str, Sequence[str]]) -> "Provenance":
        """With only these tasks and their named heads."""
        heads = {head for of_task in tasks.values() for head in of_task}
        rows = {task: sizes for task, sizes in self.rows.items() if task in tasks}
        of_heads = {
            key: {head: value for head, value in getattr(self, key).items() if head in heads}
            for key in ("scores", "renamed", "trained_on")
        }
        return self.model_copy(update={"rows": rows, **of_heads})

    def heads_trained_on(self, data: object) -> list[str]:
        """If `data` is the name of a file: the heads that have learned from it, or from a copy."""
        if not (self.trained_on and isinstance(data, str | os.PathLike) and Path(data).is_file()):
            return []
        checksum = file_checksum(Path(data))
        return [head for head, files in self.trained_on.items() if checksum in files]
