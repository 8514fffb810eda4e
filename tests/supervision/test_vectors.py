"""Frozen sentence vectors, and their cache."""

import time

import numpy as np
import pytest

from palm.data.row import Row, Source
from palm.datasets import cache
from palm.model.frozen import frozen_vectors
from palm.model.model import to_tensors
from palm.supervision.vectors import sentence_vectors
from tests import tiny


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PALM_DATA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def reader(tmp_path):
    return tiny.reader(tmp_path, text="text")


@pytest.fixture
def windows(reader):
    rows = [Row(row, Source("rows"), 1) for row in tiny.rows(60)]
    return [example.windows[0] for example in reader.encode(rows)]


class Sums:
    """An encoder that gives the sum of a window's ids, and remembers the windows."""

    def __init__(self):
        self.seen = set()

    def __call__(self, batch):
        self.seen |= set(map(tuple, batch["input_ids"].tolist()))
        return batch["input_ids"].sum(axis=1, keepdims=True)


def test_vectors_are_the_encoders_own_without_dropout(reader, windows):
    backbone = tiny.backbone(dropout=0.5)
    vectors = frozen_vectors(backbone, reader, windows)
    assert backbone.training
    backbone.eval()
    wanted = backbone(to_tensors(reader.pad(windows)))["pooled"].numpy()
    np.testing.assert_allclose(vectors, wanted, atol=1e-5)


def test_a_vector_is_the_same_to_the_bit_in_any_company(reader, windows, monkeypatch):
    monkeypatch.setenv("PALM_DATA_CACHE", "off")
    backbone = tiny.backbone()
    together = frozen_vectors(backbone, reader, windows)
    assert (frozen_vectors(backbone, reader, windows[::-7]) == together[::-7]).all()


@pytest.mark.parametrize("other", [{"seed": 1}, {"pooling": "first"}, {"attention_heads": 4}])
def test_another_encoder_gets_vectors_of_its_own(reader, windows, other):
    first = frozen_vectors(tiny.backbone(), reader, windows)
    assert (frozen_vectors(tiny.backbone(**other), reader, windows) != first).any()


def test_only_new_windows_are_encoded_in_whatever_order(reader, windows):
    sentence_vectors(first := Sums(), "one", reader, windows[:40])
    vectors = sentence_vectors(second := Sums(), "one", reader, windows[::-1])
    assert vectors[:, 0].tolist() == [sum(window.ids) for window in windows[::-1]]
    assert second.seen == {tuple(window.ids) for window in windows} - first.seen


def test_a_vector_expires_though_others_are_in_use(reader, windows, monkeypatch):
    sentence_vectors(Sums(), "one", reader, windows[:2])
    later = time.time() + (cache.MAX_DAYS + 1) * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    sentence_vectors(Sums(), "one", reader, windows[1:2])
    sentence_vectors(again := Sums(), "one", reader, windows[:2])
    assert again.seen == {tuple(windows[0].ids)}
