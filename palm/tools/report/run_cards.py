"""A run's scores, curves and mix."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from palm.tools.report.charts import Point, line_chart
from palm.tools.report.files import Data
from palm.tools.report.markup import Html, bar, card, duration, number, table, tag
from palm.tools.report.matrices import affinity_card

_SPLITS = ("dev", "test")
_MOST_GROUPS = 200
_ERRORS = ("rmse", "calibration_error")
"""Metrics in the labels' own units, which cannot share an axis with shares."""


def facts(results: Data, records: Sequence[Data]) -> list[tuple[str, str]]:
    if not results:
        last = max((record["step"] for record in records), default=0)
        return [("Unfinished", "state"), (number(last), "last logged step")]
    listed = [(number(results["steps"]), "updates")]
    if results["steps"]:
        listed += [
            (number(results["model_step"]), "step of the kept model"),
            (duration(results["train_seconds"]), "spent on updates"),
            (number(results["tokens_per_second"], ",.0f"), "tokens a second"),
        ]
    return listed + [(number(results["workers"]), "workers")] * (results["workers"] > 1)


def score_cards(results: Data, records: Sequence[Data]) -> Iterator[Html]:
    evaluations = [record for record in records if "dev" in record]
    final = results or (evaluations[-1] if evaluations else {})
    splits = {split: final[split] for split in _SPLITS if final.get(split)}
    heads: dict[str, Data] = {}
    for scores in splits.values():
        for head, metrics in scores.items():
            heads.setdefault(head, {}).update(metrics)
    rows = [
        [
            None if index else tag("b", head),
            metric,
            *(number(scores.get(head, {}).get(metric)) for scores in splits.values()),
        ]
        for head, metrics in heads.items()
        for index, metric in enumerate(metrics)
    ]
    if rows:
        title = "The kept model" if results else f"At step {final['step']:,}"
        yield card(title, table(["head", "metric", *splits], rows, "ll" + "r" * len(splits)))
    else:
        yield card("No scores", note="Scores come from evaluating a task's dev or test file.")
    yield from _score_curves(evaluations, results.get("model_step"))
    for split in _SPLITS:
        for head, groups in results.get(f"{split}_by_group", {}).items():
            yield _group_card(f"{head} by group, on {split}", groups)


def training_cards(results: Data, records: Sequence[Data]) -> Iterator[Html]:
    updates = [record for record in records if "task" in record]
    charts: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for update in updates:
        losses = update.get("losses", {})
        for name, value in {**losses, "(total)": update["loss"]}.items():
            charts[f"Loss of {update['task']}"][name].append((update["step"], value))
    for series in charts.values():
        total = series.pop("(total)")
        # Beside a single loss, the total says something only if a weight or a penalty parts them.
        if total not in series.values():
            series["(total)"] = total
    for update in updates:
        for name, value in update.get("values", {}).items():
            charts[f"Value of {name}"][name].append((update["step"], value))
    for update in updates:
        # By task, as each may have its own `rate_scale`.
        for title, key in (("Learning rate", "learning_rate"), ("Gradient norm", "gradient_norm")):
            charts[title][update["task"]].append((update["step"], update[key]))
    for title, series in charts.items():
        yield card(title, line_chart(series, title=title, last_step=updates[-1]["step"]))
    if results.get("steps"):
        yield _mix_card(results["updates"])
    if results.get("affinity"):
        yield affinity_card(results["affinity"])


def _score_curves(evaluations: Sequence[Data], kept: int | None) -> Iterator[Html]:
    charts: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for record in evaluations if len(evaluations) > 1 else ():
        for head, metrics in record["dev"].items():
            for metric, value in metrics.items():
                title = f"{head} on dev" + f": {metric}" * (metric in _ERRORS)
                charts[title][metric].append((record["step"], value))
    last = evaluations[-1]["step"] if evaluations else 0
    note = None if kept is None else "By step. The dashed line is the kept model."
    for title, series in charts.items():
        chart = line_chart(series, title=title, last_step=last, from_zero=False, mark=kept)
        yield card(title, chart, note=note)


def _group_card(title: str, groups: Data) -> Html:
    metrics = list(dict.fromkeys(metric for scores in groups.values() for metric in scores))
    largest = sorted(groups, key=lambda name: -groups[name]["rows"])[:_MOST_GROUPS]
    rows = [[name, *(number(groups[name].get(metric)) for metric in metrics)] for name in largest]
    note = f"The {len(rows)} largest of {len(groups):,}." if len(rows) < len(groups) else None
    content = table(["group", *metrics], rows, "l" + "r" * len(metrics))
    return card(title, content, note=note, wide=len(metrics) > 4)


def _mix_card(updates: Data) -> Html:
    total = sum(counts["done"] for counts in updates.values())
    rows = [
        [
            task,
            number(counts["planned"]),
            number(counts["done"]),
            [bar(counts["done"] / total), f"{counts['done'] / total:.0%}"],
        ]
        for task, counts in updates.items()
    ]
    return card("Mix of updates", table(["task", "planned", "done", "share"], rows, "lrrl"))
