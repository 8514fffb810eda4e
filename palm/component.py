"""What lets a saved model make a reader, target, backbone or head again."""

from typing import Any


class Component:
    """Remembers the keyword arguments it was made with, so that plug-ins need no saving code."""

    _keywords: dict[str, Any]

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        component = super().__new__(cls)
        # Straight into __dict__: a Paddle layer refuses attributes before its __init__.
        component.__dict__["_keywords"] = keywords
        return component

    def options(self) -> dict[str, Any]:
        """The keyword arguments, as JSON values, that make this component as it is now."""
        return dict(self._keywords)
