"""Runs' logs as charts by step."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from palm.tools.report.charts import Point, line_chart
from palm.tools.report.files import Run
from palm.tools.report.markup import Html, card, is_finite, number
from palm.tools.report.records import LogLine


class Curve(NamedTuple):
    """One run's line in a chart.

    Args:
        is_main: Whether it is still drawn when the run stands beside others.
        reaches: A value that its axis takes in: 1 for a share, and 0 for all else.
        final: The kept model's score, if that is not what the curve has at its step.
    """

    chart: str
    name: str
    points: list[Point]
    is_main: bool = True
    reaches: float = 0
    final: str = ""


def curve_cards(runs: Sequence[Run], curves_of: Callable[[Run], Iterator[Curve]]) -> Iterator[Html]:
    """One run's curves share charts. Several runs share a chart for each main curve."""
    alone = runs[0] if len(runs) == 1 else None
    charts: dict[str, dict[str, Curve]] = defaultdict(dict)
    for run in runs:
        for curve in curves_of(run):
            if alone:
                charts[curve.chart][curve.name] = curve
            elif curve.is_main:
                title = f"{curve.chart.removesuffix(f': {curve.name}')}: {curve.name}"
                charts[title][run.name] = curve
    kept = alone.results.model_step if alone and alone.results else None
    for title, curves in charts.items():
        # Every chart lists every run, so that a run has one colour throughout.
        names = curves if alone else [run.name for run in runs]
        chart = line_chart(
            {name: curves[name].points if name in curves else [] for name in names},
            title=title,
            last_step=max(run.last_step for run in runs),
            reaches=max(curve.reaches for curve in curves.values()),
            mark=kept,
            stages=alone.stages() if alone else (),
        )
        note = "By step." + " The dashed line is the kept model." * (kept is not None)
        if finals := [f"{name} {one.final}" for name, one in curves.items() if one.final]:
            note += f" Drawn uncalibrated. Calibrated, the kept model has {', '.join(finals)}."
        yield card(title, chart, note=note)


def score_curves(run: Run) -> Iterator[Curve]:
    by_metric: dict[tuple[str, str], dict[int, float | None]] = defaultdict(dict)
    for line in run.log:
        for head, metrics in line.dev.items():
            for metric, value in metrics.items():
                by_metric[head, metric][line.step] = value
    seen = set()
    for (head, metric), by_step in by_metric.items():
        is_share = not run.lower_is_better(head, metric) and all(
            abs(value) <= 1 for value in by_step.values() if is_finite(value)
        )
        logged = by_step.get(run.results.model_step) if run.results else None
        final = number(run.scores("dev").get(head, {}).get(metric))
        is_uncalibrated = logged is not None and number(logged) != final
        if is_uncalibrated and metric == "calibration_error":
            continue  # It is the error of probabilities that no user gets.
        yield Curve(
            f"{head} on dev" + f": {metric}" * (not is_share),
            metric,
            list(by_step.items()),
            is_main=head not in seen,
            reaches=1 if is_share else 0,
            final=final if is_uncalibrated else "",
        )
        seen.add(head)


def training_curves(run: Run) -> Iterator[Curve]:
    updates = [line for line in run.log if line.task]
    tasks: dict[str, list[LogLine]] = defaultdict(list)
    for line in updates:
        tasks[str(line.task)].append(line)
    for task, lines in tasks.items():
        total: list[Point] = [(line.step, line.loss) for line in lines]
        parts: dict[str, list[Point]] = defaultdict(list)
        for line in lines:
            for name, value in line.losses.items():
                parts[name].append((line.step, value))
        for name, points in parts.items():
            # A single loss is the total, unless a weight or a penalty parts them.
            if points != total:
                yield Curve(f"Loss of {task}", name, points, is_main=False)
        yield Curve(f"Loss of {task}", "(total)", total)
    for name in dict.fromkeys(name for line in updates for name in line.values):
        points = [(line.step, line.values[name]) for line in updates if name in line.values]
        yield Curve(f"Value of {name}", name, points, is_main=False)
    for task, lines in tasks.items():  # Each may have its own `rate_scale`.
        yield Curve("Learning rate", task, [(line.step, line.learning_rate) for line in lines])
        norms: list[Point] = [(line.step, line.gradient_norm) for line in lines]
        yield Curve("Gradient norm", task, norms, is_main=False)
