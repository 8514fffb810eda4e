"""Writing files and folders whole or not at all, and telling later whether they are intact."""

import ctypes
import errno
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from palm.errors import PalmError

MAX_MANIFEST_BYTES = 64 << 20
_MANIFESTS = ("palm.json", "checkpoint.json")
_AT_WORKING_FOLDER, _RENAME_EXCHANGE = -100, 2


class DamagedError(PalmError):
    """A stored file is missing, cut or altered."""

    def __init__(self, fact: str, fix: str = "") -> None:
        super().__init__(f"{fact} {fix}".rstrip())
        self.fact = fact


@contextmanager
def writing_folder(folder: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `folder` if the block ends well."""
    # Resolved, so that a link keeps pointing at the folder and "." has a name.
    place = folder.resolve()
    draft = _draft_of(place)
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        yield draft
        _check_replaceable(folder, draft)
        for path in [*draft.rglob("*"), draft]:
            sync(path)
        _put_in_place(draft, place)
        sync(place.parent)
    except OSError as error:
        raise unwritable(folder, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    draft = _draft_of(path)
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        sync(draft)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise unwritable(path, error) from error


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")


def remove(path: Path) -> None:
    """Delete a file or folder; a folder first loses its name, so that no half of it is found."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(_draft_of(path)))
    else:
        path.unlink(missing_ok=True)


def tidy(folder: Path) -> None:
    """Undo what a killed process left half done in a folder that nobody else is writing."""
    for path in list(folder.glob(".*")):
        if aside := re.fullmatch(r"\.(.+)\.\d+\.(draft|previous)", path.name):
            if aside[2] == "previous" and not (folder / aside[1]).exists():
                path.rename(folder / aside[1])
            elif path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, would outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Some network file systems cannot sync a folder.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


def seal(folder: Path, name: str, manifest: Mapping[str, Any]) -> None:
    """Write a folder's manifest, with a checksum of each other file and of the manifest itself."""
    files = {
        path.relative_to(folder).as_posix(): file_checksum(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path != folder / name
    }
    sealed = json.loads(json.dumps({**manifest, "files": files}))
    text = json.dumps({**sealed, "checksum": _checksum(sealed)}, indent=2, ensure_ascii=False)
    (folder / name).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def read_sealed(path: Path, *, version: int) -> dict[str, Any]:
    """The manifest at `path`, which `verify` has yet to check against its folder."""
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise ValueError(f"it is over {MAX_MANIFEST_BYTES >> 20} MB")
        manifest = json.loads(path.read_text(encoding="utf-8"))
        written = manifest["format_version"]
        if not isinstance(written, int) or written < 1:
            raise ValueError(f"its format_version is {written!r}")
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, f"it cannot be read ({error})") from error
    if written > version:
        raise PalmError(
            f"{path} has format version {written}, newer than the {version} that this palm reads. "
            "Upgrade palm."
        )
    return manifest


def verify(path: Path, manifest: Mapping[str, Any]) -> None:
    """Check that the manifest at `path`, and each file that it lists, is as it was sealed."""
    if not isinstance(manifest.get("files"), dict):
        raise damaged(path, "it lists no files")
    files = {inside(path.parent, name): digest for name, digest in manifest["files"].items()}
    if manifest.get("checksum") != _checksum(manifest):
        raise damaged(path, "it was altered, as its checksum shows")
    for file, digest in files.items():
        if not file.is_file():
            raise damaged(file, "it is missing")
        if file_checksum(file) != digest:
            raise damaged(file, "it was cut or altered, as its checksum shows")


def inside(folder: Path, name: str) -> Path:
    """The file that a manifest names, which must lie in the manifest's folder."""
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or ":" in name or "\0" in name:
        raise DamagedError(f"{folder} names the path {name!r}, outside itself, and is refused.")
    return folder / relative


def damaged(
    path: Path, why: str, fix: str = "Copy it again from where it was made."
) -> DamagedError:
    return DamagedError(f"{path} is damaged: {why}.", fix)


def unwritable(path: Path, error: OSError) -> PalmError:
    return PalmError(
        f"{path} cannot be written: {error.strerror or error}. What was there before is intact. "
        "Free some space or choose another folder."
    )


def file_checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _checksum(manifest: Mapping[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.draft")


def _check_replaceable(folder: Path, draft: Path) -> None:
    """Replacing a folder deletes all that is in it, so it must be an earlier one of its kind."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise PalmError(f"{folder} is a file. Name a folder.")
    old, new = ({path.name for path in side.iterdir()} for side in (folder, draft))
    if old - new and not old & new & set(_MANIFESTS):
        raise PalmError(
            f"{folder} holds {min(old - new)}, which writing there would delete. "
            "Name a new or empty folder."
        )


def _put_in_place(draft: Path, folder: Path) -> None:
    if not folder.exists():
        draft.rename(folder)
    elif not _exchange(draft, folder):
        previous = folder.rename(_draft_of(folder).with_suffix(".previous"))
        draft.rename(folder)
        shutil.rmtree(previous)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here = _AT_WORKING_FOLDER
    return bool(rename and rename(here, bytes(one), here, bytes(other), _RENAME_EXCHANGE) == 0)
