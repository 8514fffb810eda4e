"""A study's trials, and the words for its result that the terminal uses too."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from palm.tools.report.charts import dot_chart, legend, trails_chart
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
from palm.tools.report.records import StudySummary, TrialSummary

_KINDS = {"best": "c0", "as it stands": "c1", "done": "c2 muted", "pruned": "c7 muted"}
_CHIPS = {"best": "good", "failed": "bad"}


def rule_in_words(study: StudySummary) -> str:
    """Such as `the mean of intent accuracy and slots f1`."""
    names = [
        "minus " * (part["lower_is_better"] and not study["lower_is_better"])
        + f"{part['head']} {part['metric']}"
        for part in study["rule"]
    ]
    named = f"the mean of {', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]
    return f"{named} on dev" + ", where lower is better" * study["lower_is_better"]


def verdict(study: StudySummary) -> str:
    best, gain, noise = study["best"], study["gain"], study["noise"]
    if best is None:
        return "No trial has ended with a score."
    if best == 0:
        return "No trial has beaten the job as it stands."
    if gain is None:
        return f"Trial {best} is the best. The job as it stands has no score to hold it against."
    lead = f"Trial {best} beats the job as it stands by {gain:.4f} on dev."
    if noise is None:
        return f"{lead} The dev rows are too few to tell that from noise."
    if gain <= noise:
        return f"{lead} That is within the noise of {noise:.4f}, so it may not hold on new rows."
    return f"{lead} That is beyond the dev rows' noise of {noise:.4f}, though with one seed."


def state_of(study: StudySummary, trial: TrialSummary) -> str:
    if trial["state"] == "pruned" and trial["curve"]:
        return f"pruned at {trial['curve'][-1][0]:.0%}"
    return "best" if trial["number"] == study["best"] else trial["state"]


def shown(value: Any) -> str:
    """A setting's value."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def study_facts(study: StudySummary) -> list[tuple[str, str]]:
    trials = study["trials"]
    listed = [(number(len(trials)), "trials")]
    for state in ("pruned", "failed", "unfinished"):
        if count := sum(trial["state"] == state for trial in trials):
            listed.append((number(count), state))
    if study["best"] is not None:
        listed.append((number(trials[study["best"]]["score"], ".4f"), "best on dev"))
        listed.append((number(trials[0]["score"], ".4f"), "the job as it stands"))
    return [*listed, (duration(sum(trial["seconds"] or 0 for trial in trials)), "spent on updates")]


def trial_cards(study: StudySummary) -> Iterator[Html]:
    trials, keys, rule = study["trials"], list(study["ranges"]), study["rule"]
    overrides = trials[study["best"]]["overrides"] if study["best"] else None
    command = overrides and tag("p", "It is the job with ", tag("code", shlex.join(overrides)))
    yield card("Result", tag("p", verdict(study)), command, wide=True)
    parts = rule if len(rule) > 1 else []
    rows = [
        [
            trial["number"],
            chip(state := state_of(study, trial), _CHIPS.get(state, "neutral")),
            tag("b", number(trial["score"], ".4f")),
            *(number(trial["dev"] and trial["dev"][p["head"]][p["metric"]], ".4f") for p in parts),
            *(shown(trial["values"][key]) for key in keys),
            number(trial["steps"]),
            duration(trial["seconds"] or None),
        ]
        for trial in trials
    ]
    names = ["score", *(f"{p['head']} {p['metric']}" for p in parts), *keys, "updates", "time"]
    content = table(["trial", "state", *names], rows, "ll" + "r" * len(names))
    note = f"The score is {rule_in_words(study)}. Trial 0 is the job as it stands."
    yield card("All trials", content, note=note, wide=True)
    if failed := [[t["number"], t["error"]] for t in trials if t["state"] == "failed"]:
        yield card("Failures", table(["trial", "reason"], failed, "lt"), wide=True)


def setting_cards(study: StudySummary) -> Iterator[Html]:
    # The two that matter are drawn last, and so on top.
    trials = [trial for trial in study["trials"] if is_finite(trial["score"])]
    trials.sort(key=lambda trial: (trial["number"] == study["best"], trial["number"] == 0))
    if not trials:
        return
    marks = [(trial, f"trial {trial['number']}: {trial['score']:.4f}") for trial in trials]
    kinds = {trial["number"]: _kind(study, trial) for trial in trials}
    key = legend({name: kind for name, kind in _KINDS.items() if kind in kinds.values()})
    trails = [
        ([(100 * at, value) for at, value in trial["curve"]], tip, kinds[trial["number"]])
        for trial, tip in marks
    ]
    title, note = "Best score so far", "By percent of each trial's own length."
    yield card(title, trails_chart(trails, title=title), key, note=note)
    for name, span in study["ranges"].items():
        values = [trial["values"][name] for trial in trials]
        if span.endswith((":log", ":linear")):
            dots = [(t["values"][name], t["score"], tip, kinds[t["number"]]) for t, tip in marks]
            whole = all(isinstance(value, int) for value in values)
            content = [dot_chart(dots, title=name, log=span.endswith(":log"), whole=whole), key]
        else:
            content = [_by_choice(study, trials, name)]
        yield card(breakable(name), content, note=f"Scores over {span}")


def _kind(study: StudySummary, trial: TrialSummary) -> str:
    if trial["number"] == study["best"]:
        return _KINDS["best"]
    return _KINDS[trial["state"] if trial["number"] else "as it stands"]


def _by_choice(study: StudySummary, trials: list[TrialSummary], key: str) -> Html:
    scores: dict[str, list[float]] = {}
    for trial in trials:
        if is_finite(score := trial["score"]):
            scores.setdefault(shown(trial["values"][key]), []).append(score)
    best = min if study["lower_is_better"] else max
    rows = [[choice, len(of), number(best(of), ".4f")] for choice, of in sorted(scores.items())]
    return table(["value", "trials", "best score"], rows, "lrr")
