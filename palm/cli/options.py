"""Arguments that several commands take."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from palm.errors import PalmError, suggest

if TYPE_CHECKING:
    from palm.inference.predictor import Predictor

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
HeadNames = Annotated[
    list[str] | None, typer.Option("--heads", metavar="A,B", help="Use these heads only.")
]
KeptColumns = Annotated[
    list[str] | None,
    typer.Option("--keep", metavar="A,B", help="Carry these columns of FILE along, or all."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace OUT even if this command did not write it.")
]
Device = Annotated[
    str | None, typer.Option(help="auto, cpu, or one such as gpu or npu:1. By default, auto.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
AllowPlugins = Annotated[
    bool, typer.Option("--allow-plugins", help="Run the plug-in code that the model names.")
]
BatchSize = Annotated[int, typer.Option(min=1, help="Windows in one pass of the model.")]
ReaderKeys = Annotated[
    list[str] | None,
    typer.Option("--reader", metavar="KEY=VALUE", help="How to read FILE, such as text=body."),
]


def file_options(pairs: list[str] | None) -> dict[str, Any]:
    from palm.config.loading import parse_value
    from palm.config.schema import TextReaderSpec
    from palm.config.section import validate
    from palm.inference.choosing import TEXT_KEYS
    from palm.inference.inputs import FILE_KEYS

    options, keys, verbatim = {}, (*TEXT_KEYS, *FILE_KEYS), (*TEXT_KEYS, "delimiter", "decimal")
    for pair in pairs or []:
        key, _, value = pair.removeprefix("reader.").partition("=")
        if key not in keys or not value:
            raise PalmError(f"--reader takes KEY=VALUE. {suggest(key, keys, noun='keys')}")
        options[key] = value if key in verbatim else parse_value(value)
    return validate(TextReaderSpec, options).given()


def data_files(model: Path) -> list[str]:
    """Those of the run that this model is, or lies in. No output may replace them."""
    from palm.config.loading import read_yaml
    from palm.config.paths import DATA_FILES, find_keys

    for folder in (model, model.resolve().parent):
        with suppress(PalmError):  # A model that was moved has no job beside it.
            job, _ = read_yaml(folder / "job.yaml")
            return [str(folder / name) for _, name in find_keys(job, DATA_FILES)]
    return []


def listed(values: list[str] | None) -> list[str]:
    """The names of an option that is repeated, or has commas between them."""
    return list(dict.fromkeys(name.strip() for value in values or () for name in value.split(",")))


def choose_heads(
    predictor: "Predictor", tasks: list[str] | None, heads: list[str] | None
) -> list[str] | None:
    """Leave the predictor with the named heads alone, and give the tasks that must answer."""
    from palm.inference.choosing import with_heads

    if not heads:
        return tasks
    if tasks:
        raise PalmError("Give either --task or --heads, not both: a head names its task.")
    predictor.codecs = with_heads(predictor.codecs, listed(heads))
    return list(predictor.codecs)
