"""The one error that palm raises for a user's mistake, and help with messages."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class PalmError(Exception):
    """A mistake that the user can fix. The message says where it is and what to do."""


@contextmanager
def about(key: str) -> Iterator[None]:
    """Name the job's key in any mistake that comes to light in the block."""
    try:
        yield
    except PalmError as error:
        raise PalmError(f"{key}: {error}") from error


def suggest(name: object, choices: Iterable[str], *, noun: str = "choices") -> str:
    """A sentence or two for an unknown name: the nearest choice, if any is near, and the list."""
    known = [str(choice) for choice in choices]
    typed = str(name)[:200]
    near = [choice for choice in known if _folded(choice) == _folded(typed)]
    near = near or get_close_matches(typed, known, n=1)
    guess = f"Did you mean {near[0]!r}? " if near else ""
    listed = ", ".join(known[:30]) + (", ..." if len(known) > 30 else "")
    return f"{guess}The {noun} are: {listed or 'none'}."


def _folded(name: str) -> str:
    """The same in capitals, and in the full-width letters of a Chinese keyboard."""
    return unicodedata.normalize("NFKC", name).casefold()


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise PalmError(
                f"{purpose} needs {module}, of palm's `{extra}` extra, which is not installed. "
                f"Run: pip install {' '.join(modules)}"
            )


@contextmanager
def filtered(logger: str, keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    logging.getLogger(logger).addFilter(keep)
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(keep)


def each_once() -> Callable[[logging.LogRecord], bool]:
    """A filter that lets no message through twice."""
    seen = Counter[str]()

    def is_new(record: logging.LogRecord) -> bool:
        seen[record.getMessage()] += 1
        return seen[record.getMessage()] == 1

    return is_new
