"""The settings in which runs differ."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from palm.config.loading import read_yaml
from palm.config.schema import TaskOptions
from palm.config.settings import Settings
from palm.errors import PalmError
from palm.files.checksums import read_sealed
from palm.migrations.runs import RUN_VERSION
from palm.tools.report.files import Data
from palm.training.run.folder import RunFolder

Key = tuple[str, ...]
Flat = dict[Key, Any]

_FREE = ("kernels", "static", "device", "threads", "callbacks")
"""A resumed run may change these, so only its job has them."""


class Content(str):
    """A checksum, so that equal data counts as equal wherever it lies."""

    names = ""


def read_settings(run: RunFolder) -> Flat:
    """What decided a run, with the defaults that were chosen. Its job, if any, names the files."""
    began = read_sealed(run.identity, version=RUN_VERSION)
    job: Data = {}
    with suppress(PalmError, TypeError, ValueError):
        job = dict(read_yaml(run.job)[0])
    # A setting that an earlier palm lacked had its default.
    trainer = Settings.model_validate({}).deciding() | began["trainer"]
    flat: Flat = {("tasks",): "; ".join(f"{t}: {', '.join(heads)}" for t, *heads in began["order"])}
    flat |= _flatten({"backbone": began["backbone"], "trainer": trainer}, ())
    flat |= _flatten({"starting weights": began.get("starting weights", {})}, ())
    for name, task in began["tasks"].items():
        flat |= _flatten(TaskOptions().model_dump() | task, ("tasks", name))
    written = dict(_flatten(job, ()))
    for key, value in flat.items():
        if isinstance(value, Content):
            value.names = _names(written.get(key))
    beyond: list[Key] = [("backbone", "pretrained"), ("start_from", "model"), ("extend", "model")]
    beyond += [("trainer", key) for key in _FREE]
    beyond += [key for key in written if key[4:5] == ("teacher",)]
    flat |= {key: written.get(key) for key in beyond if job}
    tests = [("tasks", name, "test") for name in began["tasks"] if job]
    return flat | {key: _names(written.get(key)) or None for key in tests}


def differences(runs: Sequence[Flat]) -> Iterator[tuple[str, list[str]]]:
    """Each key that differs, with a text for each run. A run that lacks a task or head is blank."""
    scopes = [{_scope(key) for key in run} for run in runs]
    for key in dict.fromkeys(key for run in runs for key in run):
        able = [_scope(key) in of_run for of_run in scopes]
        values = [run.get(key) for run, has in zip(runs, able, strict=True) if has]
        if any(value != values[0] for value in values):
            texts = [_text(r.get(key)) if has else "" for r, has in zip(runs, able, strict=True)]
            yield ".".join(key), texts


def unlike_dev(runs: Sequence[Flat]) -> list[str]:
    """The tasks whose dev rows are not the same in all the runs that have them."""
    rows: dict[str, set[Any]] = {}
    for run in runs:
        for key, dev in run.items():
            if key[::2] == ("tasks", "dev") and len(key) == 3:
                source = [run.get((*key[:2], part)) for part in ("train", "stratify")]
                rows.setdefault(key[1], set()).add(
                    dev if isinstance(dev, str) else str([dev, source])
                )
    return [task for task, kinds in rows.items() if len(kinds) > 1]


def _flatten(data: Any, at: Key) -> Iterator[tuple[Key, Any]]:
    if not isinstance(data, Mapping):
        yield at, data
    elif list(data) == ["content"]:
        yield at, Content(json.dumps(data["content"]))
    else:
        for key, value in data.items():
            yield from _flatten(value, (*at, str(key)))


def _scope(key: Key) -> Key:
    """The part that a run must have for the key to say anything of it."""
    if key[0] == "tasks":
        return key[:4] if key[2:3] == ("heads",) else key[:2]
    return ("job",) if key[0] == "trainer" and key[1] in _FREE else key[:1]


def _names(files: Any) -> str:
    listed = files if isinstance(files, list) else [files]
    return ", ".join(Path(file).name for file in listed if isinstance(file, str))


def _text(value: Any) -> str:
    if isinstance(value, Content):
        return f"{value.names} #{zlib.crc32(value.encode()):08x}".lstrip()
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "–" if value is None else text if len(text) <= 200 else f"{text[:200]}…"
