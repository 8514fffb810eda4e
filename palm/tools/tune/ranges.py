"""`KEY=RANGE` on the command line, as Optuna's distributions. No Paddle."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from palm.config.loading import parse_value
from palm.config.schema import Job
from palm.config.settings import Settings
from palm.errors import PalmError, about, suggest
from palm.job.reading import JobSource, read_job

_FORMS = "Write LOW..HIGH, as in 1e-5..1e-3, or choices, as in 8,16,32."
_NUMBER = r"[-+]?\.?\d[\d.,_]*(?:[eE][-+]?\d+)?"
_ATTEMPT = re.compile(
    rf"(?:log\W*)?[(\[]?{_NUMBER}\s*(?:\.\.|[…–~]).*|\.\.{_NUMBER}"
    rf"|{_NUMBER}\s*(?:[-:]|to)\s*{_NUMBER}(?::\w+)?"
)
_OF_THE_JUDGING = (
    *("trainer.best_metric*", "tasks.*.dev", "tasks.*.stratify", "tasks.*.auxiliary"),
    *(f"tasks.*.heads.*.{key}" for key in ("label", "rename", "rename.*", "relations")),
)
_UNUSED = (
    *("output", "export", "export.*", "tasks.*.test", "tasks.*.group_by", "trainer.tensorboard"),
    *("trainer.log_every", "trainer.save_every", "trainer.keep_checkpoints", "trainer.threads"),
)


Interval = IntDistribution | FloatDistribution
Choices = CategoricalDistribution
"""Of values as `spell` writes them, since Optuna stores no lists or mappings."""
Range = Interval | Choices


def corners(span: Range) -> list[Any]:
    """An interval's ends, or the choices."""
    if isinstance(span, Choices):
        return [parse_value(str(choice)) for choice in span.choices]
    return [span.low, span.high]


def spell_range(span: Range) -> str:
    if isinstance(span, Choices):
        return ",".join(map(str, span.choices))
    return f"{span.low}..{span.high}:{'log' if span.log else 'linear'}"


def value_of(span: Range, drawn: Any) -> Any:
    """A fraction gets the digits that matter over its interval, so that the best job reads well."""
    if not isinstance(span, FloatDistribution):
        return parse_value(str(drawn))
    digits = 2 + round(math.log10(max(-span.low, span.high) / (span.high - span.low)))
    return min(max(float(f"{drawn:.{digits}g}"), span.low), span.high)


def parameter_of(span: Range, value: Any) -> Any:
    """A value as Optuna holds it; None if it is outside the range."""
    if isinstance(span, Choices):
        return span.choices[corners(span).index(value)] if value in corners(span) else None
    kinds = (int,) if isinstance(span, IntDistribution) else (int, float)
    return value if type(value) in kinds and span.low <= value <= span.high else None


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    return [f"{key}={spell(value)}" for key, value in values.items()]


def read_search(source: JobSource, arguments: Sequence[str]) -> tuple[Job, dict[str, Range]]:
    """The job with the plain overrides in it, and the ranges by key."""
    overrides, ranges = _sort(arguments)
    try:
        job = read_job(source, overrides)
    except PalmError as error:
        if "command line:" not in str(error):
            raise
        raise PalmError(f"{error}\nDid you mean a range? {_FORMS}") from error
    return job, _fitted_to(job, ranges)


def standing_value(job: Job, filled: dict[str, Any], key: str, span: Range) -> Any:
    """The job's own value, spelt as the choice that means the same, if one does."""
    own = (value_at(filled, key), value_at(job.model_dump(), key))
    for choice in corners(span) if isinstance(span, Choices) else ():
        meant = value_at(read_job(job, as_overrides({key: choice})).model_dump(), key)
        if meant == own[0] or (meant is not None and meant == own[1]):
            return choice
    return own[0]


def _sort(arguments: Sequence[str]) -> tuple[list[str], dict[str, Range]]:
    overrides, ranges = [], dict[str, Range]()
    keys = [argument.partition("=")[0] for argument in arguments]
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (key and equals):
            raise PalmError(f"{argument!r} is not KEY=RANGE, which has no spaces. {_FORMS}")
        with about(argument):
            found = _interval(text.strip()) or _choices(text.strip())
            if keys.count(key) > 1:
                raise PalmError("that key is given twice. Keep one, with commas between choices.")
            if found and (inner := [other for other in keys if other.startswith(f"{key}.")]):
                raise PalmError(
                    f"each choice would replace {inner[0]}. Write that into the choices, or search "
                    "one key of the section, as in trainer.optimizer.type or backbone.pretrained."
                )
        if found:
            ranges[key] = found
        else:
            overrides.append(argument)
    return overrides, ranges


def _fitted_to(job: Job, ranges: dict[str, Range]) -> dict[str, Range]:
    """The ranges as their keys take them: `weight=0..2` is not of whole numbers."""
    if ranges.keys() >= {"trainer.steps", "trainer.epochs"}:
        raise PalmError("trainer.steps takes the place of trainer.epochs. Search only one of them.")
    fitted = {}
    for key, span in ranges.items():
        with about(f"{key}={spell_range(span)}"):
            _check_known(job, key)
            _check_searchable(job, key)
            jobs = [read_job(job, as_overrides({key: value})) for value in corners(span)]
            if not isinstance(span, Choices):
                span = _typed(job, key, span, {type(value_at(j.model_dump(), key)) for j in jobs})
        fitted[key] = span
    return fitted


def _typed(job: Job, key: str, span: Interval, taken: set[type]) -> Interval:
    """`taken` are the types that the job makes of the ends."""
    if not taken <= {int, float}:
        raise PalmError("that key takes no number. Give choices, as in a,b,c.")
    if isinstance(span, IntDistribution) and taken == {int}:
        return span
    try:
        read_job(job, [f"{key}={span.high - min(span.high - span.low, 1) / math.pi}"])
    except PalmError:
        if float in taken:
            raise
        return IntDistribution(int(span.low), int(span.high), span.log)
    return FloatDistribution(span.low, span.high, span.log)


def value_at(data: Any, key: str) -> Any:
    """What a dotted key holds in a job's data, or None."""
    for name, child in _children(data):
        if key == name:
            return child
        found = value_at(child, key[len(name) + 1 :]) if key.startswith(f"{name}.") else None
        if found is not None:
            return found
    return None


def spell(value: Any) -> str:
    """As an override takes it."""
    if isinstance(value, str) and re.fullmatch(r"[\w./:-]+", value) and parse_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def _children(data: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict | list):
        items = data.items() if isinstance(data, dict) else enumerate(data)
        yield from ((str(name), child) for name, child in items)


def _interval(text: str) -> Interval | None:
    if "/" in text or not _ATTEMPT.fullmatch(text):
        return None
    ends, _, scale = text.partition(":")
    numbers = [parse_value(end.lstrip("[(")) for end in ends.split("..")]
    if "..." in ends or ends[0] in "[(" or [type(n) in (int, float) for n in numbers] != [True] * 2:
        comma = " Decimals have a point." * bool(re.search(r"\d,\d", text))
        raise PalmError(f"that is no range. {_FORMS}{comma} If it is text, put it in quotes.")
    low, high = numbers
    if not -1e15 < low < high < 1e15:
        raise PalmError("the first end should be below the second, and both within 1e15 of 0.")
    if scale not in ("", "log", "linear"):
        raise PalmError(f"the scale should be log or linear, not {scale!r}.")
    if scale == "log" and low <= 0:
        raise PalmError("a log scale needs both ends above 0. Raise the first, or remove `:log`.")
    kind = IntDistribution if type(low) is type(high) is int else FloatDistribution
    return kind(low, high, scale == "log" or (not scale and low > 0 and high / low > 9.999))


def _choices(text: str) -> Choices | None:
    values: list[Any] = []
    # A comma inside brackets or quotes, or one by itself, is part of a plain value.
    with suppress(PalmError):
        values = parse_value(f"[{text}]") if "," in text else []
    if len(values) < 2:
        return None
    # As choices, 0,001 would be a rate of 0 and one of 1.
    if re.search(r"\d,0\d+(?:e[-+]?\d+)?(?:,|$)", text):
        raise PalmError("a comma divides choices. Write numbers such as 0.001 and 1000.")
    if any(isinstance(value, str) and _ATTEMPT.fullmatch(value) for value in values):
        raise PalmError(f"a key takes one range or choices, not both. {_FORMS}")
    if twice := [value for at, value in enumerate(values) if value in values[:at]]:
        raise PalmError(f"{spell(twice[0])} is there twice. Keep one.")
    return Choices(list(map(spell, values)))


def _check_known(job: Job, key: str) -> None:
    """A mistyped name would add a task or head, which is then refused for what it lacks."""
    if key.partition(".")[0] in Settings.model_fields:
        raise PalmError(f"that key lies in `trainer`. Write trainer.{key}.")
    sections: list[tuple[str, str, Collection[str]]] = [("tasks.", "task", job.tasks)]
    sections += [(f"tasks.{name}.heads.", "head", task.heads) for name, task in job.tasks.items()]
    for start, kind, names in sections:
        rest = f"{key.removeprefix(start)}."
        if key.startswith(start) and not any(rest.startswith(f"{name}.") for name in names):
            name = rest.partition(".")[0]
            raise PalmError(f"there is no {kind} {name!r}. {suggest(name, names, noun=f'{kind}s')}")


def _check_searchable(job: Job, key: str) -> None:
    masks = [f"tasks.{n}.reader.mask_rate" for n, task in job.tasks.items() if not task.auxiliary]
    if key in masks or any(fnmatchcase(key, pattern) for pattern in _OF_THE_JUDGING):
        raise PalmError(
            "all trials must be judged alike, and that key decides how. Give one value; "
            "a list goes in brackets."
        )
    own = key.removeprefix("trainer.")
    if own in ("epochs", "batch_size") and all(getattr(t, own) for t in job.tasks.values()):
        raise PalmError(f"every task has its own. Search tasks.{next(iter(job.tasks))}.{own}.")
    if any(fnmatchcase(key, pattern) for pattern in _UNUSED):
        raise PalmError("that key changes no trial's score. Give one value.")
