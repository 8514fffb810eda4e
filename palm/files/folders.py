"""Writing files and folders whole or not at all."""

import ctypes
import errno
import logging
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from palm.errors import PalmError
from palm.files.foreign import carry_over
from palm.files.strict_json import strict_json

log = logging.getLogger(__name__)

_LOCK = ".lock"
_AT_WORKING_FOLDER, _RENAME_EXCHANGE = -100, 2


@contextmanager
def writing_folder(folder: Path, *, shared: bool = False) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `folder` if the block ends well.

    What others added to an earlier folder of its kind stays. Any other folder with files in it is
    refused, unless it is known to be `shared` with their owner.
    """
    # Resolved, so that a link keeps pointing at the folder and "." has a name.
    place = folder.resolve()
    try:
        with _workplace(place) as workplace:
            # Beside the folder, so that relative paths mean the same from both.
            draft = workplace.with_suffix(".new")
            draft.mkdir()
            keep_access(place, draft)
            yield draft
            if not (workplace / _LOCK).exists():
                raise PalmError(
                    f"The draft of {folder} was deleted while it was being written. What was there "
                    "before is intact. Try again."
                )
            for path in draft.rglob("*"):
                sync(path)
                keep_access(place / path.relative_to(draft), path)
            carry_over(folder, draft, shared=shared)
            sync(draft)
            with _staying_in(place):
                _put_in_place(draft, place)
            sync(place.parent)
    except OSError as error:
        raise unwritable(folder, error) from error


def write_text(path: Path, text: str) -> None:
    draft = _draft_of(path)
    try:
        draft.touch()
        keep_access(path, draft)
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        sync(draft)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise unwritable(path, error) from error


def write_json(path: Path, data: Any) -> None:
    write_text(path, strict_json(data, indent=2) + "\n")


def keep_access(old: Path, new: Path) -> None:
    """Let nobody read `new` who cannot read `old`, which it is to replace, if that exists."""
    if os.name != "posix" or not old.exists() or old.is_dir() != new.is_dir() or new.is_symlink():
        return
    before = old.stat()
    mode = stat.S_IMODE(before.st_mode) | (0o700 if new.is_dir() else 0o600)
    if before.st_gid != new.stat().st_gid:
        try:
            os.chown(new, -1, before.st_gid)
        except OSError:  # The user is not in that group, so theirs must not get its rights.
            mode &= ~0o070
    if mode != stat.S_IMODE(new.stat().st_mode):
        new.chmod(mode)


def remove(path: Path) -> None:
    """Delete a file or folder; a folder first loses its name, so that no half of it is found."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(_draft_of(path)))
    else:
        path.unlink(missing_ok=True)


def tidy(folder: Path, names: Iterable[str]) -> None:
    """Undo what killed processes left half done of these files and folders; "*" is any number."""
    wanted = "|".join(re.escape(name).replace(r"\*", r"\d+") for name in names)
    for path in sorted(folder.glob(".*")):
        aside = re.fullmatch(rf"\.({wanted})\.\d+\.(draft|new|previous)", path.name)
        if not aside or _is_in_use(path.with_suffix(".draft")):
            continue
        if aside[2] == "previous" and not (folder / aside[1]).exists():
            path.rename(folder / aside[1])
        elif path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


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


@contextmanager
def _workplace(place: Path) -> Iterator[Path]:
    """A hidden folder beside `place`, locked so that `tidy` can tell it from a dead process's."""
    tidy(place.parent, [place.name])
    workplace = _draft_of(place)
    workplace.mkdir(parents=True)
    try:
        with FileLock(workplace / _LOCK):
            yield workplace
    finally:
        for path in (workplace.with_suffix(".new"), workplace):
            shutil.rmtree(path, ignore_errors=True)


def _is_in_use(workplace: Path) -> bool:
    try:
        with FileLock(workplace / _LOCK, timeout=0) if workplace.is_dir() else nullcontext():
            return False
    except (Timeout, PermissionError):
        return True


@contextmanager
def _staying_in(place: Path) -> Iterator[None]:
    """If the working folder is replaced, move to the new one, or no relative path would open."""
    try:
        here = Path.cwd()
    except OSError:
        here = None
    yield
    if here and here.is_relative_to(place):
        os.chdir(here if here.is_dir() else place)
        log.info(f"{place} is a new folder. A shell that stands in it sees that after `cd .`.")


def _put_in_place(draft: Path, folder: Path) -> None:
    if not folder.exists():
        draft.rename(folder)
    elif not _exchange(draft, folder):
        previous = folder.rename(_draft_of(folder).with_suffix(".previous"))
        try:
            draft.rename(folder)
        except BaseException:
            previous.rename(folder)
            raise
        shutil.rmtree(previous)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here = _AT_WORKING_FOLDER
    return bool(rename and rename(here, bytes(one), here, bytes(other), _RENAME_EXCHANGE) == 0)
