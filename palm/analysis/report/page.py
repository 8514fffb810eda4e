"""The page itself: its sections in order, in one file."""

from collections.abc import Iterator
from importlib.resources import files as package_files
from pathlib import Path
from typing import NamedTuple

from palm.analysis.report.comparison_cards import comparison_cards
from palm.analysis.report.files import Files, read_files, reading
from palm.analysis.report.head_cards import head_cards
from palm.analysis.report.markup import Html, tag
from palm.analysis.report.run_cards import facts, score_cards, training_cards
from palm.files.folders import write_text

_PREAMBLE = Html(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


class _Section(NamedTuple):
    title: str
    cards: list[Html]
    about: str | None = None


def write_report(folder: str | Path) -> Path:
    """Write `report.html` into the folder of a run or a comparison, from its files alone."""
    folder = Path(folder)
    files = read_files(folder)
    named = folder.resolve()
    name = named.parent.name if named.name == "compare" and not files.is_run else named.name
    with reading(folder):
        page = _page(name, files)
    write_text(folder / "report.html", f"<!doctype html>\n{page}\n")
    return folder / "report.html"


def _page(name: str, files: Files) -> Html:
    kind = "run" if files.is_run else "comparison"
    sections = [section for section in _sections(files) if section.cards]
    listed = facts(files.results, files.records) if files.is_run else []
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
    style = Html(package_files("palm.analysis.report").joinpath("style.css").read_text("utf-8"))
    head = tag("head", _PREAMBLE, tag("title", f"{name} · palm {kind}"), tag("style", style))
    return tag("html", head, tag("body", header, tag("main", parts)), lang="en")


def _sections(files: Files) -> Iterator[_Section]:
    if files.comparison:
        yield _Section("Verdicts", list(comparison_cards(files.comparison)))
    if files.is_run:
        yield _Section("Scores", list(score_cards(files.results, files.records)))
        yield _Section("Training", list(training_cards(files.results, files.records)))
    for head, details in files.details.get("heads", {}).items():
        about = f"{details['rows']:,} {details['split']} rows of {details['file']}"
        yield _Section(head, list(head_cards(details)), about)
