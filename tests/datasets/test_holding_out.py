from collections import Counter

import pytest

import palm
from palm.datasets import cache
from palm.training.task import read_tasks
from tests import tiny


def split(folder, rows, share=0.2, head=palm.Classify, **options):
    train = tiny.write_rows(folder / "rows.jsonl", rows)
    task = palm.Task(
        "t", tiny.reader(folder, text="text"), {"h": head()}, train=train, dev=share, **options
    )
    read_tasks([task])
    corpus = task.corpus
    held = [example.row.line for example in corpus.held_out["dev"].examples]
    kept = corpus.train.lines(range(len(corpus.train)))
    assert sorted(held + kept) == list(range(1, len(rows) + 1))
    assert kept == [row.line for row in corpus.rows("train")]
    return [rows[line - 1] for line in held], corpus.targets["h"]


def labelled(labels):
    return [{"text": f"trip {at}", "label": label} for at, label in enumerate(labels)]


def test_each_label_gives_its_share_and_keeps_its_only_row(tmp_path):
    held, target = split(tmp_path, labelled("a" * 60 + "b" * 30 + "c" * 10 + "de"))
    assert Counter(row["label"] for row in held) == {"a": 12, "b": 6, "c": 2}
    assert target.counts == {"a": 48, "b": 24, "c": 8, "d": 1, "e": 1}


def test_no_label_of_a_set_is_lost(tmp_path):
    sets = [f"{a},{b}" for a in "abcdef" for b in "abcdef" if a != b] + ["a,x", "b,y", "c,z"]
    held, target = split(tmp_path, labelled(sets), 0.7, palm.MultiLabel)
    assert len(held) == 23 and target.labels == list("abcdefxyz")


def test_equal_texts_are_on_one_side(tmp_path):
    rows = labelled("ab" * 20)
    held, _ = split(tmp_path, rows + [row | {"text": row["text"].upper() + " "} for row in rows])
    assert list(Counter(row["text"].split()[1] for row in held).values()) == [2] * 8


def test_the_cache_tells_shares_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_TOKENS", 0)
    monkeypatch.setenv("PALM_DATA_CACHE", str(tmp_path / "cache"))
    sizes = [len(split(tmp_path, labelled("ab" * 20), share)[0]) for share in (0.2, 0.5, 0.2)]
    assert sizes == [8, 20, 8] and len(list((tmp_path / "cache").iterdir())) == 2


@pytest.mark.parametrize(
    ("share", "options", "message"),
    [
        (0.5, {}, "too few different rows"),
        (1.5, {}, "between 0 and 1"),
        (0.5, {"stratify": "tongue"}, "nothing in 'tongue'"),
        (None, {"stratify": "label"}, "is a share"),
    ],
)
def test_what_cannot_be_held_out_is_refused(tmp_path, share, options, message):
    with pytest.raises(palm.PalmError, match=message):
        split(tmp_path, labelled("abc"), share, **options)
