import json
import shutil

import pytest

import palm
from palm.runtime import paddle


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "moved")


def test_a_model_folder_is_complete_by_itself(trained, copy):
    assert {file.name for file in copy.iterdir()} == {
        "README.md",
        "model.safetensors",
        "palm.json",
        "tokenizer.json",
    }
    assert str(trained.parent) not in (copy / "palm.json").read_text()
    assert palm.load(copy).predict(["eat in oslo bad"]) == palm.load(trained).predict(
        ["eat in oslo bad"]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=99), "Upgrade palm"),
        (lambda m: m["backbone"].update(type="os:system"), "names plug-in code: os:system"),
        (lambda m: m["files"].update({"../secret": ""}), "outside itself"),
        (lambda m: m["backbone"]["options"].update(layers=1), "altered"),
        (lambda m: m.pop("tasks"), "malformed"),
    ],
)
def test_a_changed_manifest_is_refused(copy, change, message):
    manifest = json.loads((copy / "palm.json").read_text())
    change(manifest)
    (copy / "palm.json").write_text(json.dumps(manifest))
    with pytest.raises(palm.PalmError, match=message):
        palm.load(copy)


def test_cut_weights_are_refused(copy):
    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(palm.PalmError, match=r"model\.safetensors is damaged"):
        palm.load(copy)


def test_loading_leaves_the_generator_where_it_was(trained):
    paddle.seed(5)
    first, second = paddle.rand([3]).tolist(), paddle.rand([3]).tolist()
    paddle.seed(5)
    assert paddle.rand([3]).tolist() == first
    palm.load(trained)
    assert paddle.rand([3]).tolist() == second
