"""Warnings that differ only in a file, a count or a quoted name, said as one."""

import logging
import re
from collections.abc import Iterable

log = logging.getLogger(__name__)

_MOST_LISTED = 10
_COUNT = r": [\d,]+ \(first at [^()]*\)$"
_FILE = rf"^.+?(?=: .*{_COUNT})"
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""
_PARTICULARS = re.compile(f"{_FILE}|{_QUOTED}|{_COUNT}")


def warn(*warnings: str) -> None:
    for warning in merge_similar(warnings):
        log.warning(warning)


def merge_similar(warnings: Iterable[str]) -> list[str]:
    """The first of each kind in full, with the number of the others and what sets each apart."""
    kinds: dict[str, list[str]] = {}
    for warning in dict.fromkeys(warnings):
        kinds.setdefault(_PARTICULARS.sub("\0", warning), []).append(warning)
    return [_merged(first, others) if others else first for first, *others in kinds.values()]


def _merged(first: str, others: list[str]) -> str:
    listed = [_difference(first, other) for other in others[:_MOST_LISTED]]
    listed += ["..."] * (len(others) > _MOST_LISTED)
    return f"{first.removesuffix('.')}. And {len(others):,} more like it: {'; '.join(listed)}"


def _difference(first: str, other: str) -> str:
    count = re.search(_COUNT, other)
    pairs = zip(_PARTICULARS.findall(first), _PARTICULARS.findall(other), strict=False)
    names = [own for theirs, own in pairs if own != theirs and not re.fullmatch(_COUNT, own)]
    return (", ".join(dict.fromkeys(names)) + (count[0] if count else "")).removeprefix(": ")
