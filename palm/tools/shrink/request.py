"""What is to be shrunk, checked before any weights are loaded. No Paddle."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from palm.datasets.corpus import Corpus
from palm.errors import PalmError
from palm.files.folders import unwritable
from palm.inference.differences import check_max_drop
from palm.inference.manifest import Manifest
from palm.tools.shrink.data import Data


@dataclass(frozen=True)
class Request:
    manifest: Manifest
    out: Path
    max_drop: float
    epochs: float | None
    data: Data
    corpora: dict[str, Corpus]


@contextmanager
def checked_request(
    model: Path,
    out: Path,
    *,
    max_drop: float,
    epochs: float | None,
    files: Mapping[str, Sequence[str]],
    overwrite: bool,
    allow_plugins: bool,
) -> Iterator[Request]:
    """No other search can write `out` until the block ends."""
    check_max_drop(max_drop)
    if epochs is not None and not 0 < epochs <= 1000:
        raise PalmError(f"--epochs is {epochs:g}. Give a number above 0, and at most 1,000.")
    manifest = Manifest.open(model, allow_plugins=allow_plugins)
    if manifest.backbone.type != "transformer":
        raise PalmError(
            f"The backbone of {manifest.folder} is a plug-in, whose layers palm cannot cut. "
            "Train a smaller model instead, with this one as each head's `teacher`."
        )
    _check_out(out, manifest.folder.resolve(), overwrite=True)
    with _locking(out):
        # Again, as another search may have ended in between.
        _check_out(out, manifest.folder.resolve(), overwrite)
        data = Data.find(manifest, files)
        yield Request(manifest, out, max_drop, epochs, data, data.read())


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


@contextmanager
def _locking(out: Path) -> Iterator[None]:
    """The lock lies beside the folder, which each model that fits replaces."""
    place = out.resolve()
    lock = FileLock(place.with_name(f".{place.name}.shrinking"), timeout=0)
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise PalmError(f"Another `palm shrink` is writing {out}. Name another folder.") from None
    except OSError as error:
        raise unwritable(out, error) from error
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def _holds_a_shrunk_model(out: Path) -> bool:
    """Not one that has been trained further, which is a run's."""
    with suppress(PalmError):
        if (found := Manifest.find(out)) and found.folder == out and found.kind == "model":
            shrunk = found.provenance.shrunk
            return shrunk is not None and not shrunk.trained_since
    return False
