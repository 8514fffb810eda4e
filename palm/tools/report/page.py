"""The page itself: its sections in order, in one file."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files as package_files
from pathlib import Path
from typing import NamedTuple

from palm.errors import PalmError
from palm.files.folders import write_text
from palm.tools.report.comparison_cards import comparison_cards
from palm.tools.report.files import Files, read_files, reading
from palm.tools.report.head_cards import head_cards
from palm.tools.report.markup import Html, tag
from palm.tools.report.run_cards import facts, score_cards, training_cards
from palm.tools.report.study_cards import setting_cards, study_facts, trial_cards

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


def write_report(folder: str | Path, output: Path | None = None) -> Path:
    """Write `report.html` into the folder of a run, comparison or study, from its files alone."""
    folder = Path(folder)
    files = read_files(folder)
    named = folder.resolve()
    is_inner = named.name in ("compare", "tune") and not files.is_run
    kind = "run" if files.is_run else "study" if files.study else "comparison"
    with reading(folder):
        listed = facts(files.results, files.records) if files.is_run else []
        listed += study_facts(files.study) if files.study else []
        text = page(named.parent.name if is_inner else named.name, kind, listed, _sections(files))
    return write_page(output or folder / "report.html", text)


def write_page(path: Path, text: str) -> Path:
    """Its ending keeps a slip of the shell from replacing a job or a data file."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise PalmError(f"{path} is no name for a page. End it with .html.")
    if not path.parent.is_dir():
        raise PalmError(f"{path.parent} is no folder. Make it, or name a file in another.")
    write_text(path, text)
    return path


def page(name: str, kind: str, listed: Sequence[tuple[str, str]], every: Iterable[Section]) -> str:
    """`listed` are the figures under the title, each with what it is."""
    sections = [section for section in every if section.cards]
    header = tag(
        "header",
        tag("p", f"palm {kind}", class_="kind"),
        tag("h1", name),
        tag("ul", [tag("li", tag("b", value), what) for value, what in listed], class_="facts"),
        tag("nav", [tag("a", one.title, href=f"#part-{n}") for n, one in enumerate(sections)]),
    )
    parts = [
        tag(
            "section",
            tag("h2", tag("bdi", one.title), one.about and tag("small", one.about)),
            tag("div", one.cards, class_="cards details" if one.about else "cards"),
            id=f"part-{n}",
        )
        for n, one in enumerate(sections)
    ]
    style = Html(package_files("palm.tools.report").joinpath("style.css").read_text("utf-8"))
    head = tag("head", _PREAMBLE, tag("title", f"{name} · palm {kind}"), tag("style", style))
    whole = tag("html", head, tag("body", header, tag("main", parts)), lang="en")
    return f"<!doctype html>\n{whole}\n"


def _sections(files: Files) -> Iterator[Section]:
    if files.study:
        yield Section("Trials", list(trial_cards(files.study)))
        yield Section("Settings", list(setting_cards(files.study)))
    if files.comparison:
        yield Section("Verdicts", list(comparison_cards(files.comparison)))
    if files.is_run:
        yield Section("Scores", list(score_cards(files.results, files.records)))
        yield Section("Training", list(training_cards(files.results, files.records)))
    for head, details in files.details.get("heads", {}).items():
        about = f"{details['rows']:,} {details['split']} rows of {details['file']}"
        yield Section(head, list(head_cards(details)), about)
