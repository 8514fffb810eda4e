"""What the old interface says: progress on stdout, as scripts expect, and warnings in the log."""

import logging
import sys
from functools import cache

log = logging.getLogger(__name__)


def show(line: str) -> None:
    sys.stdout.write("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) + "\n")
    sys.stdout.flush()


@cache
def no_effect(what: str, advice: str = "") -> None:
    """Say so once in a process."""
    log.warning(f"{what} has no effect. {advice}".strip())
