"""JSON that any parser reads. Python's own may hold NaN and Infinity, which the standard lacks."""

import json
import re
from typing import Any

_STRING_OR_NOT_FINITE = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")|-?Infinity|NaN')
_OVERFLOWING = {"Infinity": "1e999", "-Infinity": "-1e999"}


def strict_json(
    data: Any, *, indent: int | None = None, keep_infinity: bool = False, **options: Any
) -> str:
    """A number that is not finite becomes null.

    Args:
        keep_infinity: For settings, which must read back as they were: spell infinity as 1e999.
        options: Those of `json.dumps`.
    """
    spelt = _OVERFLOWING if keep_infinity else {}
    options.setdefault("ensure_ascii", indent is None)
    text = json.dumps(data, indent=indent, **options)
    return _STRING_OR_NOT_FINITE.sub(lambda found: found[1] or spelt.get(found[0], "null"), text)
