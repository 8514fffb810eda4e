"""Keeping compiled kernels between runs, in the first of several folders that can be written."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_BESIDE_SOURCE = Path(__file__).parent / "__pycache__"
_DIGEST_BYTES = 32


def read(name: str) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            if _is_trusted(folder):
                stored = (folder / name).read_bytes()
                digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
                if hashlib.sha256(content).digest() == digest:
                    return content
    return None


def write(name: str, content: bytes) -> bool:
    for folder in _folders():
        draft = folder / f".{name}.{os.getpid()}.draft"
        try:
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            if _is_trusted(folder):
                draft.write_bytes(hashlib.sha256(content).digest() + content)
                draft.chmod(0o644)
                draft.replace(folder / name)
                return True
        except OSError:
            with suppress(OSError):
                draft.unlink()
    return False


def _folders() -> Iterator[Path]:
    if chosen := os.environ.get("PALM_KERNEL_CACHE"):
        yield Path(chosen)
        return
    yield _BESIDE_SOURCE
    with suppress(RuntimeError):  # No home folder.
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "palm" / "kernels"
    with suppress(OSError):
        yield Path(tempfile.gettempdir()) / f"palm-kernels-{getattr(os, 'getuid', str)()}"


def _is_trusted(folder: Path) -> bool:
    """The cache is code, so a folder that anyone could have made must be the user's own."""
    if os.name != "posix" or not folder.parent.stat().st_mode & 0o002:
        return True
    status = folder.lstat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022
