"""A comparison's verdicts and costs."""

from collections.abc import Iterator

from palm.tools.report.charts import interval_chart
from palm.tools.report.files import Data
from palm.tools.report.markup import Html, card, duration, is_finite, number, table, tag
from palm.tools.report.matrices import affinity_card

_COLOURS = {"helped": "good", "hurt": "bad"}


def comparison_cards(comparison: Data) -> Iterator[Html]:
    heads, seeds = comparison["heads"], comparison["seeds"]
    note = f"Means over {seeds} seeds. The 95% intervals cover both the seeds and the rows."
    if seeds == 1:
        note = "With one seed, the 95% intervals cover the choice of rows but not of seeds."
    verdicts = _verdicts(heads, heads, "alone")
    yield card("Joint training against each head alone", verdicts, note=note, wide=True)
    for task, judged in comparison.get("ablations", {}).items():
        yield card(f"With and without {task}", _verdicts(judged, heads, "without"), wide=True)
    if costs := comparison.get("costs"):
        sides = (costs["joint"], costs["alone"])
        count = costs["joint"].get("predict_rows")
        rows = [
            ["parameters", *(number(side["parameters"]) for side in sides)],
            ["training", *(duration(side["train_seconds"]) for side in sides)],
            [
                f"predicting {count:,} rows" if count else "predicting",
                *(duration(side["predict_seconds"]) for side in sides),
            ],
        ]
        yield card("Costs", table(["", "one model", "a model a head"], rows, "lrr"))
    if comparison.get("affinity"):
        yield affinity_card(comparison["affinity"])


def _verdicts(judged: Data, heads: Data, side: str) -> Html:
    ends = [end for one in judged.values() for end in one["interval"]]
    reach = max((abs(end) for end in ends if is_finite(end)), default=0)
    rows = []
    for head, one in judged.items():
        colour, about = _COLOURS.get(one["verdict"], "neutral"), heads[head]
        estimate = (one["difference"], *one["interval"])
        drawn = all(map(is_finite, estimate))
        difference, low, high = (number(value, "+.3f") for value in estimate)
        rows.append(
            [
                tag("b", head),
                tag("span", one["verdict"], class_=f"chip verdict {colour}"),
                number(one["joint"]),
                number(one[side]),
                difference,
                interval_chart(*estimate, reach=reach, kind=colour) if drawn else None,
                f"{low} to {high}",
                f"{about['metric']}, {number(about['rows'])} {about['split']} rows",
            ]
        )
    header = ["head", "verdict", "joint", side, "difference", "", "95% interval", "judged by"]
    return table(header, rows, "llrrrlrl")
