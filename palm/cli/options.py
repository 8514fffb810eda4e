"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from palm.errors import PalmError, suggest

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A YAML job.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Dotted overrides, such as trainer.epochs=1."),
]
ModelFolder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A run folder, its model folder, or a bundle.")
]
TaskNames = Annotated[
    list[str] | None, typer.Option("--task", help="Use this task's heads only; repeatable.")
]
Device = Annotated[
    str | None, typer.Option(help="auto, cpu, gpu or gpu:N. By default a GPU, if it can be used.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
AllowPlugins = Annotated[
    bool, typer.Option("--allow-plugins", help="Run the plug-in code that the model names.")
]
BatchSize = Annotated[int, typer.Option(min=1, help="Windows in one pass of the model.")]
ReaderKeys = Annotated[
    list[str] | None,
    typer.Option(
        "--reader", metavar="KEY=VALUE", help="How to read FILE, such as encoding=cp1252."
    ),
]


def file_options(pairs: list[str] | None) -> dict[str, Any]:
    from palm.config.loading import parse_value
    from palm.config.schema import TextReaderSpec
    from palm.config.section import validate
    from palm.inference.inputs import FILE_KEYS

    options = {}
    for pair in pairs or []:
        key, _, value = pair.removeprefix("reader.").partition("=")
        if key not in FILE_KEYS or not value:
            raise PalmError(f"--reader takes KEY=VALUE. {suggest(key, FILE_KEYS, noun='keys')}")
        options[key] = value if key in ("delimiter", "decimal") else parse_value(value)
    return validate(TextReaderSpec, options).given()
