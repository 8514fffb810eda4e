"""A folder for each head: all of them, or none."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from palm.datasets.codec import Codec
from palm.errors import PalmError
from palm.export.huggingface.converting import convert
from palm.files.cards import write_card
from palm.files.checksums import (
    DamagedError,
    file_checksum,
    inside,
    read_versioned,
    write_with_checksums,
)
from palm.files.folders import writing_folder
from palm.files.foreign import EXPORT_LIST
from palm.inference.card import make_card
from palm.inference.manifest import Manifest
from palm.migrations.models import EXPORT_LIST_VERSION
from palm.model.finite import check_weights
from palm.model.placing import on_device
from palm.model.storage import load_model


@on_device("cpu")
def write_folders(
    manifest: Manifest, tasks: Mapping[str, Sequence[str]], out: Path
) -> dict[str, dict[str, str]]:
    """For each head, its `folder` within `out` and the `loader` that opens it."""
    places = _places([head for heads in tasks.values() for head in heads])
    _check_replaceable(out)
    model, codecs = load_model(manifest)
    check_weights(model)
    written, cards, refusals = {}, {}, []
    with writing_folder(out) as draft:
        for task, head in [(task, head) for task, heads in tasks.items() for head in heads]:
            codec = Codec(codecs[task].reader, {head: codecs[task].targets[head]})
            try:
                loader, files, usage = convert(model, head, codec)
            except PalmError as error:
                refusals.append(f"  {head}: {error}.")
                continue
            for name, content in () if refusals else files.items():
                _write(draft / places[head] / name, content)
            written[head] = {"folder": places[head], "loader": loader}
            cards[head] = make_card({task: codec}, manifest.provenance, usage)
        if refusals:
            rest = [f"To export the others, pass --heads {','.join(written)}"] * bool(written)
            lead = "transformers and sentence-transformers cannot compute these heads:"
            raise PalmError("\n".join([f"Nothing was written, as {lead}", *refusals, *rest]))
        listed = {"heads": written, "exported_from": manifest.checksum}
        write_with_checksums(draft, EXPORT_LIST, {"format_version": EXPORT_LIST_VERSION, **listed})
        for head, card in cards.items():
            write_card(draft / places[head], card)
    return written


def _places(heads: list[str]) -> dict[str, str]:
    if len(heads) == 1:
        return {heads[0]: "."}
    # Some file systems take names that differ only by case for one.
    counts = Counter(head.casefold() for head in heads)
    for head in heads:
        if counts[head.casefold()] > 1 or not re.fullmatch(r"[\w-]+( [\w-]+)*", head):
            raise PalmError(
                f"The head {head!r} cannot name a folder. Export it alone, with --heads."
            )
    return {head: head for head in heads}


def _check_replaceable(folder: Path) -> None:
    """An earlier export may have been trained further and saved in its place."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        listed = dict(read_versioned(folder / EXPORT_LIST, version=EXPORT_LIST_VERSION)["files"])
    except (DamagedError, KeyError, TypeError, ValueError) as error:
        raise PalmError(
            f"{folder} is not an export for transformers, so it is left alone. Move it, or name "
            "another."
        ) from error
    for name, checksum in listed.items():
        if (file := inside(folder, name)).is_file() and file_checksum(file) != checksum:
            raise PalmError(
                f"{file} has changed since palm wrote it, so {folder} is left alone. Move it, or "
                "name another."
            )


def _write(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    else:
        arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in content.items()}
        path.write_bytes(save(arrays, metadata={"format": "pt"}))
