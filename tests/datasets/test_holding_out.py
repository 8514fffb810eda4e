from collections import Counter
from functools import partial

import pytest

import palm
from palm.datasets import cache
from palm.datasets.corpus import Corpus, Rules, read_corpora
from palm.targets import Classes, LabelSets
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
        (0.5, {"split_by": "chat"}, "nothing in 'chat'"),
        (0.5, {"split_by": "label"}, "remove `split_by`"),
        (None, {"split_by": "label"}, "`split_by` is for a `dev` that is a share"),
        (None, {"stratify": "label"}, "is a share"),
    ],
)
def test_what_cannot_be_held_out_is_refused(tmp_path, share, options, message):
    with pytest.raises(palm.PalmError, match=message):
        split(tmp_path, labelled("abc"), share, **options)


def test_near_duplicates_are_on_one_side(tmp_path):
    rows = labelled("ab" * 20)
    copies = [row | {"text": f"{row['text']}{mark}"} for mark in ("!", " ...") for row in rows]
    held, _ = split(tmp_path, rows + copies)
    assert list(Counter(row["text"].strip("!. ") for row in held).values()) == [3] * 8


@pytest.mark.parametrize("separator", [",", " / "])
def test_sets_are_split_alike_however_they_are_written(tmp_path, separator):
    sets = [[f"late {n % 7}", f"lost {n // 7}"] for n in range(21)] + [["rare one"]]
    as_lists, _ = split(tmp_path, labelled(sets), head=palm.MultiLabel)
    head = partial(palm.MultiLabel, LabelSets(separator=separator))
    as_text, target = split(tmp_path, labelled(map(separator.join, sets)), head=head)
    assert [row["text"] for row in as_text] == [row["text"] for row in as_lists]
    assert (len(as_text), len(target.labels)) == (4, 11)


def corpus_of(folder, train, **keys):
    task = palm.Task(
        "t", tiny.reader(folder, text="text"), {"h": palm.Classify()}, train=train, **keys
    )
    read_tasks([task])
    return task.corpus


def scored(corpus, split="dev"):
    return [example.row for example in corpus.held_out[split].examples]


def test_the_share_is_of_the_labelled_rows(tmp_path):
    corpus = corpus_of(tmp_path, labelled([*"ab" * 10, *[None] * 200]), dev=0.2)
    assert sorted(row["label"] for row in scored(corpus)) == [*"aabb"]


def test_a_conversation_is_on_one_side_and_its_stock_phrases_are_not_scored(tmp_path):
    rows = [row | {"chat": at // 4} for at, row in enumerate(labelled("ab" * 40))]
    rows += [{"text": "Thanks!", "label": "a", "chat": chat} for chat in range(20)]
    corpus = corpus_of(tmp_path, rows, dev=0.2, split_by="chat")
    held = Counter(row["chat"] for row in scored(corpus))
    assert list(held.values()) == [4] * 4
    assert held.keys().isdisjoint(row["chat"] for row in corpus.rows("train"))
    assert [leak.row["text"] for leak in corpus.leaks["dev"]] == ["Thanks!"] * 4


def test_rows_that_are_trained_on_are_scored_only_if_there_are_no_others(tmp_path):
    train = labelled([*"abab", None])
    test = [{"text": text, "label": "a"} for text in ("new", "Trip 2?", "trip 4", "trip 0")]
    corpus = corpus_of(tmp_path, train, dev=train[:4], test=test)
    assert [row["text"] for row in scored(corpus, "test")] == ["new", "trip 4"]
    assert len(scored(corpus)) == 4
    warnings = "\n".join(corpus.warnings())
    assert "left out of the test scores: 2 (first at row 2, against 3 of" in warnings
    assert "flatter the dev scores: 4" in warnings


def test_a_run_of_an_earlier_release_keeps_its_split(tmp_path):
    rows = labelled([*"ab" * 10, *[None] * 5])
    rows += [row | {"text": f"{row['text']}!"} for row in rows]
    corpus = Corpus(
        tiny.reader(tmp_path, text="text"),
        {"h": Classes()},
        {"train": rows},
        dev_share=0.2,
        rules=Rules(separates_duplicates=False),
    )
    read_corpora([corpus], {})
    # As that release chose them.
    assert [row.line for row in scored(corpus)] == [5, 6, 13, 16, 18, 19, 25, 41, 44, 48]
