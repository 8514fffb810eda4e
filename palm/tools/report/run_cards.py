"""The problems, settings and scores of one run or of several."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from palm.tools.report.files import Run
from palm.tools.report.markup import (
    Html,
    bar,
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
from palm.tools.report.records import Number, Scores, Updates
from palm.tools.report.settings import differences

_SPLITS = ("dev", "test")
_MOST_GROUPS = 200
_UNFINISHED = "It has no results, and has recorded no reason. It may still be training."


class Column(NamedTuple):
    """Of a table of scores."""

    title: str
    run: Run
    split: str

    def score(self, head: str, metric: str) -> Number:
        return self.run.scores(self.split).get(head, {}).get(metric)

    def has_rows_of(self, other: "Column", head: str) -> bool | None:
        return self.split == other.split and self.run.has_rows_of(other.run, head, self.split)


def facts(run: Run) -> dict[str, str]:
    """A few figures, by what they are."""
    if not (results := run.results):
        state = "Failed" if run.problems.error else "Unfinished"
        return {"state": state, "last logged step": number(run.last_step)}
    listed = {"updates": number(results.steps)}
    if results.steps:
        listed |= {
            "step of the kept model": number(results.model_step),
            "spent on updates": duration(results.train_seconds),
            "tokens a second": number(results.tokens_per_second, ",.0f"),
        }
    return listed | ({"workers": number(results.workers)} if results.workers > 1 else {})


def problem_cards(runs: Sequence[Run]) -> Iterator[Html]:
    for run in runs:
        if run.problems.error or not run.results:
            title = _whose("Failed" if run.problems.error else "Unfinished", run, runs)
            yield card(
                title, tag("p", run.problems.error or _UNFINISHED, class_="error"), wide=True
            )
    for run in runs:
        if run.problems.warnings:
            yield card(_whose("Warnings", run, runs), _sentences(run.problems.warnings), wide=True)


def setting_cards(runs: Sequence[Run]) -> Iterator[Html]:
    """What tells several runs apart."""
    names, layout = [run.name for run in runs], "l" + "t" * len(runs)
    about = [{"job": r.setup.job(), "encoder": r.setup.encoder(), **facts(r)} for r in runs]
    whats = dict.fromkeys(what for of_run in about for what in of_run)
    rows = [[what, *(of_run.get(what) or "–" for of_run in about)] for what in whats]
    yield card("Runs", table(["", *names], rows, layout), wide=True)

    changes = list(_label_changes(runs))
    differing = differences([run.setup for run in runs])
    # A list of labels is too long for a cell, and the next card says how it has changed.
    keys = [
        [breakable(".".join(key)), *texts]
        for key, texts in differing
        if not (changes and key[-1] == "labels")
    ]
    note = "With the defaults that palm chose. Data and weights count by their content, after #."
    if unknown := [run.name for run in runs if not run.setup.values]:
        note += f" The settings of {', '.join(unknown)} are unknown."
    if keys:
        yield card("Those that differ", table(["key", *names], keys, layout), note=note, wide=True)
    elif not changes:
        yield card("No setting differs", note=note, wide=True)
    if changes:
        content = table(["head", "run", "added", "removed"], changes, "lltt")
        yield card("Labels", content, note="Against the first run that has the head.", wide=True)


def score_cards(runs: Sequence[Run]) -> Iterator[Html]:
    """One run has dev beside test, and several have a table for each."""
    tables = {f"On {split}": [Column(run.name, run, split) for run in runs] for split in _SPLITS}
    if len(runs) == 1:
        (run,) = runs
        title = "The kept model" if run.results else "The latest evaluation"
        titles = {"dev": "dev", "baseline": "dev baseline", "test": "test"}
        tables = {
            title: [Column(name, run, key) for key, name in titles.items() if run.scores(key)]
        }
    yield from (folds := list(_fold_cards(runs)))
    if not folds and not any(run.scores(split) for run in runs for split in _SPLITS):
        yield card("No scores", note="Scores come from evaluating a task's dev or test file.")
    for title, columns in tables.items():
        if rows := list(_score_rows(columns)):
            header = ["metric", *(column.title for column in columns)]
            content = table(header, rows, "l" + "r" * len(columns))
            if len(runs) == 1:
                yield card(title, content)
            else:
                note = (
                    "The kept model, or the latest evaluation of an unfinished run. Among runs "
                    "with the same rows, ★ marks the best, and a difference is from the first."
                )
                yield card(title, list(_unlike_rows(columns)), content, note=note, wide=True)


def group_cards(runs: Sequence[Run]) -> Iterator[Html]:
    for run in runs:
        by_split = (run.results.dev_by_group, run.results.test_by_group) if run.results else ()
        for split, by_head in zip(_SPLITS, by_split, strict=False):
            for head, groups in by_head.items():
                yield _group_card(_whose(f"{head} by group, on {split}", run, runs), groups)


def training_cards(runs: Sequence[Run]) -> Iterator[Html]:
    for run in runs:
        if stages := run.stages():
            rows = [[name, number(start + 1), number(end)] for name, start, end in stages]
            content = table(["stage", "from step", "to step"], rows, "lrr")
            note = "Those besides the main one, by the steps that were logged."
            yield card(_whose("Stages", run, runs), content, note=note)
        if run.results and run.results.steps:
            yield card(_whose("Mix of updates", run, runs), _mix(run.results.updates))
        if run.results and run.results.affinity:
            yield affinity_card(run.results.affinity, _whose("Affinity", run, runs))


def note_cards(runs: Sequence[Run]) -> Iterator[Html]:
    for run in runs:
        if run.results and run.results.notes:
            yield card(_whose("Notes", run, runs), _sentences(run.results.notes), wide=True)


def _whose(title: str, run: Run, runs: Sequence[Run]) -> str:
    return f"{title}: {run.name}" if runs[1:] else title


def _sentences(sentences: Sequence[str]) -> Html:
    return tag("ul", [tag("li", sentence) for sentence in sentences], class_="sentences")


def _label_changes(runs: Sequence[Run]) -> Iterator[list[object]]:
    for head in dict.fromkeys(head for run in runs for head in run.setup.tasks):
        first, *others = [run for run in runs if head in run.setup.tasks]
        before = set(first.setup.labels(head))
        for run in others:
            if (now := set(run.setup.labels(head))) != before:
                added = [[chip(label, "good"), " "] for label in sorted(now - before)]
                removed = [[chip(label, "bad"), " "] for label in sorted(before - now)]
                yield [breakable(head), breakable(run.name), added or "–", removed or "–"]


def _fold_cards(runs: Sequence[Run]) -> Iterator[Html]:
    for run in runs:
        if not (figures := run.results and run.results.cross_validation):
            continue
        rows: list[list[object] | Html] = []
        for head, metrics in figures.heads.items():
            rows.append(tag("bdi", breakable(head), f", {figures.rows[head]:,} rows"))
            rows += [[breakable(m), number(of.mean), number(of.std)] for m, of in metrics.items()]
        title = _whose(f"Cross-validation, {figures.folds} folds", run, runs)
        note = "Each fold is scored by a model that was trained on the others."
        yield card(title, table(["metric", "mean", "std"], rows, "lrr"), note=note)


def _score_rows(columns: Sequence[Column]) -> Iterator[list[object] | Html]:
    heads: dict[str, dict[str, bool]] = {}
    for _, run, split in columns:
        for head, metrics in run.scores(split).items():
            heads.setdefault(head, {}).update({m: run.lower_is_better(head, m) for m in metrics})
    for head, is_lower in heads.items():
        yield tag("bdi", breakable(head))
        for metric, lower in is_lower.items():
            name = [breakable(metric), [" ", tag("small", "(lower is better)")] if lower else None]
            yield [name, *(_score(one, columns, head, metric, lower=lower) for one in columns)]


def _score(
    column: Column, columns: Sequence[Column], head: str, metric: str, *, lower: bool
) -> list[object]:
    """A score, set against only those that are known to be from the same rows."""
    score = column.score(head, metric)
    alike = [one for one in columns if one.has_rows_of(column, head)]
    known = {one.title: value for one in alike if is_finite(value := one.score(head, metric))}
    if not is_finite(score) or len(known) < 2:
        return [number(score)]
    (first, base), scores = next(iter(known.items())), set(known.values())
    is_best = len(scores) > 1 and score == (min if lower else max)(scores)
    difference = None if first == column.title else tag("small", number(score - base, "+.3f"), " ")
    return [difference, tag("b", "★ ", number(score), class_="best") if is_best else number(score)]


def _unlike_rows(columns: Sequence[Column]) -> Iterator[Html]:
    split, heads = columns[0].split, dict[str, list[Column]]()
    for column in columns:
        for head in column.run.scores(split):
            heads.setdefault(head, []).append(column)
    for alike, why in ((False, "differ"), (None, "are not known to be the same")):
        if named := [
            head
            for head, (first, *others) in heads.items()
            if any(first.has_rows_of(other, head) is alike for other in others)
        ]:
            said = f"The {split} rows of {', '.join(named)} {why}, so not all their scores compare."
            yield tag("p", said, class_="error")


def _group_card(title: str, groups: Scores) -> Html:
    metrics = list(dict.fromkeys(metric for scores in groups.values() for metric in scores))
    largest = sorted(groups, key=lambda name: -(groups[name]["rows"] or 0))[:_MOST_GROUPS]
    rows = [[name, *(number(groups[name].get(metric)) for metric in metrics)] for name in largest]
    note = f"The {len(rows)} largest of {len(groups):,}." if len(rows) < len(groups) else None
    content = table(["group", *metrics], rows, "l" + "r" * len(metrics))
    return card(title, content, note=note, wide=len(metrics) > 3)


def _mix(updates: dict[str, Updates]) -> Html:
    total = sum(counts.done for counts in updates.values())
    rows = [
        [
            breakable(task),
            number(counts.planned),
            number(counts.done),
            [bar(counts.done / total), f"{counts.done / total:.0%}"],
        ]
        for task, counts in updates.items()
    ]
    return table(["task", "planned", "done", "share"], rows, "lrrr")
