"""Arrays made from users' data, such as tokenised data sets, kept on disk between runs.

Text can be recovered from them, so they are private to the user and expire, and
`PALM_DATA_CACHE=off` keeps none. The cache only saves time: an entry that cannot be read or
written is passed over.
"""

import hashlib
import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tokenizers
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from palm.attrs import Arrays
from palm.data.row import Source
from palm.datasets.split import Part, Split
from palm.files.checksums import file_checksum
from palm.plugins import source_file
from palm.readers.reader import Reader
from palm.targets.target import Target

logger = logging.getLogger(__name__)

VERSION = 1
MAX_BYTES = 4 << 30
MAX_DAYS = 7
MIN_TOKENS = 20_000
"""Less than this is tokenised in a few hundredths of a second."""

_PACKAGE = Path(__file__).parent.parent
_ENCODING_CODE = ("files", "data", "readers", "targets", "datasets")
_PREFIX = "palm-data-"
_OFF = ("off", "0", "false", "no", "none")


def folder() -> Path | None:
    """Where the cache is, or None if it is turned off. The folder may not exist yet."""
    if chosen := os.environ.get("PALM_DATA_CACHE"):
        return None if chosen.lower() in _OFF else Path(chosen).expanduser()
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or usual
    with suppress(RuntimeError):  # The user has no home folder.
        return Path(base).expanduser() / "palm" / "data"
    return None


def load(key: str) -> tuple[Arrays, str] | None:
    """The arrays and notes that this user saved under `key`, if they are still there and sound."""
    if (path := _path(key)) is None:
        return None
    try:
        trim()
        if os.name == "posix" and path.stat().st_uid != os.getuid():
            return None
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        if metadata["checksum"] != checksum(arrays, metadata["notes"]):
            return None
    except (OSError, KeyError, TypeError, ValueError, SafetensorError):
        return None
    with suppress(OSError):
        os.utime(path)
    return arrays, metadata["notes"]


def save(key: str, arrays: Arrays, notes: str = "") -> None:
    """Keep arrays in a file that only this user can read. `key` is a digest of their inputs."""
    if (path := _path(key)) is None or sum(a.nbytes for a in arrays.values()) > MAX_BYTES:
        return
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The draft is in a private folder until it has its mode.
        with TemporaryDirectory(".part", _PREFIX, path.parent) as private:
            draft = Path(private, path.name)
            save_file(arrays, draft, {"notes": notes, "checksum": checksum(arrays, notes)})
            draft.chmod(0o600)
            draft.replace(path)
        trim()
    except (OSError, SafetensorError) as error:
        logger.info("The data is not cached (%s). PALM_DATA_CACHE sets the folder.", error)


def trim() -> None:
    """Remove what has gone unused for `MAX_DAYS`, then the least recently used over `MAX_BYTES`."""
    place = folder()
    paths = place.glob(f"{_PREFIX}*") if place else ()
    stamps = {path: stamp for path in paths if (stamp := _stamp(path))}
    oldest, total = time.time_ns() - MAX_DAYS * 86_400 * 10**9, 0
    for path, (used, size) in sorted(stamps.items(), key=itemgetter(1), reverse=True):
        total += size
        if path.is_dir():  # A draft: another process is writing it, or was killed.
            if used < oldest:
                shutil.rmtree(path, ignore_errors=True)
        elif used < oldest or total > MAX_BYTES:
            with suppress(OSError):
                path.unlink()


class Entry:
    """The place of one data set, as one reader and its targets encode it."""

    def __init__(
        self,
        split: Split,
        reader: Reader,
        targets: Mapping[str, Target],
        without: Collection[int] = (),
    ) -> None:
        self._split = split
        self._first_stamps = self._stamps()
        self._key: str | None = None
        try:
            self._key = _key(split, reader, targets, without) if folder() else None
        except (OSError, TypeError, ValueError) as error:
            logger.debug("%s is not cached: %s", split, error)

    def _stamps(self) -> list[tuple[int, int] | None]:
        return [_stamp(Path(file)) for file in self._split.files]

    def load(self, sources: list[Source]) -> Arrays | None:
        """The arrays, if they are there and sound. `sources` get back the notes made on them."""
        if self._key is None or (found := load(self._key)) is None:
            return None
        arrays, notes = found
        for source, noted in zip(sources, json.loads(notes), strict=True):
            source.unit, source.notes = noted
        return arrays

    def save(self, arrays: Arrays, sources: list[Source]) -> None:
        worth_it = len(arrays["inputs/input_ids"]) >= MIN_TOKENS
        # A file that changed while it was read no longer has the content that the key names.
        if self._key and worth_it and self._stamps() == self._first_stamps:
            save(self._key, arrays, json.dumps([[s.unit, s.notes] for s in sources]))


def checksum(arrays: Arrays, text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(ascii((name, array.dtype.str, array.shape)).encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def _path(key: str) -> Path | None:
    place = folder()
    return place / f"{_PREFIX}{key}.safetensors" if place else None


def _key(
    split: Split, reader: Reader, targets: Mapping[str, Target], without: Collection[int]
) -> str:
    parts = [
        [VERSION, tokenizers.__version__, reader.tokenizer.fingerprint],
        [[_content(part, reader) for part in split.parts], sorted(without)],
        [_describe(reader), {head: _describe(t) for head, t in reader.targets.items()}],
        {head: _describe(target) for head, target in targets.items()},
        [file_checksum(file) for part in _ENCODING_CODE for file in _code(_PACKAGE / part)],
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:40]


def _content(name: Part, reader: Reader) -> Any:
    if not isinstance(name, str):
        return name.checksum()
    if type(reader).rows is Reader.rows:
        # A file's endings take part in finding its format.
        return [Path(name).suffixes, file_checksum(Path(name))]
    # A plug-in may read any files, so the rows that it gives are the only sure content.
    source, digest = Source(name), hashlib.sha256()
    for row in reader.rows(source):
        digest.update(json.dumps([row.line, row]).encode())
    return [digest.hexdigest(), source.unit, source.decimal, source.notes]


def _describe(component: Any) -> Any:
    """A component's class, its options, and the source of whatever in it is not palm's own."""
    code = []
    kinds = [component, component.encoder] if isinstance(component, Reader) else [component]
    for cls in (cls for kind in kinds for cls in type(kind).__mro__):
        if cls.__module__.partition(".")[0] not in ("palm", "abc", "builtins", "typing"):
            file = source_file(cls)
            if file is None:
                raise ValueError(f"the source of {cls.__name__} is not in a file")
            code.append(file_checksum(file))
    return [type(component).__qualname__, component.options(), code]


def _code(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.py"))


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
