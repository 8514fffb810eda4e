"""The base of every part of a job: validation whose messages a user can act on."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from palm.errors import PalmError, suggest
from palm.plugins import Component, construct, find_class

KeyPath = tuple[str | int, ...]
Problem = tuple[KeyPath, str]
SectionT = TypeVar("SectionT", bound="Section")


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}.")
    return value


Whole = Annotated[int, BeforeValidator(_no_boolean), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_no_boolean), Field(ge=1)]
Number = Annotated[float, BeforeValidator(_no_boolean)]
Amount = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _word_problems(cls, data: Any, handler: Any) -> Any:
        # Worded here, as only the section itself knows which keys it could have meant.
        try:
            return handler(data)
        except ValidationError as error:
            problems = [(detail["loc"], _word(detail, cls)) for detail in error.errors()]
            raise invalid(problems) from None

    def given(self, *, leaving: tuple[str, ...] = ()) -> dict[str, Any]:
        """The keys that the user wrote, with their values, to be passed on as keywords."""
        values = self.model_dump(exclude_unset=True, exclude=set(leaving))
        return {key: value for key, value in values.items() if value is not None}


class Plugin(Section):
    """A component named by `type`, whose other keys are its own."""

    model_config = ConfigDict(extra="allow")
    type: Name


class Made(Plugin):
    """Stands for a component that came ready made from Python."""

    _component: Any = None


def invalid(problems: list[Problem]) -> ValidationError:
    """The error for a validator to raise about some of its section's keys."""
    details = [
        InitErrorDetails(type=PydanticCustomError("worded", "{m}", {"m": text}), loc=at, input=None)
        for at, text in problems
    ]
    return ValidationError.from_exception_data("job", details)


def by_type(sections: Mapping[str, type[Section]], plugin: type[Section], default: str = "") -> Any:
    """A validator that reads a mapping, or a bare type name, as the section that `type` names."""

    def choose(data: Any) -> Any:
        if isinstance(data, Section):
            return data
        if isinstance(data, Component):
            made = Made.model_validate({"type": type(data).__name__, **_simple(data.options())})
            made._component = data
            return made
        data = {"type": data} if isinstance(data, str) else data
        if not isinstance(data, Mapping):
            raise ValueError(f"should be keys with values, not {reprlib.repr(data)}.")
        name = data.get("type", default)
        if isinstance(name, str) and ":" in name:
            return plugin.model_validate(data)
        if not isinstance(name, str) or name not in sections:
            what = f"{reprlib.repr(name)} is no known type" if name else "is missing"
            hint = f"{suggest(name, sections, noun='types')} A plug-in is `file.py:Class`."
            raise invalid([(("type",), f"{what}. {hint}")])
        return sections[name].model_validate({**data, "type": name})

    return BeforeValidator(choose)


def find_problems(section: type[SectionT], data: Any) -> tuple[SectionT | None, list[Problem]]:
    try:
        return section.model_validate(data), []
    except ValidationError as error:
        found: dict[KeyPath, str] = {}
        for detail in error.errors():
            found.setdefault(_in_data(detail["loc"], data), detail["msg"])
        return None, list(found.items())


def validate(section: type[SectionT], data: Any) -> SectionT:
    """Validate keywords that came from Python rather than from a file."""
    value, problems = find_problems(section, data)
    if value is None:
        raise PalmError("\n".join(f"{dotted(at)}: {text}" for at, text in problems))
    return value


def dotted(at: KeyPath) -> str:
    return ".".join(map(str, at))


def _simple(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if isinstance(value, str | int | float)}


def _in_data(at: KeyPath, data: Any) -> KeyPath:
    """The path less the labels that pydantic adds for the members of a union."""
    for depth, key in enumerate(at):
        if isinstance(data, Mapping) and key not in data and str(key).isidentifier():
            return at[: depth + 1]
        children = dict(enumerate(data)) if isinstance(data, list) else data
        if not isinstance(children, Mapping) or key not in children:
            return at[:depth]
        data = children[key]
    return at


def _word(detail: ErrorDetails, section: type[Section]) -> str:
    kind, value = detail["type"], reprlib.repr(detail["input"])
    if kind == "worded":
        return detail["msg"]
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    if kind in ("extra_forbidden", "invalid_key"):
        return f"is no known key. {suggest(detail['loc'][-1], section.model_fields, noun='keys')}"
    if kind == "missing":
        field = section.model_fields.get(str(detail["loc"][-1]))
        return (
            f"is missing. Add it: {field.description}"
            if field and field.description
            else "is missing."
        )
    if kind == "literal_error":
        choices = detail["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"cannot be {value}. {suggest(detail['input'], choices)}"
    if kind in ("model_type", "dict_type"):
        return f"should be indented keys with values, not {value}."
    if kind in ("too_short", "string_too_short"):
        return "should not be empty."
    wanted = detail["msg"].removeprefix("Input ").split(",")[0]
    comma = " Write decimals with a point." if kind == "float_parsing" and "," in value else ""
    return f"{wanted}, not {value}.{comma}"


def make_component(spec: Section, kinds: Mapping[str, str], base: type, *args: Any) -> Any:
    """The optimizer, average or callback that a section names."""
    if isinstance(spec, Made):
        if not isinstance(spec._component, base):
            raise PalmError(f"{spec.type} is no subclass of palm.{base.__name__}.")
        return spec._component
    options = spec.model_dump()
    return construct(find_class(options.pop("type"), kinds, base), *args, **options)
