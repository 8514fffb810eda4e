import importlib
import sys

import pytest

import palm
from palm.plugins import construct, find_class, keywords_of, name_class
from palm.targets import TARGETS
from tests import tiny

CODE = """
import palm

class Mine(palm.Classes):
    mark = {mark}

    def __init__(self, label="label", *, size, **options):
        super().__init__(label, **options)
"""
HEAD = """
import pathlib
import palm

pathlib.Path({trace!r}).touch()

class Mine(palm.Classify):
    pass
"""


def write(path, mark=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(CODE.format(mark=mark))
    return path


def find(name, folder):
    return find_class(name, TARGETS, palm.Target, folder)


def test_files_of_one_name_never_stand_for_each_other(tmp_path):
    write(tmp_path / "a/mine.py", 1), write(tmp_path / "b/mine.py", 2)
    first = find("a/mine.py:Mine", tmp_path)
    assert (first.mark, find("b/mine.py:Mine", tmp_path).mark) == (1, 2)
    assert find("mine.py:Mine", tmp_path / "a") is first
    write(tmp_path / "a/mine.py", 3)
    assert find("a/mine.py:Mine", tmp_path).mark == 3
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("clasify", "no target type 'clasify'.*'classify'"),
        ("mine.py:Mien", "no subclass of palm.Target 'Mien'.*'Mine'"),
        ("absent.py:Mine", "no plug-in file"),
        ("broken.py:Mine", "cannot be imported.*line 1"),
        ("no_such_package.mine:Mine", "cannot be imported: No module"),
        ("folder/mine:Mine", "write `file.py:Class`"),
        ("pathlib:Path", "no subclass of palm.Target"),
        ("__main__:Mine", "defined in the script that trained the model"),
    ],
)
def test_a_wrong_name_is_explained(tmp_path, name, message):
    write(tmp_path / "mine.py")
    (tmp_path / "broken.py").write_text("class Mine(")
    with pytest.raises(palm.PalmError, match=message):
        find(name, tmp_path)


def test_keys_include_those_passed_on_to_ancestors(tmp_path):
    cls = find(f"{write(tmp_path / 'mine.py')}:Mine", tmp_path)
    inherited = dict.fromkeys(["labels", "abstain", "rename"])
    assert keywords_of(cls) == {"label": "label", "size": None, **inherited}
    assert construct(cls, size=1, labels=["a", "b"]).labels == ["a", "b"]
    with pytest.raises(palm.PalmError, match="no key 'sise'.*'size'"):
        construct(cls, sise=1)
    with pytest.raises(palm.PalmError, match="Mine cannot be made.*'size'"):
        construct(cls)


def test_a_file_is_kept_unless_a_package_holds_it(tmp_path, monkeypatch):
    loose, _ = write(tmp_path / "a_folder/mine.py"), write(tmp_path / "a_package/mine.py")
    write(tmp_path / "a_package/__init__.py")
    monkeypatch.syspath_prepend(tmp_path)
    names = ["a_folder.mine", "a_package.mine", "a_package"]
    named = [name_class(importlib.import_module(name).Mine, TARGETS) for name in names]
    for name in [*names, "a_folder"]:
        del sys.modules[name]
    assert named == [
        ("mine.py:Mine", loose),
        ("a_package.mine:Mine", None),
        ("a_package:Mine", None),
    ]
    assert name_class(palm.Classes, TARGETS) == ("classify", None)


@pytest.fixture
def job(tmp_path):
    (tmp_path / "mine.py").write_text(HEAD.format(trace=str(tmp_path / "ran")))
    job = tiny.job(tmp_path, steps=1)
    job["tasks"]["reviews"]["heads"]["mood"]["type"] = f"{tmp_path}/mine.py:Mine"
    return job


def test_saved_code_runs_only_if_allowed_and_unchanged(job, tmp_path):
    palm.train(job)
    (tmp_path / "ran").unlink()
    (kept,) = (tmp_path / "run/model").rglob("mine.py")
    code = kept.read_text()
    with pytest.raises(palm.PalmError, match="names plug-in code"):
        palm.load(tmp_path / "run")
    kept.write_text(code + "# edited")
    with pytest.raises(palm.PalmError, match="mine.py"):
        palm.load(tmp_path / "run", allow_plugins=True)
    assert not (tmp_path / "ran").exists()
    kept.write_text(code)
    palm.load(tmp_path / "run", allow_plugins=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("change", [lambda file: file.write_text("("), lambda file: file.unlink()])
def test_a_file_edited_or_removed_while_training_is_saved_as_it_ran(job, tmp_path, change):
    class Meanwhile(palm.Callback):
        def after_update(self, trainer, update):
            change(tmp_path / "mine.py")

    palm.train(job, callbacks=[Meanwhile()])
    assert "mood" in palm.load(tmp_path / "run", allow_plugins=True).predict(["good"])[0]
