"""Charts as inline SVG. Users' names stay in the HTML around them, where text can wrap."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from palm.tools.report.markup import Html, is_finite, join, tag

Point = Sequence[float | None]
"""One with a value that is missing or not finite is not drawn."""

_MOST_POINTS = 200
_COLOURS = 8
_WIDTH, _HEIGHT = 320, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 308, 8, 196
_DIGIT_WIDTH = 8


class Axis:
    """Maps values to positions, with round ticks."""

    def __init__(
        self, values: Sequence[float], start: float, end: float, *, steps: bool = False
    ) -> None:
        low, high = min(values), max(values)
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-30):
            slack = abs(low) / 10 or 1
            # A share does not pass 1.
            low, high = low - slack * bool(low), min(high + slack, 1 if high <= 1 else math.inf)
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        gap = next(power * m for m in (1, 2, 5, 10) if power * m * 5.001 >= high - low)
        gap = max(gap, 1) if steps else gap
        first, last = math.floor(low / gap + 1e-6), math.ceil(high / gap - 1e-6)
        # An axis of steps ends with the run. Any other ends on a tick.
        self.low, self.high = first * gap, high if steps else last * gap
        self.ticks = [i * gap for i in range(first, last + 1) if i * gap <= self.high]
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


class _LogAxis(Axis):
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self.low, self.high = math.log10(min(values) / 1.1), math.log10(max(values) * 1.1)
        self.start, self.end = start, end
        powers = range(math.floor(self.low), math.ceil(self.high) + 1)
        decades = self.high - self.low
        leads = (1, 2, 3, 4, 6) if decades < 1 else (1, 2, 5) if decades < 2 else (1,)
        ticks = [float(f"{lead}e{power}") for power in powers for lead in leads]
        ticks = [tick for tick in ticks if self.low <= math.log10(tick) <= self.high]
        self.ticks = ticks[:: -(-len(ticks) // 6) or 1]

    def __call__(self, value: float) -> float:
        return super().__call__(math.log10(value))


def line_chart(
    series: Mapping[str, Sequence[Point]],
    *,
    title: str,
    last_step: int,
    reaches: float = 0,
    mark: int | None = None,
    stages: Sequence[tuple[str, int, int]] = (),
) -> Html:
    """Values by step, and a legend.

    Args:
        reaches: A value that the axis takes in.
        mark: A step to point out.
        stages: Stretches to shade, each a name and the steps that it lies between.
    """
    lines = {name: _thin(_finite(points)) for name, points in series.items()}
    values = [value for points in lines.values() for _, value in points]
    if not values:
        return tag("p", "No finite values.", class_="note")
    x = Axis([0, last_step], _LEFT, _RIGHT, steps=True)
    y = Axis([*values, reaches], _BOTTOM, _TOP)
    parts, colours = _grid(x, y), {}
    for name, start, end in stages:
        outline = f"M{x(start)},{_TOP}H{x(end)}V{_BOTTOM}H{x(start)}Z"
        parts.append(tag("path", tag("title", name), d=outline, class_="stage"))
    if mark is not None:
        parts.append(tag("path", d=f"M{x(mark)},{_TOP}V{_BOTTOM}", class_="mark"))
    for index, (name, points) in enumerate(lines.items()):
        colour = f"c{index % _COLOURS}" + " dashed" * (index // _COLOURS % 2)
        if not series[name]:
            continue
        path = " ".join(f"{x(step)},{y(value)}" for step, value in points)
        dots = [
            tag(
                "circle", tag("title", f"{name}: {v:.4g} at step {s:,.0f}"), cx=x(s), cy=y(v), r=2.5
            )
            for s, v in (points if len(points) <= 25 else ())
        ]
        parts.append(
            tag("g", tag("polyline", tag("title", name), points=path), dots, class_=colour)
        )
        colours[name] = colour
    return join([_svg(parts, title), legend(colours | {name: "stage" for name, _, _ in stages})])


def scatter_chart(points: Sequence[Point], *, title: str) -> Html:
    """Points around the diagonal on which both of their values are equal."""
    shown = _finite(points)
    values = [value for point in shown for value in point] or [0]
    x, y = Axis(values, _LEFT, _RIGHT), Axis(values, _BOTTOM, _TOP)
    diagonal = tag("path", d=f"M{_LEFT},{_BOTTOM}L{_RIGHT},{_TOP}", class_="mark")
    dots = tag("g", [tag("circle", cx=x(a), cy=y(b), r=2) for a, b in shown], class_="c0 cloud")
    return _svg([*_grid(x, y), diagonal, dots], title)


def share_chart(
    points: Sequence[Sequence[float]], tips: Sequence[str], *, title: str, diagonal: bool
) -> Html:
    """A curve of one share against another, with a tip for each point."""
    shown = [(a, b, tip) for (a, b), tip in zip(points, tips, strict=True) if is_finite(a + b)]
    lowest = 0 if diagonal else min([0.9, *(b for _, b, _ in shown)])
    x, y = Axis([0, 1], _LEFT, _RIGHT), Axis([lowest, 1], _BOTTOM, _TOP)
    ideal = [tag("path", d=f"M{_LEFT},{_BOTTOM}L{_RIGHT},{_TOP}", class_="mark")] * diagonal
    line = tag("polyline", points=" ".join(f"{x(a)},{y(b)}" for a, b, _ in shown))
    radius = 2.5 if len(shown) <= 25 else 1.5
    dots = [tag("circle", tag("title", tip), cx=x(a), cy=y(b), r=radius) for a, b, tip in shown]
    return _svg([*_grid(x, y), *ideal, tag("g", line, dots, class_="c0")], title)


def dot_chart(
    dots: Sequence[tuple[float, float | None, str, str]],
    *,
    title: str,
    log: bool,
    whole: bool = False,
) -> Html:
    """Each dot is a setting's value, a score, a tip and a class."""
    shown = [(a, b, tip, kind) for a, b, tip, kind in dots if is_finite(a) and is_finite(b)]
    if not shown:
        return tag("p", "No finite values.", class_="note")
    across = [dot[0] for dot in shown]
    x = Axis(across, _LEFT, _RIGHT, steps=whole)
    if log and 0 < 3 * min(across) < max(across):
        x = _LogAxis(across, _LEFT, _RIGHT)
    y = Axis([dot[1] for dot in shown], _BOTTOM, _TOP)
    drawn = [
        tag("circle", tag("title", tip), cx=x(a), cy=y(b), r=4, class_=kind)
        for a, b, tip, kind in shown
    ]
    return _svg([*_grid(x, y), *drawn], title)


def trails_chart(trails: Sequence[tuple[Sequence[Point], str, str]], *, title: str) -> Html:
    """Values by percent of a run. Each trail is its points, a tip and a class."""
    shown = [(_finite(points), tip, kind) for points, tip, kind in trails if _finite(points)]
    if not shown:
        return tag("p", "No finite values.", class_="note")
    x = Axis([0, 100], _LEFT, _RIGHT)
    y = Axis([value for points, _, _ in shown for _, value in points], _BOTTOM, _TOP)
    drawn = [
        tag(
            "g",
            tag("title", tip),
            tag("polyline", points=" ".join(f"{x(a)},{y(b)}" for a, b in _thin(points))),
            tag("circle", cx=x(points[-1][0]), cy=y(points[-1][1]), r=3),
            class_=kind,
        )
        for points, tip, kind in shown
    ]
    return _svg([*_grid(x, y), *drawn], title)


def legend(kinds: Mapping[str, str]) -> Html:
    """Names, each with the class that draws it."""
    entries = [tag("li", tag("i", class_=kind), tag("bdi", name)) for name, kind in kinds.items()]
    return tag("ul", entries, class_="legend")


def interval_chart(middle: float, low: float, high: float, *, reach: float, kind: str) -> Html:
    """An estimate and its interval, on a scale from -reach to reach."""
    at, left, right = (round(70 + 64 * v / (reach or 1), 1) for v in (middle, low, high))
    return tag(
        "svg",
        tag("path", d="M70,0V20", class_="zero"),
        tag("polyline", points=f"{left},10 {right},10"),
        tag("circle", cx=at, cy=10, r=4),
        viewBox="0 0 140 20",
        class_=f"interval {kind}",
        aria_hidden="true",
    )


def _finite(points: Sequence[Point]) -> list[list[float]]:
    return [list(filter(is_finite, point)) for point in points if all(map(is_finite, point))]


def _thin(points: Sequence[Sequence[float]]) -> list[list[float]]:
    """Means of neighbours, so that a long run draws no more than a short one."""
    size = max(1, -(-len(points) // _MOST_POINTS))
    groups = (points[at : at + size] for at in range(0, len(points), size))
    return [[fmean(axis) for axis in zip(*group, strict=True)] for group in groups]


def _grid(x: Axis, y: Axis) -> list[Html]:
    parts = [tag("path", d=f"M{_LEFT},{y(tick)}H{_RIGHT}", class_="grid") for tick in y.ticks]
    parts += [tag("text", _label(t), x=_LEFT - 6, y=y(t) + 3.5, text_anchor="end") for t in y.ticks]
    across = _spaced(x)
    parts += [tag("text", _label(t), x=x(t), y=_HEIGHT - 7, text_anchor="middle") for t in across]
    return parts


def _spaced(x: Axis) -> list[float]:
    """Every tick, or every second or third, so that their labels do not touch."""

    def apart(left: float, right: float) -> bool:
        return x(right) - x(left) >= _DIGIT_WIDTH * (len(_label(left) + _label(right)) + 1) / 2

    choices = (x.ticks[::stride] for stride in range(1, len(x.ticks) + 1))
    return next((ticks for ticks in choices if all(apart(*two) for two in pairwise(ticks))), [])


def _label(tick: float) -> str:
    if tick and not 1e-3 <= abs(tick) < 1e6:
        mantissa, exponent = f"{tick:.2e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{tick:,g}"


def _svg(parts: Sequence[Html], title: str) -> Html:
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return tag("svg", *parts, viewBox=box, class_="chart", role="img", aria_label=title)
