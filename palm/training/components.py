"""Optimizers, averages and callbacks from the settings that name them."""

from collections.abc import Mapping
from typing import Any

from palm.config.section import Made, Section
from palm.errors import PalmError
from palm.plugins import construct, find_class


def make_component(spec: Section, kinds: Mapping[str, str], base: type, *args: Any) -> Any:
    if isinstance(spec, Made):
        if not isinstance(spec._component, base):
            raise PalmError(f"{spec.type} is no subclass of palm.{base.__name__}.")
        return spec._component
    options = spec.model_dump()
    return construct(find_class(options.pop("type"), kinds, base), *args, **options)
