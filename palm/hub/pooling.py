"""How a sentence-transformers model makes one vector of a text."""

import logging
import re
from pathlib import Path

from palm.hub.locating import optional_file
from palm.hub.model_files import read_json, read_json_list

logger = logging.getLogger(__name__)

_MODULES = "modules.json"
# Its older versions have a switch for each mode.
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}
_SWITCH = "pooling_mode_"


def own_pooling(source: str | Path, revision: str | None = None) -> str | None:
    """The pooling that a model was trained for, "mean" or "first", if it names one of them."""
    guess = "the mean of the tokens is used. If the model pools otherwise, set backbone.pooling."
    listed = optional_file(source, _MODULES, revision, otherwise=guess)
    modules = [one for one in read_json_list(listed) if isinstance(one, dict)] if listed else []
    folder = next((m.get("path") for m in modules if str(m.get("type")).endswith(".Pooling")), None)
    if folder is None:
        return None
    plain = isinstance(folder, str) and re.fullmatch(r"\w[\w.-]{0,200}", folder)
    file = optional_file(source, f"{folder}/config.json", revision) if plain else None
    if file is None:
        logger.warning(
            f"{listed} names the pooling in {str(folder)[:80]!r}, which is not a folder beside it "
            "with a config.json, so the mean of the tokens is used. Copy that folder too, or set "
            "the backbone's `pooling`."
        )
        return None
    config = read_json(file)
    modes = config.get("pooling_mode") or [
        key.removeprefix(_SWITCH) for key, on in config.items() if key.startswith(_SWITCH) and on
    ]
    named = " and ".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    if named not in _POOLINGS:
        logger.warning(
            f"{source} pools by {named[:80]!r}, which palm lacks, so the mean of the tokens is "
            "used. Set the backbone's `pooling` to choose without this message."
        )
    return _POOLINGS.get(named)
