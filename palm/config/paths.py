"""The keys of a job that hold paths, and making those paths absolute."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from palm.config.section import KeyPath

SPLITS = ("tasks.*.train", "tasks.*.dev", "tasks.*.test", "tasks.*.unlabelled", "tasks.*.weak")
LISTED_FILES = tuple(f"{split}.*" for split in SPLITS)
DATA_FILES = (*SPLITS, *LISTED_FILES)
EARLIER_MODELS = ("start_from", "start_from.model", "extend", "extend.model")
TEACHERS = ("tasks.*.heads.*.teacher", "tasks.*.heads.*.teacher.model")
SAVED_MODELS = (*EARLIER_MODELS, *TEACHERS)
HUB_IDS_OR_FOLDERS = (
    "backbone",
    "backbone.pretrained",
    "backbone.tokenizer",
    "extend.layers_from",
    "tasks.*.heads.*.teacher.backbone",
    "tasks.*.heads.*.init_from",
)
PLUGIN_TYPES = tuple(
    section + key
    for section in (
        "backbone",
        "tasks.*.reader",
        "tasks.*.heads.*",
        "trainer.optimizer",
        "trainer.groups.*.optimizer",
        "trainer.callbacks.*",
    )
    for key in ("", ".type")
)
RUN_FILES = (
    *("results.json", "checkpoints", "model", "bundle", "tensorboard"),
    *("report.html", "details.json", "problems.json", "job.yaml", "metrics.jsonl", "run.json"),
)
"""All that a run writes in its `output`."""
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def find_keys(data: Any, patterns: tuple[str, ...]) -> Iterator[tuple[KeyPath, str]]:
    """The path and value of each string in `data` at one of the dotted patterns."""
    for pattern in patterns:
        found: list[tuple[KeyPath, Any]] = [((), data)]
        for part in pattern.split("."):
            found = [
                ((*at, key), child)
                for at, node in found
                for key, child in _children(node)
                if part in ("*", key)
            ]
        yield from ((at, str(value)) for at, value in found if type(value) in (str, int) and value)


def plugin_files(job: dict[str, Any]) -> list[tuple[KeyPath, str]]:
    types = find_keys(job, PLUGIN_TYPES)
    return [(at, name.rpartition(":")[0]) for at, name in types if ".py:" in name]


def inputs_replaced(job: dict[str, Any], output: str | Path) -> Iterator[KeyPath]:
    """The keys that name, even through a link, something that a run in `output` writes."""
    written = [os.path.realpath(Path(output, name)) for name in RUN_FILES]
    named = [*find_keys(job, DATA_FILES + SAVED_MODELS + HUB_IDS_OR_FOLDERS), *plugin_files(job)]
    for at, name in named:
        if os.path.exists(name):  # noqa: PTH110
            read = [Path(os.path.realpath(path)) for path in (Path(name), *Path(name).glob("*"))]
            if any(path.is_relative_to(place) for path in read for place in written):
                yield at


def anchor_paths(job: dict[str, Any], folder_of: Callable[[KeyPath], Path]) -> None:
    """Make the job's paths absolute in place, each against the folder that it was written in."""
    # From the end, as a pattern in a list makes room for its files.
    for at, name in reversed(list(find_keys(job, SPLITS + LISTED_FILES))):
        if (files := expand_glob(name, folder_of(at))) != [name]:
            task = job["tasks"][at[1]]
            if isinstance(at[-1], int):
                task[at[2]][at[-1] : at[-1] + 1] = files
            else:
                task[at[2]] = files
    for at, name in list(find_keys(job, ("output", *DATA_FILES, *EARLIER_MODELS))):
        _replace(job, at, _absolute(name, folder_of(at)))
    for at, name in list(find_keys(job, TEACHERS)):
        if not is_hub_teacher(name, folder_of(at), str(job.get("output"))):
            _replace(job, at, _absolute(name, folder_of(at)))
    for at, name in list(find_keys(job, HUB_IDS_OR_FOLDERS)):
        path = _absolute(name, folder_of(at))
        if os.path.exists(path) or not _HUB_ID.fullmatch(name):  # noqa: PTH110
            _replace(job, at, path)
    for at, name in list(find_keys(job, PLUGIN_TYPES)):
        file, _, class_name = name.rpartition(":")
        if file.endswith(".py"):
            _replace(job, at, f"{_absolute(file, folder_of(at))}:{class_name}")


def is_hub_teacher(name: str, folder: Path, output: str = "") -> bool:
    """Whether it is `owner/name` with no sign of a path, as `runs/intent` has that form too.

    The signs are that the owner is a folder or is to hold the `output`, or that a folder of nearly
    its name holds the model. They count in `folder` and in the working folder.
    """
    owner, _, model = name.partition("/")
    if not model or not _HUB_ID.fullmatch(name):
        return False
    for place in (folder.absolute(), Path.cwd()):
        holders = [path.parent.name for path in place.glob(f"*/{model[:200]}")]
        is_folder = os.path.isdir(place / owner) or place / owner in Path(output).parents  # noqa: PTH112
        if is_folder or get_close_matches(owner, holders, cutoff=0.75):
            return False
    return True


def expand_glob(name: str, folder: Path = Path()) -> list[str]:
    """The files that a pattern matches, sorted; or the name, if it is a file's or matches none."""
    if glob.escape(name) == name or os.path.exists(_absolute(name, folder)):  # noqa: PTH110
        return [name]
    pattern = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True)) or [name]  # noqa: PTH207


def _absolute(name: str, folder: Path) -> str:
    # A job written on Windows separates folders with backslashes.
    if "\\" in name and not os.path.exists(folder / name):  # noqa: PTH110
        name = name.replace("\\", "/")
    return os.path.normpath(folder / os.path.expanduser(name))  # noqa: PTH111


def _children(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, dict):
        return list(node.items())
    return list(enumerate(node)) if isinstance(node, list) else []


def _replace(data: Any, at: KeyPath, value: str) -> None:
    for key in at[:-1]:
        data = data[key]
    data[at[-1]] = value
