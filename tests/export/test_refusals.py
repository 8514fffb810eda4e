"""Bundles that must not be opened."""

import json
import shutil

import onnx
import pytest

import palm
from tests.export.bundles import altered, manifest_of


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json", "palm.json"])
def test_a_cut_file(onnx_bundle, tmp_path, name):
    file = shutil.copytree(onnx_bundle, tmp_path / "copy") / name
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(palm.PalmError, match=f"{name} is damaged"):
        palm.load(tmp_path / "copy")


@pytest.mark.parametrize(("format", "name"), [("onnx", "model.onnx"), ("paddle", "model.json")])
def test_a_file_that_is_no_graph(bundle_of_every_head, tmp_path, format, name):
    copy = tmp_path / "copy"
    altered(bundle_of_every_head(format), copy, lambda _: (copy / name).write_text("no graph"))
    with pytest.raises(palm.PalmError, match=f"{name} is damaged: .* cannot load it"):
        palm.load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=4), "format version 4, newer than the 3"),
        (lambda m: m.pop("graph"), "malformed"),
        (lambda m: m["graph"].update(format="tflite"), "the format 'tflite'"),
        (lambda m: m["graph"]["outputs"].pop("stars"), "its graph has no head 'stars'"),
        (lambda m: m["graph"]["outputs"]["stars"].update(values="x"), "inputs and outputs"),
        (lambda m: m["graph"]["inputs"].pop("input_ids"), "inputs and outputs"),
        (
            lambda m: m["tasks"]["text"]["heads"]["stars"]["target"].update(type="rank"),
            "no target type 'rank'",
        ),
        (lambda m: m["tasks"]["text"]["reader"].update(type="os:system"), "names plug-in code"),
        (
            lambda m: m["tasks"]["text"].update(omitted={"x": {"type": "os:system"}}),
            "names plug-in code",
        ),
    ],
)
def test_a_wrong_manifest(onnx_bundle, tmp_path, change, message):
    with pytest.raises(palm.PalmError, match=message):
        palm.load(altered(onnx_bundle, tmp_path / "copy", change))


def test_a_path_outside_the_bundle(onnx_bundle, tmp_path):
    copy = altered(
        onnx_bundle,
        tmp_path / "copy",
        lambda m: m["tasks"]["text"]["reader"].update(type="../reader.py:Reader"),
    )
    with pytest.raises(palm.PalmError, match="outside itself"):
        palm.load(copy, allow_plugins=True)
    manifest = manifest_of(onnx_bundle)
    manifest["files"]["../notes.txt"] = ""
    (copy / "palm.json").write_text(json.dumps(manifest))
    with pytest.raises(palm.PalmError, match="outside itself"):
        palm.load(copy)


def test_weights_outside_the_bundle(onnx_bundle, tmp_path):
    def move_weights_out(manifest):
        model = onnx.load(onnx_bundle / "model.onnx")
        tensor = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
        (tmp_path / "weights").write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, "../weights")
        tensor.ClearField("raw_data")
        (tmp_path / "copy/model.onnx").write_bytes(model.SerializeToString())

    with pytest.raises(palm.PalmError, match="cannot load it"):
        palm.load(altered(onnx_bundle, tmp_path / "copy", move_weights_out))
