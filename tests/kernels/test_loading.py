"""Choosing kernels, and keeping the compiled ones."""

import os
import shutil
import tempfile

import pytest

from palm import kernels
from palm.errors import PalmError
from palm.kernels import choose_kernels
from palm.kernels.native import cache, library


@pytest.fixture
def fresh(fused, monkeypatch):
    """Choices and warnings as in a new process."""
    for once in (kernels._fused, kernels._warn_once):
        once.cache_clear()
    yield
    kernels._fused.cache_clear()


@pytest.fixture
def read_only_install(tmp_path, monkeypatch):
    """A file stands where the folder should be, since permissions do not stop root."""
    (tmp_path / "blocked").touch()
    monkeypatch.delenv("PALM_KERNEL_CACHE", raising=False)
    monkeypatch.setattr(cache, "_BESIDE_SOURCE", tmp_path / "blocked" / "cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp").chmod(0o1777)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))


def test_names():
    chosen = [choose_kernels(name).name for name in ("auto", "fused", "plain", "padded")]
    assert chosen == ["fused", "fused", "plain", "padded"]
    with pytest.raises(PalmError, match="Did you mean 'fused'"):
        choose_kernels("fuse")


def test_a_failure_to_load_is_said_once(fresh, monkeypatch, caplog):
    def fail():
        raise OSError("no executable memory")

    monkeypatch.setattr(library, "_load", fail)
    assert [choose_kernels(name).name for name in ("fused", "auto", "fused")] == ["plain"] * 3
    (message,) = caplog.messages
    assert "no executable memory" in message


def test_off_the_cpu_only_asking_for_fused_warns(fresh, monkeypatch, caplog):
    monkeypatch.setattr(kernels, "on_cpu", lambda: False)
    assert choose_kernels("auto").name == "plain"
    assert not caplog.messages
    assert choose_kernels("fused").name == choose_kernels("fused").name == "plain"
    assert len(caplog.messages) == 1


def test_a_read_only_install_compiles_once(fused, request, tmp_path, monkeypatch):
    compiled = cache.read(f"kernels-{library._fingerprint()}.bin")
    request.getfixturevalue("read_only_install")
    calls = []
    monkeypatch.setattr(library, "_compile", lambda: calls.append(1) or compiled)
    for _ in range(2):
        assert "attend" in library._load.__wrapped__().kernels
    assert len(calls) == 1
    assert len(list((tmp_path / "home/palm/kernels").iterdir())) == 1


def test_with_no_home_the_cache_is_in_a_private_temporary_folder(
    read_only_install, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "blocked"))
    assert cache.write("name", b"code")
    assert cache.read("name") == b"code"
    (tmp_path / "tmp" / f"palm-kernels-{os.getuid()}").chmod(0o777)
    assert cache.read("name") is None
    assert not cache.write("name", b"code")


def test_a_damaged_cache_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("PALM_KERNEL_CACHE", str(tmp_path / "cache"))
    cache.write("name", b"some code")
    assert cache.read("name") == b"some code"
    stored = tmp_path / "cache" / "name"
    stored.write_bytes(stored.read_bytes()[:-1])
    assert cache.read("name") is None


def test_other_source_or_another_processor_is_compiled_anew(tmp_path, monkeypatch):
    seen = [library._fingerprint()]
    ignore = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(library._PACKAGE, tmp_path / "kernels", ignore=ignore)
    monkeypatch.setattr(library, "_PACKAGE", copy)
    assert library._fingerprint() == seen[0]
    (copy / "loops" / "functions.py").write_text("")
    seen.append(library._fingerprint())
    monkeypatch.setattr(library, "processor", lambda: ("aarch64", "neoverse-n1", ""))
    assert len({*seen, library._fingerprint()}) == 3
