"""Filling a folder with a bundle, and checking it as a user will open it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from palm.datasets.codec import Codec
from palm.errors import PalmError
from palm.export.contents import Contents
from palm.export.dev_scores import DevFiles, compare_scores
from palm.export.tracing import write_paddle
from palm.export.verification import check_finite, check_runs, verify
from palm.files.cards import write_card
from palm.files.checksums import DamagedError
from palm.inference.card import make_card, palm_usage
from palm.inference.engines.graph import GraphRuntime, open_bundle
from palm.inference.manifest import Manifest, describe, describe_codecs, write_manifest
from palm.inference.predictor import Predictor
from palm.model.placing import on_device
from palm.model.storage import load_model
from palm.readers.encodings import encoding_of
from palm.readers.encodings.text import TextEncoding
from palm.targets import TARGETS, Target

_NOTES = {
    "paddle": "This is a bundle for Paddle Inference.",
    "onnx": "This is a bundle for ONNX Runtime, and needs no Paddle.",
}
_INT8 = "Its weights are rounded to int8. The scores below are from before that."


# An accelerator may round products, as with TF32, by more than verification allows.
@on_device("cpu")
def draft_bundle(
    manifest: Manifest,
    tasks: Mapping[str, Sequence[str]],
    folder: Path,
    *,
    format: str,
    int8: bool,
    dev: DevFiles,
) -> dict[str, Any]:
    model, trained = load_model(manifest)
    codecs = {
        task: Codec(trained[task].reader, {head: trained[task].targets[head] for head in heads})
        for task, heads in tasks.items()
    }
    contents = Contents(model, codecs)
    check_finite(contents)
    if format == "onnx":
        from palm.export.onnx_format import OnnxWriter

        writer = OnnxWriter(contents)
        signature = writer.write(folder, int8=False)
    else:
        signature = write_paddle(contents, folder)
    try:
        difference = verify(contents, GraphRuntime(folder, signature))
    except DamagedError as error:
        raise PalmError(f"The exported graph does not load: {error.__cause__ or error}") from error
    if int8:
        signature = writer.write(folder, int8=True)
    provenance = manifest.provenance.of(tasks)
    write_manifest(
        folder,
        "bundle",
        graph=signature.to_json(),
        tasks=_describe(codecs, folder),
        provenance=provenance.model_dump(),
        exported_from=manifest.checksum,
    )

    # Its plug-ins are the model's, which the caller has allowed.
    written = Manifest.open(folder, allow_plugins=True)
    usage = palm_usage(codecs, _NOTES[format], *[_INT8] * int8, plugins=bool(written.plugins))
    write_card(folder, make_card(codecs, provenance, usage))
    bundled_codecs, scores = written.codecs(), {}
    if int8 or dev:
        runtime = open_bundle(written)
        if int8:
            check_runs(contents, runtime)
    if dev:
        bundle = Predictor(bundled_codecs, runtime)
        scores = compare_scores(Predictor(codecs, model.predict), bundle, dev)
    return {"difference": difference, "scores": scores}


def _describe(codecs: Mapping[str, Codec], folder: Path) -> dict[str, Any]:
    """The manifest's `tasks`, with the target of any omitted head that shaped a task's input."""
    tasks = describe_codecs(codecs, folder)
    for name, codec in codecs.items():
        met = {(TextEncoding, False), *map(_demands, codec.targets.values())}
        omitted = {head: t for head, t in codec.reader.targets.items() if _demands(t) not in met}
        if omitted:
            tasks[name]["omitted"] = {h: describe(t, TARGETS, folder) for h, t in omitted.items()}
    return tasks


def _demands(target: Target) -> tuple[type, bool]:
    return encoding_of(target), getattr(target, "paired", False)
