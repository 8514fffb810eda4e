"""A comparison's verdicts and costs."""

from collections.abc import Iterator, Mapping
from typing import Literal

from palm.tools.report.charts import interval_chart
from palm.tools.report.markup import (
    Html,
    breakable,
    card,
    chip,
    duration,
    is_finite,
    number,
    table,
    tag,
)
from palm.tools.report.matrices import affinity_card
from palm.tools.report.records import Affinity, Comparison, Costs, Judgement, Mended

_COLOURS = {"helped": "good", "hurt": "bad"}


def comparison_cards(comparison: Comparison) -> Iterator[Html]:
    heads, seeds = comparison["heads"], comparison["seeds"]
    note = f"Means over {seeds} seeds. The 95% intervals cover both the seeds and the rows."
    if seeds == 1:
        note = "With one seed, the 95% intervals cover the choice of rows but not of seeds."
    verdicts = _verdicts(heads, heads, "alone")
    yield card("Joint training against each head alone", verdicts, note=note, wide=True)
    for task, judged in comparison.get("ablations", {}).items():
        yield card(f"With and without {task}", _verdicts(judged, heads, "without"), wide=True)
    if mended := comparison.get("mended"):
        yield from _mended_cards(mended, heads)
    if costs := comparison.get("costs"):
        yield card("Costs", _costs({"one model": costs["joint"], "a model a head": costs["alone"]}))
    if affinity := comparison.get("affinity"):
        yield affinity_card(Affinity.model_validate(affinity))


def _verdicts(
    judged: Mapping[str, Judgement],
    heads: Mapping[str, Judgement],
    side: Literal["alone", "without"],
) -> Html:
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
                tag("b", breakable(head)),
                chip(one["verdict"], colour),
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


def _mended_cards(mended: Mended, heads: Mapping[str, Judgement]) -> Iterator[Html]:
    rows = [
        [
            tag("b", breakable(head)),
            heads[head]["metric"],
            number(one["alone"]),
            number(one["mended"]),
            chip("still hurt", "bad") if one["hurt"] else chip("not hurt", "good"),
        ]
        for head, one in mended["heads"].items()
    ]
    layers = ", ".join(f"{task} {count}" for task, count in mended["private_layers"].items())
    note = f"On dev. Private layers by task: {layers}. Its job and model are in compare/mended."
    content = table(["head", "metric", "alone", "mended", "verdict"], rows, "llrrl")
    yield card("The result of --mend", content, note=note, wide=True)
    yield card("Costs of the private layers", _costs(mended["costs"]))


def _costs(sides: Mapping[str, Costs]) -> Html:
    costs = list(sides.values())
    count = costs[0].get("predict_rows")
    rows = [["parameters", *(number(side["parameters"]) for side in costs)]]
    if "train_seconds" in costs[0]:
        rows.append(["training", *(duration(side["train_seconds"]) for side in costs)])
    predicting = f"predicting {count:,} rows" if count else "predicting"
    rows.append([predicting, *(duration(side["predict_seconds"]) for side in costs)])
    return table(["", *sides], rows, "l" + "r" * len(sides))
