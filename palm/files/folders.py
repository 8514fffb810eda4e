"""Writing files and folders whole or not at all."""

import ctypes
import errno
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from palm.errors import PalmError

_MANIFESTS = ("palm.json", "checkpoint.json")
_AT_WORKING_FOLDER, _RENAME_EXCHANGE = -100, 2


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


def unwritable(path: Path, error: OSError) -> PalmError:
    return PalmError(
        f"{path} cannot be written: {error.strerror or error}. What was there before is intact. "
        "Free some space or choose another folder."
    )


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
