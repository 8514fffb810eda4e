import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from palm.data.row import Row
from palm.datasets import cache, dataset
from palm.datasets.dataset import Dataset
from palm.plugins import find_class
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets.target import Target
from tests.readers.tiny import Number, sentences


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PALM_DATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "MIN_TOKENS", 0)
    return tmp_path / "cache"


@pytest.fixture
def tokenised(monkeypatch):
    """Grows by one each time that a data set is tokenised."""
    calls, pack = [], dataset.pack
    monkeypatch.setattr(dataset, "pack", lambda *given: calls.append(1) or pack(*given))
    return calls


@pytest.fixture
def file(tmp_path):
    lines = [f"{text}\t{number}\t1\n" for number, text in enumerate(sentences(30))]
    (tmp_path / "train.tsv").write_text("text\tlabel\tother\n" + "".join(lines), encoding="utf-8")
    return tmp_path / "train.tsv"


def read(file, tokenizer, target=None, max_length=8):
    return Dataset.read(file, Reader(tokenizer, max_length=max_length), {"h": target or Number()})


def test_a_copy_of_a_file_is_not_tokenised_again(file, wordpiece, tokenised):
    first = read(file, wordpiece)
    again = read(shutil.copy(file, file.with_name("copy.tsv")), wordpiece)
    assert len(tokenised) == 1
    assert "rows cut to 8 tokens" in first.warnings[0]
    assert again.warnings == [text.replace("train.tsv", "copy.tsv") for text in first.warnings]
    assert (again.fingerprint, again.labelled) == (first.fingerprint, first.labelled)
    assert again.lines([0, 29]) == [2, 31]
    one, other = (d.batches(np.arange(30), limit=30, seed=0, epoch=0)[0] for d in (first, again))
    np.testing.assert_equal(vars(one), vars(other))


def test_whatever_changes_the_arrays_changes_the_entry(
    file, wordpiece, tokenizer_folders, tokenised, monkeypatch
):
    read(file, wordpiece)
    read(file, wordpiece, max_length=9)
    read(file, wordpiece, Number("other"))
    read(file, Tokenizer.load(tokenizer_folders["wordpiece"], lowercase=False))
    file.write_bytes(file.read_bytes().replace(b"cat", b"dog"))
    read(file, wordpiece)
    monkeypatch.setattr(cache, "VERSION", cache.VERSION + 1)
    read(file, wordpiece)
    assert len(tokenised) == 6


def test_an_edited_plugin_gets_its_own_entry(file, wordpiece, tokenised):
    def value_with(constant):
        (file.parent / "mine.py").write_text(
            "from tests.readers.tiny import Number\n"
            f"class Mine(Number):\n    def gold(self, example):\n        return {constant}\n"
        )
        target = find_class("mine.py:Mine", {}, Target, file.parent)()
        (batch,) = read(file, wordpiece, target).batches(np.arange(1), limit=1, seed=0, epoch=0)
        return batch.labels["h"]["value"].item()

    assert [value_with(constant) for constant in (1, 2, 1)] == [1, 2, 1]
    assert len(tokenised) == 2


def test_a_plugin_reader_is_keyed_on_the_rows_it_gives(wordpiece, tmp_path, tokenised):
    class Folder(Reader):
        def rows(self, source, **_):
            for number, file in enumerate(Path(source.name).glob("*.txt"), start=1):
                yield Row({"text": file.read_text(), "label": 1}, source, number)

    def length_of(text):
        (tmp_path / "one.txt").write_text(text)
        return Dataset.read(tmp_path, Folder(wordpiece), {"h": Number()}).window_lengths.item()

    assert [length_of(text) for text in ("a", "a cat", "a")] == [3, 4, 3]
    assert len(tokenised) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-9],
        lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]),
        lambda whole: whole.replace(b"cut to 8", b"cut to 9"),
    ],
)
def test_a_damaged_entry_is_made_again(file, wordpiece, folder, tokenised, damage):
    fingerprint = read(file, wordpiece).fingerprint
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert read(file, wordpiece).fingerprint == read(file, wordpiece).fingerprint == fingerprint
    assert len(tokenised) == 2


def test_an_unwritable_cache_is_no_error(file, wordpiece, folder):
    folder.write_text("a file is in the way")
    assert len(read(file, wordpiece)) == 30


def test_a_file_that_changes_while_it_is_read_is_not_cached(file, wordpiece, folder, monkeypatch):
    pack = dataset.pack

    def pack_and_edit(*given):
        arrays = pack(*given)
        file.write_text("text\tlabel\na\t1\n")
        return arrays

    monkeypatch.setattr(dataset, "pack", pack_and_edit)
    read(file, wordpiece)
    assert not folder.exists()


def test_racing_writers_leave_one_sound_entry(file, wordpiece, folder, tokenised):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: read(file, wordpiece).fingerprint, range(8)))) == 1
    assert len(list(folder.iterdir())) == 1
    tokenised.clear()
    read(file, wordpiece)
    assert not tokenised


def test_old_entries_make_room_and_other_files_stay(file, wordpiece, folder, monkeypatch):
    read(file, wordpiece)
    (entry,) = folder.iterdir()
    limit = 3 * entry.stat().st_size
    monkeypatch.setattr(cache, "MAX_BYTES", limit)
    (folder / "notes.txt").write_text("mine" * limit)
    for length in range(9, 15):
        read(file, wordpiece, max_length=length)
    assert (folder / "notes.txt").exists()
    assert not entry.exists()
    assert 0 < sum(kept.stat().st_size for kept in folder.glob("*.safetensors")) <= limit


def test_off_keeps_nothing_anywhere(file, wordpiece, tokenised, tmp_path, monkeypatch):
    monkeypatch.setenv("PALM_DATA_CACHE", "off")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    read(file, wordpiece)
    read(file, wordpiece)
    assert len(tokenised) == 2
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.skipif(os.name != "posix", reason="modes and owners are POSIX's")
def test_an_entry_is_private_even_in_a_shared_folder(folder, monkeypatch):
    folder.mkdir()
    folder.chmod(0o777)
    cache.save("key", {"a": np.arange(3)}, "noted")
    (entry,) = folder.iterdir()
    assert entry.stat().st_mode & 0o777 == 0o600
    np.testing.assert_equal(cache.load("key"), ({"a": np.arange(3)}, "noted"))
    monkeypatch.setattr(os, "getuid", lambda: entry.stat().st_uid + 1)
    assert cache.load("key") is None


def test_what_goes_unused_expires(folder):
    for key in ("stale", "fresh"):
        cache.save(key, {"a": np.arange(3)})
    (folder / "palm-data-killed.part").mkdir()
    long_ago = time.time() - (cache.MAX_DAYS + 1) * 86_400
    for name in ("palm-data-stale.safetensors", "palm-data-killed.part"):
        os.utime(folder / name, (long_ago, long_ago))
    assert cache.load("fresh")
    assert [path.name for path in folder.iterdir()] == ["palm-data-fresh.safetensors"]
