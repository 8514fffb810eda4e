"""A saved model or a bundle, ready to answer. Paddle is imported only if it is needed."""

import os

from palm.errors import PalmError
from palm.inference.manifest import Manifest
from palm.inference.predictor import Predictor


def open_predictor(
    model: str | os.PathLike[str],
    *,
    allow_plugins: bool = False,
    batch_size: int = 32,
    device: str | None = None,
) -> Predictor:
    """Without `device`, Paddle computes wherever it does at present."""
    manifest = Manifest.open(os.fspath(model), allow_plugins=allow_plugins)
    is_onnx = manifest.kind == "bundle" and manifest.graph.get("format") == "onnx"
    if is_onnx and device not in (None, "auto", "cpu"):
        raise PalmError(
            f"{manifest.folder} is an ONNX bundle, which runs on the CPU and not on {device!r}. "
            "Use the device cpu; for another, name the run or a bundle of the format paddle."
        )
    if is_onnx or device is None:
        return _open(manifest, batch_size)
    from palm.model.placing import on_device

    with on_device(device):
        predictor = _open(manifest, batch_size)
    predictor.runtime = on_device(device)(predictor.runtime)
    return predictor


def _open(manifest: Manifest, batch_size: int) -> Predictor:
    if manifest.kind == "bundle":
        from palm.inference.engines.graph import open_bundle

        predictor = Predictor(manifest.codecs(), open_bundle(manifest), batch_size=batch_size)
    else:
        from palm.model.storage import load_model

        layers, codecs = load_model(manifest)
        predictor = Predictor(codecs, layers.predict, batch_size=batch_size)
    predictor.manifest = manifest
    return predictor
