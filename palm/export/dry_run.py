"""Exporting a model before it trains, as only that shows whether its plug-ins can be."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from palm.datasets.codec import Codec
from palm.export.bundle import export_model
from palm.model.model import Model
from palm.model.storage import save_model


def rehearse_export(model: Model, codecs: Mapping[str, Codec], format: str) -> None:
    """A saved copy is exported, since tracing rewrites the layers that it passes through."""
    with TemporaryDirectory(prefix="palm-export-") as scratch:
        copy = Path(scratch, "model")
        save_model(copy, model, codecs)
        export_model(copy, Path(scratch, "bundle"), format=format, allow_plugins=True)
