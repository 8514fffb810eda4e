"""A saved model or a bundle, ready to answer. Paddle is imported only if it is needed."""

import os

from palm.inference.manifest import Manifest
from palm.inference.predictor import Predictor


def open_predictor(
    model: str | os.PathLike[str], *, allow_plugins: bool = False, batch_size: int = 32
) -> Predictor:
    manifest = Manifest.open(os.fspath(model), allow_plugins=allow_plugins)
    if manifest.kind == "bundle":
        from palm.inference.engines.graph import open_bundle

        return Predictor(manifest.routes(), open_bundle(manifest), batch_size=batch_size)
    from palm.model.storage import load_model

    layers, routes = load_model(manifest)
    return Predictor(routes, layers.predict, batch_size=batch_size)
