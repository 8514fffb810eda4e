"""The page itself: its sections in order, in one file."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files as package_files
from pathlib import Path
from typing import NamedTuple

from palm.errors import PalmError
from palm.files.folders import write_text
from palm.tools.report import run_cards, study_cards
from palm.tools.report.comparison_cards import comparison_cards
from palm.tools.report.curves import curve_cards, score_curves, training_curves
from palm.tools.report.files import Folder, Run, read_folder, reading, short_names
from palm.tools.report.head_cards import head_cards
from palm.tools.report.markup import Html, breakable, tag

_MOST_RUNS = 16
"""Eight colours, each solid and dashed."""
_VAGUE_NAMES = ("run", "compare", "tune", "trials")
_PREAMBLE = Html(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


class Section(NamedTuple):
    title: str
    cards: list[Html]
    about: str | None = None


def write_report(folder: str | Path, *others: Path, output: Path | None = None) -> Path:
    """Write the page of a run, comparison or study, or of several runs, from their files alone.

    By default it goes into the first folder. Beside others, a study stands for its best trial.
    """
    paths = [Path(folder), *others]
    if len(paths) > _MOST_RUNS:
        raise PalmError(f"A page can tell {_MOST_RUNS} runs apart, not {len(paths)}. Name fewer.")
    names = _names(paths)
    if others:
        runs = [_run_in(path, name) for path, name in zip(paths, names, strict=True)]
        text = page(f"{len(runs)} runs", "side by side", [], _run_sections(runs))
    else:
        with reading(paths[0]):
            text = _folder_page(read_folder(paths[0], names[0]), names[0])
    return write_page(output or paths[0] / ("side-by-side.html" if others else "report.html"), text)


def write_page(path: Path, text: str) -> Path:
    """Its ending keeps a slip of the shell from replacing a job or a data file."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise PalmError(f"{path} is no name for a page. End it with .html.")
    if not path.parent.is_dir():
        raise PalmError(f"{path.parent} is no folder. Make it, or name a file in another.")
    write_text(path, text)
    return path


def page(
    name: str,
    kind: str,
    listed: Sequence[tuple[str, str]],
    every: Iterable[Section],
    about: Sequence[str] = (),
) -> str:
    """Under the title come the lines of `about`, and the `listed` figures with what each is."""
    sections = [section for section in every if section.cards]
    header = tag(
        "header",
        tag("p", f"palm {kind}", class_="kind"),
        tag("h1", breakable(name)),
        [tag("p", line, class_="about") for line in about],
        tag("ul", [tag("li", tag("b", value), what) for value, what in listed], class_="facts"),
        tag("nav", [tag("a", one.title, href=f"#part-{n}") for n, one in enumerate(sections)]),
    )
    parts = [
        tag(
            "section",
            tag("h2", tag("bdi", breakable(one.title)), one.about and tag("small", one.about)),
            tag("div", one.cards, class_="cards details" if one.about else "cards"),
            id=f"part-{n}",
        )
        for n, one in enumerate(sections)
    ]
    style = Html(package_files("palm.tools.report").joinpath("style.css").read_text("utf-8"))
    head = tag("head", _PREAMBLE, tag("title", f"{name} · palm {kind}"), tag("style", style))
    whole = tag("html", head, tag("body", header, tag("main", parts)), lang="en")
    return f"<!doctype html>\n{whole}\n"


def _folder_page(folder: Folder, name: str) -> str:
    kind, listed, sections = "comparison", [], []
    if folder.comparison:
        sections = [Section("Verdicts", list(comparison_cards(folder.comparison)))]
    if study := folder.study:
        kind, listed = "study", study_cards.study_facts(study)
        sections.append(Section("Trials", list(study_cards.trial_cards(study))))
        sections.append(Section("Settings", list(study_cards.setting_cards(study))))
    if run := folder.run:
        kind, listed = "run", [(value, what) for what, value in run_cards.facts(run).items()]
        problems, *rest = _run_sections([run])
        sections = [problems, *sections, *rest]
        for head, details in run.details.heads.items():
            rows = f"{details.rows:,} {details.split} rows of {', '.join(details.files)}"
            sections.append(Section(head, list(head_cards(details)), rows))
    about = {"Job": folder.setup.job(), "Encoder": folder.setup.encoder()}
    return page(name, kind, listed, sections, [f"{k}: {text}" for k, text in about.items() if text])


def _run_sections(runs: Sequence[Run]) -> Iterator[Section]:
    yield Section("Problems", list(run_cards.problem_cards(runs)))
    yield Section("Settings", list(run_cards.setting_cards(runs)) if runs[1:] else [])
    scores = [*run_cards.note_cards(runs), *run_cards.score_cards(runs)]
    if sum(bool(line.dev) for run in runs for line in run.log) > 1:
        scores += curve_cards(runs, score_curves)
    yield Section("Scores", [*scores, *run_cards.group_cards(runs)])
    curves = curve_cards(runs, training_curves)
    yield Section("Training", [*curves, *run_cards.training_cards(runs)])


def _run_in(path: Path, name: str) -> Run:
    folder = read_folder(path, name)
    if folder.study and folder.study.get("best") is not None:
        return _run_in(path / "trials" / str(folder.study["best"]), name)
    if not folder.run:
        raise PalmError(f"{path} holds no run to put beside others. Leave it out.")
    return folder.run


def _names(paths: Sequence[Path]) -> list[str]:
    """A name such as `run` or `3` says little, so it comes with the folders around it."""
    places = [path.resolve() for path in paths]
    for at, place in enumerate(places):
        if place in places[:at]:
            raise PalmError(f"{paths[at]} is named twice. Name each run once.")

    def telling(place: Path) -> str:
        is_vague = place.name in _VAGUE_NAMES or place.name.isdecimal()
        return f"{telling(place.parent)}/{place.name}" if is_vague else place.name

    names = [telling(place) for place in places]
    return names if len(set(names)) == len(names) else short_names(places)
