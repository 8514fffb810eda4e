import json
import math
import os
import shutil
from unittest.mock import Mock

import pytest

from palm.errors import PalmError
from palm.files import folders
from palm.files.checksums import DamagedError, read_versioned, verify, write_with_checksums
from palm.files.folders import tidy, write_json, write_text, writing_folder


def write(folder, text, name="weights"):
    with writing_folder(folder) as draft:
        (draft / name).write_text(text)
        write_with_checksums(draft, "palm.json", {"format_version": 1, "note": "é"})


def check(folder):
    verify(folder / "palm.json", read_versioned(folder / "palm.json", version=1))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("swaps", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, swaps):
    if not swaps:
        monkeypatch.setattr(folders, "_exchange", lambda one, other: False)
    write(tmp_path / "model", "old", "gone")
    write(tmp_path / "model", "new")
    check(tmp_path / "model")
    assert names(tmp_path) == ["model"]
    assert names(tmp_path / "model") == ["palm.json", "weights"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_leaves_what_was_there(tmp_path, error):
    write(tmp_path / "model", "old")
    expected = PalmError if isinstance(error, OSError) else KeyboardInterrupt
    with pytest.raises(expected), writing_folder(tmp_path / "model") as draft:
        (draft / "weights").write_text("half")
        raise error
    assert (tmp_path / "model/weights").read_text() == "old"
    assert names(tmp_path) == ["model"]


def test_a_folder_of_other_things_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(PalmError, match=r"holds thesis\.tex, which writing there would delete"):
        write(tmp_path, "new")
    with pytest.raises(PalmError, match="is a file"):
        write(tmp_path / "thesis.tex", "new")
    assert (tmp_path / "thesis.tex").read_text() == "years of work"


def test_a_file_is_not_palms_for_its_name_alone(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/weights").write_text("mine")
    with pytest.raises(PalmError, match="holds weights, which writing there would delete"):
        write(tmp_path / "model", "new")
    assert (tmp_path / "model/weights").read_text() == "mine"


def test_a_link_keeps_pointing_at_the_folder(tmp_path):
    write(tmp_path / "disk", "old")
    (tmp_path / "model").symlink_to(tmp_path / "disk")
    write(tmp_path / "model", "new")
    assert (tmp_path / "model").is_symlink()
    assert (tmp_path / "disk/weights").read_text() == "new"


def test_data_is_on_disk_before_it_gets_its_name(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        folders, "sync", lambda path: synced.append((path.name, (tmp_path / "model").exists()))
    )
    write(tmp_path / "model", "new")
    assert {("weights", False), ("palm.json", False), (tmp_path.name, True)} <= set(synced)


def test_tidying_undoes_a_kill_and_touches_nothing_else(tmp_path):
    for name in (".model.12.draft", ".model.12.previous", ".bundle.12.previous", "bundle"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "was").write_text(name)
    for name in (".results.json.12.draft", ".letter.draft", ".letter.2.draft"):
        (tmp_path / name).touch()
    tidy(tmp_path, ["model", "bundle", "results.json"])
    assert names(tmp_path) == [".letter.2.draft", ".letter.draft", "bundle", "model"]
    assert (tmp_path / "model/was").read_text() == ".model.12.previous"
    assert (tmp_path / "bundle/was").read_text() == "bundle"


def test_an_unwritable_file_is_a_mistake_that_names_it(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PalmError, match=r"results\.json cannot be written: Not a directory"):
        write_text(tmp_path / "file/results.json", "{}")


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("weights", lambda path: os.truncate(path, 3), "weights is damaged: it was cut or altered"),
        ("weights", lambda path: path.write_text("0123456780"), "cut or altered"),
        ("weights", lambda path: path.unlink(), "weights is damaged: it is missing"),
        ("palm.json", lambda path: os.truncate(path, 30), "cannot be read"),
        ("palm.json", lambda path: path.write_text("[]"), "cannot be read"),
        ("palm.json", lambda path: path.write_text("[" * 100_000), "cannot be read"),
        ("palm.json", lambda path: os.truncate(path, 65 << 20), "over 64 MB"),
    ],
)
def test_damage_is_named(tmp_path, name, harm, message):
    write(tmp_path / "model", "0123456789")
    harm(tmp_path / "model" / name)
    with pytest.raises(DamagedError, match=message):
        check(tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"note": "e"}, "it was altered"),
        ({"files": {}}, "it was altered"),
        ({"files": {"../other": "0"}}, "outside itself"),
        ({"format_version": 2}, "newer than the 1 that this palm reads. Upgrade"),
        ({"format_version": "1"}, "its format_version is '1'"),
    ],
)
def test_an_edited_manifest_is_refused(tmp_path, change, message):
    write(tmp_path / "model", "new")
    path = tmp_path / "model/palm.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(PalmError, match=message):
        check(tmp_path / "model")


@pytest.mark.parametrize("manifest", ["intact", "cut"])
@pytest.mark.parametrize("links", [True, False])
def test_what_others_added_outlasts_a_replacement(tmp_path, monkeypatch, manifest, links):
    model = tmp_path / "model"
    write(model, "old")
    (model / "notes/empty").mkdir(parents=True)
    (model / "notes/LICENSE").write_text("mine")
    (model / "data").symlink_to("../nowhere")
    if manifest == "cut":
        os.truncate(model / "palm.json", 30)
    if not links:
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    write(model, "new")
    check(model)
    assert (model / "weights").read_text() == "new"
    assert (model / "notes/LICENSE").read_text() == "mine"
    assert (model / "notes/empty").is_dir()
    assert str((model / "data").readlink()) == "../nowhere"


def test_an_added_file_is_not_written_over(tmp_path):
    write(tmp_path / "model", "old")
    (tmp_path / "model/graph").write_text("mine")
    with pytest.raises(PalmError, match="holds graph, which writing there would delete"):
        write(tmp_path / "model", "new", "graph")
    assert (tmp_path / "model/graph").read_text() == "mine"


def test_a_dead_draft_is_cleared_and_a_live_one_is_not(tmp_path):
    for name in (".model.12.draft", ".model.12.new"):
        (tmp_path / name).mkdir()
    with writing_folder(tmp_path / "model") as draft:
        (draft / "weights").write_text("new")
        tidy(tmp_path, ["model"])
    assert names(tmp_path) == ["model"]
    assert names(tmp_path / "model") == ["weights"]


def test_a_draft_that_was_deleted_meanwhile_is_not_published(tmp_path):
    write(tmp_path / "model", "old")
    with pytest.raises(PalmError, match="was deleted"), writing_folder(tmp_path / "model") as draft:
        shutil.rmtree(next(tmp_path.glob(".*.draft")))
        write_with_checksums(draft, "palm.json", {"format_version": 1})
    assert (tmp_path / "model/weights").read_text() == "old"


def test_json_is_strict(tmp_path):
    def read(name):
        return json.loads((tmp_path / name).read_text(), parse_constant=pytest.fail)

    words = ['a "NaN" \\', "-Infinity"]
    write_json(tmp_path / "results.json", {"NaN": [math.nan, -math.inf, 1.5, *words]})
    assert read("results.json") == {"NaN": [None, None, 1.5, *words]}
    write_with_checksums(tmp_path, "palm.json", {"format_version": 1, "floor": -math.inf})
    check(tmp_path)
    assert read("palm.json")["floor"] == -math.inf
    with pytest.raises(PalmError, match="NaN cannot be saved"):
        write_with_checksums(tmp_path, "palm.json", {"floor": math.nan})
