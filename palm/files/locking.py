"""One writer for a folder at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from palm.errors import PalmError
from palm.files.folders import unwritable


@contextmanager
def sole_writer(folder: Path, refusal: str) -> Iterator[None]:
    """Make the folder and lock it. The system lifts the lock when a process dies."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise PalmError(refusal) from None
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        yield
    finally:
        lock.release()
