"""Exporting a model: what is checked before Paddle loads, and the order of the steps."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from palm.errors import PalmError, require_extra, suggest
from palm.files.checksums import read_versioned
from palm.files.folders import writing_folder
from palm.files.foreign import EXPORT_LIST
from palm.inference.manifest import MANIFEST, Manifest
from palm.inference.signature import Signature
from palm.migrations.models import EXPORT_LIST_VERSION
from palm.training.run.folder import RunFolder
from palm.training.run.signals import exiting_on_sigterm

if TYPE_CHECKING:
    from palm.datasets.codec import Codec
    from palm.export.dev_scores import DevFiles
    from palm.model.model import Model

log = logging.getLogger(__name__)

FORMATS = ("paddle", "onnx", "transformers")


def export_model(
    model: str | Path,
    out: str | Path,
    *,
    format: str = "paddle",
    int8: bool = False,
    heads: Sequence[str] | None = None,
    allow_plugins: bool = False,
    dev: "DevFiles | None" = None,
) -> dict[str, Any]:
    """Write a run or a saved model as a bundle, once it is seen to give the model's outputs.

    Args:
        format: "paddle" or "onnx"; or "transformers", which gives a folder for each head.
        heads: The heads to keep; by default, all that are not auxiliary.
        dev: Labelled files by task, on which to score the bundle beside the model. For int8 they
            default to the run's own; an empty mapping scores nothing.

    Returns:
        `format`, `int8`, `heads`, the bundle's size in `bytes`, the float32 graph's largest
        `difference` from the model, and `scores` as {head: {metric: {model, bundle, change}}}.
        For transformers, `folders` as {head: {folder, loader}} stands for the last two.
    """
    from palm.export.dev_scores import check_dev_files, dev_files_of_run

    check_exportable(format, int8)
    manifest = Manifest.open(model, allow_plugins=allow_plugins)
    if manifest.kind != "model":
        raise PalmError(f"{model} is a bundle already. Name the run or the model it came from.")
    tasks = _choose_heads(manifest, heads)
    folder = Path(out).resolve()
    if format == "transformers":
        return _export_folders(manifest, tasks, folder, dev)
    check_replaceable(folder, manifest.folder.resolve())
    if dev is not None:
        check_dev_files(dev, tasks)
    elif int8:
        dev = dev_files_of_run(manifest, tasks)
        if not dev:
            log.warning("int8's change in score is unknown. Give dev data with --dev.")
    from palm.export.drafting import draft_bundle
    from palm.inference.engines.graph import GRAPH_FILES

    with exiting_on_sigterm(), writing_folder(folder) as draft, _blaming_the_disk(draft):
        checks = draft_bundle(manifest, tasks, draft, format=format, int8=int8, dev=dev or {})
        Manifest.open(draft, allow_plugins=True).file(GRAPH_FILES[format])
        size = _size(draft)
    kept = [head for of_task in tasks.values() for head in of_task]
    return {"format": format, "int8": int8, "heads": kept, "bytes": size, **checks}


def check_exportable(format: str, int8: bool) -> None:
    """Refuse an export that could only fail. It is quick, and imports no Paddle."""
    if format not in FORMATS:
        raise PalmError(
            f"There is no format {format!r}. {suggest(format, FORMATS, noun='formats')}"
        )
    if int8 and format != "onnx":
        raise PalmError(
            "int8 needs the ONNX format: pass --format onnx, or write `format: onnx` in the job."
        )
    if format == "onnx":
        require_extra("export", "An export to ONNX", "onnx", "onnxruntime")


def dry_run_export(model: "Model", codecs: Mapping[str, "Codec"], format: str) -> None:
    """A dry run before training, as only that shows whether a model's plug-ins can be exported.

    A saved copy is exported, since tracing rewrites the layers that it passes through.
    """
    from palm.model.storage import save_model

    with TemporaryDirectory(prefix="palm-export-") as scratch:
        save_model(copy := Path(scratch, "model"), model, codecs)
        export_model(copy, Path(scratch, "bundle"), format=format, allow_plugins=True)


def refresh_bundle(run: RunFolder) -> None:
    """Export a run's model again as its `bundle/` was exported, if that is of an earlier model.

    If that cannot be done, the bundle is set aside. A folder that palm did not write is left alone.
    """
    if not any((run.bundle / name).is_file() for name in (MANIFEST, EXPORT_LIST)):
        return
    try:
        source, options = _how_exported(run.bundle)
        if source == Manifest.open(run.model, allow_plugins=True).checksum:
            return
        if run.bundle.is_symlink():
            raise PalmError("It is a link to a folder that may be in use.")
        export_model(run.model, run.bundle, allow_plugins=True, **options)
        log.info(f"Exported {run.bundle} again, from the new model.")
    except PalmError as error:
        names = (run.path / f"bundle.outdated-{number}" for number in count(1))
        aside = run.bundle.rename(next(name for name in names if not name.exists()))
        log.warning(f"The earlier model's bundle was not renewed, and is now {aside}. {error}")


def _how_exported(folder: Path) -> tuple[str | None, dict[str, Any]]:
    """The checksum of its model, if it was recorded, and the keywords of its export."""
    if bundle := Manifest.find(folder):
        with bundle.reading():
            graph, heads = Signature.from_json(bundle.graph), list(bundle.heads())
        return bundle.exported_from, {"format": graph.format, "int8": graph.int8, "heads": heads}
    listed = read_versioned(folder / EXPORT_LIST, version=EXPORT_LIST_VERSION)
    heads = list(listed.get("heads", ()))
    return listed.get("exported_from"), {"format": "transformers", "heads": heads}


def _export_folders(
    manifest: Manifest, tasks: dict[str, list[str]], folder: Path, dev: "DevFiles | None"
) -> dict[str, Any]:
    if dev:
        raise PalmError("palm does not run transformers, so it cannot score there. Drop --dev.")
    _check_apart(folder, manifest.folder.resolve())
    from palm.export.huggingface.writing import write_folders

    with exiting_on_sigterm():
        folders = write_folders(manifest, tasks, folder)
    report = {"format": "transformers", "int8": False, "heads": list(folders)}
    return report | {"bytes": _size(folder), "folders": folders}


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@contextmanager
def _blaming_the_disk(draft: Path) -> Iterator[None]:
    """Paddle cuts a file short in silence, so after a failure see whether the files could grow."""
    try:
        yield
    except PalmError:
        for path in filter(Path.is_file, draft.iterdir() if draft.is_dir() else ()):
            with path.open("ab") as file:
                file.write(bytes(1 << 16))
        raise


def _choose_heads(manifest: Manifest, chosen: Sequence[str] | None) -> dict[str, list[str]]:
    """The heads to export, by task."""
    tasks, known = manifest.tasks, manifest.heads()
    usual = [head for task in tasks.values() if not task.auxiliary for head in task.heads]
    chosen = usual if chosen is None else [chosen] if isinstance(chosen, str) else chosen
    for head in chosen:
        if head not in known:
            hint = suggest(head, known, noun="heads")
            raise PalmError(f"{manifest.folder} has no head {head!r}. {hint}")
    if not chosen:
        raise PalmError(f"There is no head to export. Name some of: {', '.join(known)}.")
    kept = {name: [h for h in task.heads if h in chosen] for name, task in tasks.items()}
    return {name: heads for name, heads in kept.items() if heads}


def _check_apart(folder: Path, model: Path) -> None:
    if folder.is_relative_to(model) or model.is_relative_to(folder):
        raise PalmError(f"{folder} overlaps the model in {model}. Name a folder of its own.")


def check_replaceable(folder: Path, model: Path) -> None:
    _check_apart(folder, model)

    with suppress(OSError, PalmError):
        if not folder.exists() or not any(folder.iterdir()):
            return
        if (found := Manifest.find(folder)) and found.folder == folder and found.kind == "bundle":
            return
    raise PalmError(f"{folder} is not a bundle, so it is left alone. Move it, or name another.")
