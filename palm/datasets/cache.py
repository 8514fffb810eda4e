"""Tokenised data sets on disk, found by all that went into them.

The cache only saves time: an entry that cannot be read or written is passed over.
"""

import hashlib
import json
import logging
import os
import sys
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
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
MIN_TOKENS = 20_000
"""Less than this is tokenised in a few hundredths of a second."""

_PACKAGE = Path(__file__).parent.parent
_ENCODING_CODE = ("files", "data", "readers", "targets", "datasets")
_FILES = "palm-data-*"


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
        self._path: Path | None = None
        try:
            self._path = (
                _folder() / f"palm-data-{_key(split, reader, targets, without)}.safetensors"
            )
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            logger.debug("%s is not cached: %s", split, error)

    def _stamps(self) -> list[tuple[int, int] | None]:
        return [_stamp(Path(file)) for file in self._split.files]

    def load(self, sources: list[Source]) -> Arrays | None:
        """The arrays, if they are there and sound. `sources` get back the notes made on them."""
        if self._path is None:
            return None
        try:
            with safe_open(self._path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                metadata = file.metadata() or {}
            if metadata["checksum"] != checksum(arrays, metadata["notes"]):
                return None
        except (OSError, KeyError, TypeError, ValueError, SafetensorError):
            return None
        for source, noted in zip(sources, json.loads(metadata["notes"]), strict=True):
            source.unit, source.notes = noted
        with suppress(OSError):
            os.utime(self._path)
        return arrays

    def save(self, arrays: Arrays, sources: list[Source]) -> None:
        size = sum(array.nbytes for array in arrays.values())
        worth_it = len(arrays["inputs/input_ids"]) >= MIN_TOKENS and size <= MAX_BYTES
        # A file that changed while it was read no longer has the content that the key names.
        if self._path is None or not worth_it or self._stamps() != self._first_stamps:
            return
        notes = json.dumps([[source.unit, source.notes] for source in sources])
        metadata = {"version": str(VERSION), "notes": notes, "checksum": checksum(arrays, notes)}
        draft = self._path.with_suffix(f".{uuid.uuid4().hex}.part")
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            save_file(arrays, draft, metadata)
            draft.replace(self._path)
            _trim(self._path.parent)
        except (OSError, SafetensorError) as error:
            logger.info(
                "%s is not cached (%s). PALM_DATA_CACHE sets the folder.", self._split, error
            )
        finally:
            with suppress(OSError):
                draft.unlink(missing_ok=True)


def checksum(arrays: Arrays, text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(ascii((name, array.dtype.str, array.shape)).encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def _folder() -> Path:
    if chosen := os.environ.get("PALM_DATA_CACHE"):
        return Path(chosen).expanduser()
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or usual
    return Path(base).expanduser() / "palm" / "data"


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


def _trim(folder: Path) -> None:
    """Remove the entries that have gone unused for longest, until the rest are within the limit."""
    stamps = {file: stamp for file in folder.glob(_FILES) if (stamp := _stamp(file))}
    total = 0
    for file in sorted(stamps, key=stamps.__getitem__, reverse=True):
        total += stamps[file][1]
        if total > MAX_BYTES:
            file.unlink(missing_ok=True)
