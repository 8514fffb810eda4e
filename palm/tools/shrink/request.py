"""What is to be shrunk, checked before any weights are loaded. No Paddle."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from palm.datasets.corpus import Corpus
from palm.errors import PalmError
from palm.files.folders import unwritable
from palm.inference.manifest import Manifest
from palm.tools.shrink.sources import Named, Origin, find_origins, read_rows


@dataclass(frozen=True)
class Request:
    manifest: Manifest
    out: Path
    max_drop: float
    epochs: float | None
    origins: dict[str, Origin]
    corpora: dict[str, Corpus]

    @classmethod
    def check(
        cls,
        model: Path,
        out: Path,
        *,
        max_drop: float,
        epochs: float | None,
        named: Named,
        overwrite: bool,
        allow_plugins: bool,
    ) -> "Request":
        if not 0 <= max_drop < math.inf:
            raise PalmError(f"--max-drop is {max_drop:g}. Give a number of points, 0 or more.")
        if epochs is not None and not 0 < epochs <= 1000:
            raise PalmError(f"--epochs is {epochs:g}. Give a number above 0, and at most 1,000.")
        manifest = Manifest.open(model, allow_plugins=allow_plugins)
        if manifest.backbone["type"] != "transformer":
            raise PalmError(
                f"The backbone of {manifest.folder} is a plug-in, whose layers palm cannot cut. "
                "Train a smaller model instead, with this one as each head's `teacher`."
            )
        _check_out(out, manifest.folder.resolve(), overwrite)
        _check_writable(out)
        origins = find_origins(manifest, named)
        return cls(manifest, out, max_drop, epochs, origins, read_rows(manifest, origins))


def _check_out(out: Path, model: Path, overwrite: bool) -> None:
    if out.resolve().is_relative_to(model) or model.is_relative_to(out.resolve()):
        raise PalmError(f"{out} overlaps the model in {model}. Name a folder of its own.")
    try:
        if not any(out.iterdir()):
            return
    except FileNotFoundError:
        return
    except NotADirectoryError:
        raise PalmError(f"{out} is a file, or lies in one. Name a folder.") from None
    except OSError as error:
        raise unwritable(out, error) from error
    if not _holds_a_shrunk_model(out):
        raise PalmError(f"{out} is not a shrunk model, so it is left alone. Name another folder.")
    if not overwrite:
        raise PalmError(f"{out} holds a shrunk model. Name another folder, or give --overwrite.")


def _check_writable(out: Path) -> None:
    """Now, and not once the first cut has been trained. A model is drafted beside its folder."""
    try:
        nearest = next(parent for parent in out.resolve().parents if parent.exists())
        TemporaryDirectory(prefix=".palm-", dir=nearest).cleanup()
    except OSError as error:
        raise unwritable(out, error) from error


def _holds_a_shrunk_model(out: Path) -> bool:
    """Not one that has been trained further, which is a run's."""
    with suppress(PalmError):
        if (found := Manifest.find(out)) and found.folder == out and found.kind == "model":
            shrunk = found.provenance.shrunk
            return shrunk is not None and not shrunk.trained_since
    return False
