"""A folder's manifest of checksums, which tells later whether it is intact."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from palm.errors import PalmError
from palm.files.strict_json import strict_json

MAX_MANIFEST_BYTES = 64 << 20


class DamagedError(PalmError):
    """A stored file is missing, cut or altered."""

    def __init__(self, fact: str, fix: str = "") -> None:
        super().__init__(f"{fact} {fix}".rstrip())
        self.fact = fact


def write_with_checksums(folder: Path, name: str, manifest: Mapping[str, Any]) -> None:
    """Write a folder's manifest, with a checksum of each other file and of the manifest itself."""
    files = {
        path.relative_to(folder).as_posix(): file_checksum(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path != folder / name
    }
    content = json.loads(json.dumps({**manifest, "files": files}), parse_constant=_refusing_nan)
    text = strict_json({**content, "checksum": _checksum(content)}, indent=2, keep_infinity=True)
    (folder / name).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def read_versioned(path: Path, *, version: int) -> dict[str, Any]:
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
    """Check that the manifest at `path`, and each file that it lists, is as it was written."""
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


def file_checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _checksum(manifest: Mapping[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _refusing_nan(constant: str) -> float:
    if constant == "NaN":
        raise PalmError("An option that is NaN cannot be saved, as JSON has none. Use None.")
    return float(constant)
