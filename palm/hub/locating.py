"""Finding a pretrained model, in a folder or on the Hugging Face hub."""

import logging
import os
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from palm.errors import PalmError
from palm.hub.model_files import (
    CONFIGS,
    MANIFEST,
    OLD_CONFIGS,
    PDPARAMS,
    PICKLE_ADVICE,
    SAFETENSORS,
    SHARD_INDEX,
    shard_names,
)

logger = logging.getLogger(__name__)

_VOCABULARIES = ("vocab.txt", "sentencepiece.bpe.model", "spiece.model", "tokenizer.model")
_REVISION = re.compile(r"\w[\w.+-]{0,95}(/\w[\w.+-]{0,95}){0,7}")
_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)


def locate(source: str | Path, *, weights: bool = True, revision: str | None = None) -> Path:
    """The local folder of a model. Of a hub model, only the files that palm reads are fetched.

    Args:
        revision: A hub model's branch, tag or commit.
    """
    name = str(source)
    try:
        path = Path(name).expanduser()
        if revision is not None and name and path.exists():
            raise PalmError(
                f"`revision` is for a hub id, but {name} is on disk. Remove it, as with "
                "`backbone.revision=null`."
            )
        if name and path.is_dir():
            return _model_within(path)
        if path.is_file():
            raise PalmError(f"{name} is a file. Give the model's folder: {path.absolute().parent}")
    except (OSError, RuntimeError) as error:
        raise PalmError(f"The model {name[:200]!r} cannot be opened: {error}") from error
    if not _HUB_ID.fullmatch(name) or "--" in name or ".." in name:
        raise PalmError(
            f"There is no folder {name!r}, and that is not a hub id (owner/name).{_near(path)}"
        )
    if revision is not None and not _REVISION.fullmatch(revision):
        raise PalmError(f"`revision` is {revision[:200]!r}. Give a branch, a tag or a commit.")
    return (_fetch_weights if weights else _fetch_settings)(name, revision)


def commit_of(source: str | Path, revision: str | None = None) -> str | None:
    """The commit whose files `locate` gives; None for what is not from the hub."""
    if Path(source).expanduser().exists():
        return None
    return locate(source, weights=False, revision=revision).name


def optional_file(
    source: str | Path, file: str, revision: str | None = None, *, otherwise: str = ""
) -> Path | None:
    """A file that only some models have, fetched if the model is the hub's.

    Args:
        otherwise: What follows without it, for a warning if the hub cannot be asked.
    """
    folder = locate(source, weights=False, revision=revision)
    if (folder / file).is_file():
        return folder / file
    is_folder = Path(source).expanduser().exists()
    return None if is_folder else _fetch(str(source), folder.name, file, otherwise)


@cache
def _fetch(name: str, commit: str, file: str, otherwise: str) -> Path | None:
    from palm.hub.client import Repository

    repository = Repository(name, revision=commit)
    if otherwise and repository.is_unknown(file):
        logger.warning(f"The hub cannot be asked whether {name} has a {file}, so {otherwise}")
    return repository.fetch(file)


def _model_within(folder: Path) -> Path:
    """A run folder stands for its model, and PaddlePALM's `params` for the folder around it."""
    if any((folder / name).is_file() for name in CONFIGS):
        return folder
    if (folder / "model" / MANIFEST).is_file():
        return folder / "model"
    if folder.name == "params" and any((folder.parent / name).is_file() for name in OLD_CONFIGS):
        return folder.parent
    return folder


def _near(path: Path) -> str:
    try:
        folders = [entry.name for entry in path.parent.iterdir() if entry.is_dir()]
    except (OSError, ValueError):
        return ""
    near = get_close_matches(path.name, folders, n=1, cutoff=0.75)
    return f" Did you mean the folder {str(path.parent / near[0])!r}?" if near else ""


@cache
def _fetch_settings(name: str, revision: str | None) -> Path:
    # Unless told before it loads, the client reports on the program that runs it.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Imported here: a job on local folders never pays for the hub's client.
    from palm.hub.client import Repository

    near = _near(Path(name))
    repository = Repository(name, revision=revision, hint=near)
    config = repository.fetch("config.json")
    if config is None:
        raise repository.lacks("config.json")
    if near:
        logger.warning("There is no folder %r, so the hub's model is used.%s", name, near)
    repository.fetch("tokenizer_config.json")
    if not repository.fetch("tokenizer.json"):
        repository.fetch("special_tokens_map.json")
        repository.fetch("added_tokens.json")
        if not repository.first(_VOCABULARIES) and repository.fetch("vocab.json"):
            repository.fetch("merges.txt")
    return config.parent


@cache
def _fetch_weights(name: str, revision: str | None) -> Path:
    from palm.hub.client import Repository

    folder = _fetch_settings(name, revision)
    repository = Repository(name, revision=folder.name)
    found = repository.first((SAFETENSORS, SHARD_INDEX, PDPARAMS))
    if found is None:
        raise repository.lacks(f"{SAFETENSORS} or {PDPARAMS}", PICKLE_ADVICE)
    for shard in shard_names(found) if found.name == SHARD_INDEX else ():
        if not repository.fetch(shard):
            raise repository.lacks(shard)
    return folder
