"""The `palm` command. Each subcommand imports what it needs only when it runs."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from palm.cli import (
    check,
    compare,
    diff,
    evaluate,
    export,
    init,
    migrate,
    pick,
    predict,
    report,
    serve,
    shrink,
    train,
    tune,
)
from palm.cli.output import checking_stdout
from palm.cli.terminal import complain, showing_logs
from palm.errors import PalmError

app = typer.Typer(
    help="Train several NLP tasks on one encoder, and serve them as one model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    init.init,
    pick.pick,
    check.check,
    train.train,
    evaluate.evaluate,
    predict.predict,
    diff.diff,
    shrink.shrink,
    export.export,
    serve.serve,
    compare.compare,
    tune.tune,
    report.report,
    migrate.migrate,
):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from palm.release import version

        typer.echo(f"palm {version()}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Print palm's version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Results go to stdout and all else to stderr. A user's mistake exits with status 2."""
    try:
        with showing_logs(), checking_stdout():
            app(arguments, prog_name="palm")
    except PalmError as error:
        complain(str(error))
        sys.exit(getattr(error, "status", 2))
