"""`palm shrink`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from palm.cli.options import AllowPlugins, AsJson, Device
from palm.cli.terminal import print_json, print_table, say
from palm.errors import PalmError

if TYPE_CHECKING:
    from palm.tools.shrink.search import Search


def _files(help: str) -> Any:
    return typer.Option(metavar="[TASK=]FILE", help=f"{help}, in place of the run's; repeatable.")


def shrink(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A run folder or its model folder.")
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder for the model.")],
    max_drop: Annotated[
        float, typer.Option(metavar="POINTS", help="The most that any head may lose on new text.")
    ] = 1.0,
    vocabulary: Annotated[
        bool, typer.Option("--vocabulary", help="Also drop the words of scripts not in the data.")
    ] = False,
    vocabulary_only: Annotated[
        bool, typer.Option("--vocabulary-only", help="Drop those words, and train nothing.")
    ] = False,
    epochs: Annotated[
        float | None,
        typer.Option(metavar="N", help="Of recovery for each size. By default, from the data."),
    ] = None,
    train: Annotated[list[str] | None, _files("Labelled rows to learn from")] = None,
    unlabelled: Annotated[list[str] | None, _files("Texts for the original to teach on")] = None,
    dev: Annotated[list[str] | None, _files("Labelled rows to judge on")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the shrunk model in OUT.")
    ] = False,
    device: Device = None,
    as_json: AsJson = False,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Write the smallest model found whose heads, as dev shows, all stay within --max-drop."""
    from palm.cli.progress import Progress
    from palm.tools.shrink.request import checked_request
    from palm.training.run.signals import exiting_on_sigterm

    if vocabulary_only and epochs is not None:
        raise PalmError("--epochs has no effect with --vocabulary-only. Remove one.")
    checking = checked_request(
        model,
        out,
        max_drop=max_drop,
        epochs=epochs,
        files={"train": train or [], "dev": dev or [], "unlabelled": unlabelled or []},
        overwrite=overwrite,
        allow_plugins=allow_plugins,
    )
    with exiting_on_sigterm(), checking as request, Progress() as progress:
        # Only now, so that a mistake in the data never waits for Paddle to load.
        from palm.tools.shrink.search import Search

        search = Search(request, device=device or "auto", callbacks=[progress])
        try:
            search.run(vocabulary=vocabulary or vocabulary_only, layers=not vocabulary_only)
        except (KeyboardInterrupt, SystemExit) as stop:
            held = "holds the smallest model that has fitted" if search.chosen else "is untouched"
            say(f"Stopped early. {out} {held}.", "yellow")
            raise typer.Exit(int(getattr(stop, "code", 130))) from None
    print_json(search.report()) if as_json else _print_trade_off(search.report(), max_drop)
    _conclude(search, out, trains=not vocabulary_only)


def _print_trade_off(report: dict[str, Any], max_drop: float) -> None:
    tried, heads = report["tried"], report["heads"]
    shape = ["layers", "units", *["words"] * (len({one["words"] for one in tried}) > 1)]
    rows = []
    for at, one in enumerate(tried):
        verdict = "chosen" if at == report["chosen"] else "fits" if one["fits"] else "fails"
        scores = [f"{one['scores'][h]:.4f}" if h in one["scores"] else None for h in heads]
        speed = round(one["sentences_per_second"])
        sizes = [" x ".join(str(one[key]) for key in shape), one["bytes"] / 1e6]
        bound = max(one["bounds"].values()) if at else None
        rows.append([*sizes, speed, *scores, bound, verdict if at else "original"])
    metrics = (f"{head}\n{of['metric']}" for head, of in heads.items())
    columns = ["\nx ".join(shape), "MB", "texts/s", *metrics]
    print_table(
        [*columns, "may\nlose", ""], rows, f"On dev, with --max-drop {max_drop:g}", decimals=1
    )
    tested = [[h, of["metric"], *of["test"]] for h, of in heads.items() if of.get("test")]
    print_table(["head", "metric", "original", "shrunk"], tested, "On test, unseen by the search")


def _conclude(search: "Search", out: Path, *, trains: bool) -> None:
    if chosen := search.chosen:
        original = search.tried[0]
        speed = f"{chosen.sentences_per_second / original.sentences_per_second:.1f} times the speed"
        # Fewer words save no work, so their ratio is only the noise of a short timing.
        if not search.layers_are_cut:
            speed = "the same speed"
        say(
            f"Saved a model of {chosen.bytes / 1e6:,.1f} MB in {out}: "
            f"{chosen.bytes / original.bytes:.0%} of the size, and {speed}."
        )
        return
    reason = "There was nothing to remove."
    if search.tried[1:]:
        nearest = min(search.tried[1:], key=lambda one: max(one.bounds.values()))
        head, bound = max(nearest.bounds.items(), key=lambda item: item[1])
        more = " or --epochs, or add --unlabelled text or --dev rows" * trains
        reason = (
            f"At best, head {head!r} loses {nearest.drops[head]:.2f} points on dev, and may lose "
            f"{bound:.2f} on new text. Raise --max-drop{more}."
        )
    say(f"Nothing fits, so {out} was not written. {reason}", "yellow")
    raise typer.Exit(1)
