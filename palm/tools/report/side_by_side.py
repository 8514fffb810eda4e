"""One page for several runs: the settings that differ, their scores and their curves."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from palm.errors import PalmError
from palm.tools.report.charts import Point, line_chart
from palm.tools.report.files import Data, Files, read_files, reading
from palm.tools.report.markup import (
    Html,
    breakable,
    card,
    duration,
    is_finite,
    number,
    table,
    tag,
)
from palm.tools.report.page import Section, page, write_page
from palm.tools.report.settings import Flat, differences, read_settings, unlike_dev
from palm.training.run.folder import RunFolder

Runs = Mapping[str, Files]

_MOST_RUNS = 16
"""Eight colours, each solid and dashed."""


def write_side_by_side(folders: Sequence[Path], output: Path | None = None) -> Path:
    """By default into the first folder. A study stands for its best trial."""
    if len(folders) > _MOST_RUNS:
        raise PalmError(f"A page can tell {_MOST_RUNS} runs apart, not {len(folders)}. Name fewer.")
    runs, settings = {}, []
    for name, folder in zip(_names(folders), folders, strict=True):
        run, runs[name] = _read(folder)
        with reading(run.path):
            settings.append(read_settings(run))
            # Alone first, so that a malformed file is blamed on its own run.
            _sections({name: runs[name]}, settings[-1:])
    text = page(f"{len(runs)} runs", "side by side", [], _sections(runs, settings))
    return write_page(output or folders[0] / "side-by-side.html", text)


def _read(folder: Path) -> tuple[RunFolder, Files]:
    files = read_files(folder)
    if files.study.get("best") is not None:
        return _read(folder / "trials" / str(files.study["best"]))
    if not files.is_run:
        raise PalmError(f"{folder} holds no run to put beside others. Leave it out.")
    return RunFolder(folder), files


def _names(folders: Sequence[Path]) -> list[str]:
    """As few of the paths' last parts as tell them apart."""
    places = [folder.resolve() for folder in folders]
    for at, place in enumerate(places):
        if place in places[:at]:
            raise PalmError(f"{folders[at]} is named twice. Name each run once.")
    shared = Path(os.path.commonpath([place.parent for place in places]))
    if len({place.name for place in places}) == len(places):
        vague = [place for place in places if place.name.isdecimal() or place.name == "tune"]
        return [f"{p.parent.name}/{p.name}" if p in vague else p.name for p in places]
    return [place.relative_to(shared).as_posix() for place in places]


def _sections(runs: Runs, settings: Sequence[Flat]) -> list[Section]:
    return [
        Section("Settings", [_settings_card(runs, settings)]),
        Section("Scores", [*_score_cards(runs, unlike_dev(settings)), _cost_card(runs)]),
        Section("Curves", list(_curve_cards(runs))),
    ]


def _settings_card(runs: Runs, settings: Sequence[Flat]) -> Html:
    rows = [[breakable(key), *texts] for key, texts in differences(settings)]
    if not rows:
        return card("No setting differs", wide=True)
    content = tag(
        "div", table(["key", *runs], rows, "l" + "t" * len(runs)), class_="prose differing"
    )
    note = "With the defaults that palm chose. Data and weights count by their content, after #."
    return card("Those that differ", content, note=note, wide=True)


def _score_cards(runs: Runs, unlike: Sequence[str]) -> Iterator[Html]:
    for split in ("dev", "test"):
        scores = [_final(files).get(split, {}) for files in runs.values()]
        keys = dict.fromkeys((h, metric) for of in scores for h in of for metric in of[h])
        heads = list(dict.fromkeys(head for head, _ in keys))
        rows = []
        for head in heads:
            for index, metric in enumerate(metric for whose, metric in keys if whose == head):
                first, *others = (of.get(head, {}).get(metric) for of in scores)
                cells = [number(first), *(_against(score, first) for score in others)]
                rows.append([None if index else tag("b", head), metric, *cells])
        note = "The kept model, or the latest evaluation of an unfinished run."
        if split == "dev" and unlike:
            note += f" The dev rows of {', '.join(unlike)} differ, so those scores do not compare."
        if rows:
            content = table(["head", "metric", *runs], rows, "ll" + "r" * len(runs))
            yield card(f"On {split}", content, note=note, wide=True)


def _final(files: Files) -> Data:
    return files.results or next((r for r in reversed(files.records) if "dev" in r), {})


def _against(score: float, first: float) -> list[object]:
    """A score, after how far it is from the first run's."""
    known = is_finite(score) and is_finite(first)
    return [tag("small", number(score - first, "+.3f")) if known else None, number(score)]


def _cost_card(runs: Runs) -> Html:
    ends = [files.results for files in runs.values()]
    rows = [
        ["updates", *(number(end["steps"]) if end else "unfinished" for end in ends)],
        ["step of the kept model", *(number(end.get("model_step")) for end in ends)],
        ["spent on updates", *(duration(end["train_seconds"]) if end else "–" for end in ends)],
        ["tokens a second", *(number(end.get("tokens_per_second"), ",.0f") for end in ends)],
    ]
    return card("Costs", table(["", *runs], rows, "l" + "r" * len(runs)), wide=True)


def _curve_cards(runs: Runs) -> Iterator[Html]:
    def charts() -> dict[str, dict[str, list[Point]]]:
        """Every chart lists every run, so that a run has one colour throughout."""
        return defaultdict(lambda: {name: [] for name in runs})

    scores, losses, rates = charts(), charts(), charts()
    for name, files in runs.items():
        for record in files.records:
            step = record["step"]
            for head, metrics in record.get("dev", {}).items():
                # The first metric stands for a head. The tables have the others.
                for metric, value in list(metrics.items())[:1]:
                    scores[f"{head} on dev: {metric}"][name].append((step, value))
            if task := record.get("task"):
                losses[f"Loss of {task}"][name].append((step, record["loss"]))
                rates[f"Learning rate of {task}"][name].append((step, record["learning_rate"]))
    last = max((record["step"] for files in runs.values() for record in files.records), default=0)
    for title, series in (scores | losses | rates).items():
        chart = line_chart(series, title=title, last_step=last, from_zero=title not in scores)
        yield card(title, chart, note="By step.")
