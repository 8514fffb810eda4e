"""A head's keys in a job: the keywords of its constructor and of its target's.

Heads need Paddle, so one's constructor is looked at only for a key that its target lacks.
"""

from functools import cache
from typing import Any

from pydantic import create_model

from palm.config.schema import HeadSpec, PluginHeadSpec
from palm.config.section import Number, Problem, Whole, find_problems
from palm.errors import PalmError, suggest
from palm.plugins import find_class, is_plugin, parameters_of
from palm.targets import TARGETS, Target, make_target


def read_heads(job: dict[str, Any]) -> list[Problem]:
    """Replace each head in a job's raw data by its section, and give their mistakes."""
    problems: list[Problem] = []
    tasks = job.get("tasks")
    for task, keys in tasks.items() if isinstance(tasks, dict) else ():
        heads = keys.get("heads") if isinstance(keys, dict) else None
        for name, written in heads.items() if isinstance(heads, dict) else ():
            written = {"type": written} if isinstance(written, str) else written
            if isinstance(written, dict):
                spec, found = _read_head(written)
                keys["heads"][name] = spec or HeadSpec(type="unread")
                problems += [(("tasks", task, "heads", name, *at), text) for at, text in found]
    return problems


def head_class(kind: str) -> Any:
    from palm.heads import HEADS, Head

    return find_class(kind, HEADS, Head)


@cache
def head_section(kind: str, *, whole: bool = True) -> type[HeadSpec]:
    """The keys of a type of head or, unless `whole`, only those that need no Paddle."""
    if is_plugin(kind):
        return PluginHeadSpec
    head = head_class(kind) if whole else None
    of_target = _fields(find_class(head.target_type if head else kind, TARGETS, Target))
    fields = of_target | (_fields(head) if head else {})
    section: type[HeadSpec] = create_model(kind, __base__=HeadSpec, **fields)
    section.target_keys = ("label", *of_target)
    return section


def _read_head(written: dict[str, Any]) -> tuple[HeadSpec | None, list[Problem]]:
    kind = str(written.get("type") or "")
    if kind in TARGETS and written.keys() <= head_section(kind, whole=False).model_fields.keys():
        section = head_section(kind, whole=False)
    else:
        try:
            section = head_section(kind)
        except PalmError:
            from palm.heads import HEADS

            what = f"{kind[:80]!r} is no known type" if kind else "is missing"
            hint = f"{suggest(kind, HEADS, noun='types')} A plug-in is `file.py:Class`."
            return None, [(("type",), f"{what}. {hint}")]
    spec, problems = find_problems(section, written)
    if spec and kind in TARGETS:
        try:
            make_target(kind, spec.target_options())
        except PalmError as error:
            problems.append(
                (tuple(key for key in written if f"`{key}`" in str(error))[:1], str(error))
            )
    return spec, problems


def _fields(cls: type) -> dict[str, Any]:
    """Each keyword's type, as an optional field: the constructor has the default."""
    # Pydantic would take `true` for a number.
    numbers: dict[Any, Any] = {float: Number, int: Whole}
    return {
        key: (numbers.get(parameter.annotation, parameter.annotation) | None, None)
        for key, parameter in parameters_of(cls).items()
        if key != "target" and key not in HeadSpec.model_fields
    }
