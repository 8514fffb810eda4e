"""How a run was set up, and the settings in which runs differ."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from palm.config.loading import read_yaml
from palm.config.schema import TaskOptions
from palm.config.settings import Settings
from palm.errors import PalmError
from palm.training.run.folder import RunFolder

Key = tuple[str, ...]

_SET_BY_COMPARE = ("seed", "patience", "keep_model", "affinity", "stratify")
_MODELS = (("backbone", "pretrained"), ("start_from", "model"), ("extend", "model"))
_MACHINE = ("kernels", "static", "device", "threads", "callbacks")
_JOB_ONLY = (*_MODELS, *(("trainer", key) for key in _MACHINE))
"""A resumed run may change these, so its identity lacks them."""


@dataclass(frozen=True)
class Content:
    """Data or weights, which are equal if their checksums are, wherever they lie."""

    checksums: str
    names: str = field(default="", compare=False)


@dataclass(frozen=True)
class Setup:
    """What decided a run, by key, with the defaults that were chosen. It is empty if unknown."""

    values: dict[Key, Any]

    @property
    def tasks(self) -> dict[str, str]:
        """Each head's task."""
        return {key[3]: key[1] for key in self.values if key[:3:2] == ("tasks", "heads")}

    def job(self) -> str:
        """Such as `travel (intent, slots) on train.jsonl`."""
        parts, tasks = [], self.tasks
        for task in dict.fromkeys(tasks.values()):
            heads = ", ".join(head for head in tasks if tasks[head] == task)
            train = self.values.get(("tasks", task, "train"), Content("")).names
            parts.append(f"{task} ({heads})" + f" on {train}" * bool(train))
        return "; ".join(parts)

    def encoder(self) -> str:
        """Such as `bert-base-uncased, 12 layers of width 768`."""
        get = self.values.get
        parts = [_model_name(name) for key in _MODELS if (name := get(key))]
        if (layers := get(("backbone", "layers"))) and (width := get(("backbone", "hidden_size"))):
            parts.append(f"{layers} layer{'s' * (layers > 1)} of width {width}")
        return ", ".join(parts)

    def labels(self, head: str) -> list[str]:
        return [str(label) for label in self._of_head(head, "labels") or ()]

    def annotation(self, head: str) -> str:
        """Where a head finds its gold in a row."""
        at = ("tasks", self.tasks.get(head), "heads", head, "rename")
        renamed = {key[5:]: to for key, to in self.values.items() if key[:5] == at and key[5:]}
        return str([self._of_head(head, "label"), sorted(renamed.items())])

    def dev_rows(self, head: str) -> list[Any]:
        """All that decides the rows on which a head is evaluated."""
        get, task = self.values.get, ("tasks", self.tasks.get(head, ""))
        if not (dev := get((*task, "dev"))):
            return []
        # They may be held out of training data, or be left out for being in it.
        trained = [get(("tasks", name, "train")) for name in self.tasks.values()]
        return [dev, trained, get((*task, "stratify")), get(("rules", "separates_duplicates"))]

    def is_compared_by(self, joint: "Setup") -> bool:
        """Whether a comparison's joint run is of this job. Its paths start from another folder."""
        differing = {key[-1] for key, _ in differences([self, joint]) if key not in _JOB_ONLY}
        return bool(self.values and joint.values) and differing <= {*_SET_BY_COMPARE, "teacher"}

    def _of_head(self, head: str, option: str) -> Any:
        return self.values.get(("tasks", self.tasks.get(head, ""), "heads", head, option))


def read_setup(run: RunFolder) -> Setup:
    """From the run's identity. Its job, if it has one, names the files."""
    if not (began := run.began_with(resumable=False)):
        return Setup({})
    written: dict[Key, Any] = {}
    with suppress(PalmError, TypeError, ValueError):
        written = dict(_flatten(dict(read_yaml(run.job)[0]), ()))
    order = "; ".join(f"{task}: {', '.join(heads)}" for task, *heads in began["order"])
    parts = ("backbone", "rules", "starting weights", "teachers", "unlabelled")
    decided = {part: began.get(part, {}) for part in parts} | {
        # A setting that is absent has its default.
        "trainer": Settings.model_validate({}).deciding() | began["trainer"],
        "tasks": {name: TaskOptions().model_dump() | task for name, task in began["tasks"].items()},
    }
    values: dict[Key, Any] = {("tasks",): order}
    for key, value in _flatten(decided, ()):
        is_content = isinstance(value, Content)
        values[key] = Content(value.checksums, _names(written.get(key))) if is_content else value
    if written:
        values |= {key: written.get(key) for key in _JOB_ONLY}
        values |= {key: value for key, value in written.items() if key[4:5] == ("teacher",)}
        tests = [("tasks", name, "test") for name in began["tasks"]]
        values |= {key: _names(written.get(key)) or None for key in tests}
    return Setup(values)


def differences(setups: Sequence[Setup]) -> Iterator[tuple[Key, list[str]]]:
    """Each key that differs, with a text for each run. A run that lacks a task or head is blank."""
    runs = [setup.values for setup in setups]
    scopes = [{_scope(key) for key in run} for run in runs]
    for key in dict.fromkeys(key for run in runs for key in run):
        able = [_scope(key) in of_run for of_run in scopes]
        values = [run.get(key) for run, has in zip(runs, able, strict=True) if has]
        if any(value != values[0] for value in values):
            yield key, [_text(r.get(key)) if has else "" for r, has in zip(runs, able, strict=True)]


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
    return ("job",) if key in _JOB_ONLY else ()


def _names(files: Any) -> str:
    listed = files if isinstance(files, list) else [files]
    return ", ".join(Path(file).name for file in listed if isinstance(file, str))


def _model_name(place: str) -> str:
    """A hub's id, or the last two parts of a path."""
    return "/".join([part for part in Path(place).parts if part not in ("..", "/")][-2:])


def _text(value: Any) -> str:
    if isinstance(value, Content):
        return f"{value.names} #{zlib.crc32(value.checksums.encode()):08x}".lstrip()
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "–" if value is None else text if len(text) <= 200 else f"{text[:200]}…"
