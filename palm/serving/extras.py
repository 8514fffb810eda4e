"""Saying which extra to install, before the work that needs it begins."""

from importlib.util import find_spec

from palm.errors import PalmError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise PalmError(
                f"{purpose} needs {module}, which is not installed. "
                f"Run: pip install 'palm-nlp[{extra}]'"
            )
