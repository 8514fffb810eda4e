"""Files that others have put into a folder of palm's, and that must outlast its replacement."""

import json
import logging
import os
import shutil
from itertools import count
from pathlib import Path

from palm.errors import PalmError
from palm.files.cards import CARD, is_card, is_unedited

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
    # A card elsewhere is of another model, which someone has put inside this one.
    readmes = {(Path(name).parent / CARD).as_posix() for name in own} & old
    for name in sorted((old - own) | readmes):
        if name in readmes and is_card(folder / name) and is_unedited(folder / name):
            continue
        if name in readmes and name in new:
            _keep_readme(folder, draft, name, old)
            continue
        if not (manifests or shared) or name in new:
            raise PalmError(
                f"{folder} holds {name}, which writing there would delete. "
                "Move it, or name a new or empty folder."
            )
        _link(folder / name, draft / name)


def _keep_readme(folder: Path, draft: Path, name: str, taken: set[str]) -> None:
    """Someone's own stays. An edited card moves aside, as it has the replaced model's scores."""
    if not is_card(folder / name):
        (draft / name).unlink()
        _link(folder / name, draft / name)
        log.info(f"{folder / name} is your own, so it stays, and palm writes no card.")
        return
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
