"""Files that others have put into a folder of palm's, and that must outlast its replacement."""

import json
import logging
import os
import shutil
from itertools import count
from pathlib import Path

from palm.errors import PalmError
from palm.files.cards import CARD, is_unedited_card

log = logging.getLogger(__name__)

EXPORT_LIST = "palm_export.json"
_MANIFESTS = ("palm.json", "checkpoint.json", "paddlepalm.json", EXPORT_LIST)


def carry_over(folder: Path, draft: Path, *, shared: bool) -> None:
    """Give the draft all that palm did not write in the folder, or refuse to replace the folder."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise PalmError(f"{folder} is a file. Name a folder.")
    old, new = _contents(folder), _contents(draft)
    manifests = [folder / name for name in _MANIFESTS if name in old & new]
    # A manifest that cannot be read still shows that palm wrote the folder.
    own = (_listed(manifests[0]) or new) if manifests else set()
    cards = {name for name in old if Path(name).name == CARD} if manifests else set()
    edited = {name for name in cards if not is_unedited_card(folder / name)}
    for name in sorted((old - own - cards) | edited):
        if name in edited & new:
            _keep_edited_card(folder, draft, name, old)
            continue
        if not (manifests or shared) or name in new:
            raise PalmError(
                f"{folder} holds {name}, which writing there would delete. "
                "Move it, or name a new or empty folder."
            )
        _link(folder / name, draft / name)


def _keep_edited_card(folder: Path, draft: Path, name: str, taken: set[str]) -> None:
    """Under another name, as it describes the model that is being replaced."""
    names = (f"{name.removesuffix('.md')}.edited-{number}.md" for number in count(1))
    kept = next(free for free in names if free not in taken)
    _link(folder / name, draft / kept)
    log.warning(f"{folder / name} is not as palm wrote it, and is kept as {Path(kept).name}.")


def _contents(folder: Path) -> set[str]:
    """Files, links and empty folders, less what Python caches beside a plug-in."""
    return {
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if (path.is_symlink() or not path.is_dir() or not any(path.iterdir()))
        and not path.match("plugins/*/__pycache__/*.pyc")
    }


def _listed(manifest: Path) -> set[str] | None:
    try:
        return {manifest.name, *json.loads(manifest.read_bytes())["files"].keys()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _link(source: Path, target: Path) -> None:
    """The source stays where it is, so a kill at any moment finds it under its name."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
    elif source.is_dir():
        target.mkdir(exist_ok=True)
    else:
        try:
            os.link(source, target)
        except OSError:  # Not every file system has hard links.
            shutil.copy2(source, target)
