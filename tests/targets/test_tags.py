import itertools
import re
from unittest.mock import ANY

import numpy as np
import pytest
from seqeval import metrics

from palm.attrs import IGNORE
from palm.errors import PalmError
from palm.targets import Tags
from tests.targets.examples import example, notes, trained

# Each scheme's rows as a regular expression over one letter for each tag; x is lower case.
LETTERS = {"O": ".", **{f"{r}-x": r.lower() for r in "BIES"}, **{f"{r}-y": r for r in "BIES"}}
VALID = {
    "bio": r"(\.|bi*|BI*)*",
    "iob1": r"(\.|i[ib]*|I[IB]*)*",
    "bioes": r"(\.|s|S|bi*e|BI*E)*",
    "plain": r".*",
}


def labels_of(scheme):
    return [tag for tag in LETTERS if scheme == "bioes" or tag[0] in "OBI"]


def decode(target, scores, per_window=100, **outputs):
    item = example(None, " ".join("w" * len(scores)), per_window=per_window)
    logits = [np.pad(scores[w.first_word :][:per_window], ((1, 1), (0, 0))) for w in item.windows]
    return target.decode([{"logits": np.float32(one), **outputs} for one in logits], item)


def echo(target, tags):
    return decode(target, np.eye(len(target.labels))[[target.ids[tag] for tag in tags]])


@pytest.mark.parametrize("crf", [False, True])
@pytest.mark.parametrize("scheme", VALID)
def test_decoding_across_windows_equals_brute_force(scheme, crf):
    labels = labels_of(scheme)
    target, random = trained(Tags("label", labels, scheme, crf=crf), []), np.random.default_rng(0)
    for words in (1, 2, 3, 4):
        every = itertools.product(range(len(labels)), repeat=words)
        spelled = ((path, "".join(LETTERS[labels[tag]] for tag in path)) for path in every)
        paths = np.array([path for path, text in spelled if re.fullmatch(VALID[scheme], text)])
        for _ in range(25):
            scores = random.normal(size=(words, len(labels)))
            moves = np.float32(crf * random.normal(size=(len(labels),) * 2))
            totals = scores[np.arange(words), paths].sum(1)
            totals += moves[paths[:, :-1], paths[:, 1:]].sum(1)
            tags = decode(target, scores, per_window=2, transitions=moves)["tags"]
            assert tags == [labels[tag] for tag in paths[totals.argmax()]]


@pytest.mark.parametrize("scheme", ["bio", "bioes"])
def test_scores_equal_seqeval_on_broken_rows_too(scheme):
    labels, random = labels_of(scheme), np.random.default_rng(1)
    golds = [random.choice(labels, random.integers(1, 9)).tolist() for _ in range(200)]
    target = trained(Tags("label", labels, scheme), [])
    answers = [
        echo(target, [tag if random.random() < 0.7 else "O" for tag in tags]) for tags in golds
    ]
    read = [target.gold(example(tags, " ".join("w" * len(tags)))) for tags in golds]
    guesses = [answer["tags"] for answer in answers]
    names = ("f1", "precision", "recall", "accuracy")
    expected = {name: getattr(metrics, f"{name}_score")(golds, guesses) for name in names}
    assert target.score(read, answers) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "scheme", "entities"),
    [
        (["B-x I-x O B-x"], "bio", 2),
        (["I-x B-x O I-x"], "iob1", 3),
        (["I-x I-x O I-y"], "iob1", 2),
        (["B-x E-x O S-x"], "bioes", 2),
        (["B-x I-x L-x U-x"], "bioes", 2),
        (["B-x M-x E-x S-y"], "bioes", 2),
        (["B-x E-x B-x O"], "bioes", 2),
        (["B-x O B-x I-y"], "bio", 3),
        (["B I O B"], "bio", 2),
        (["B_x I_x O B_x"], "bio", 2),
        (["NOUN VERB X S"], "plain", 0),
    ],
)
def test_the_scheme_is_found_and_allows_what_the_training_rows_do(rows, scheme, entities):
    target = trained(Tags(), rows)
    answer = echo(target, rows[0].split())
    assert (target.scheme, target.metric) == (scheme, "accuracy" if scheme == "plain" else "f1")
    assert answer["tags"] == rows[0].split() and len(answer["spans"]) == entities


def test_a_fine_tuned_model_may_open_entities_either_way():
    target = trained(Tags("label", labels_of("bio")), [])
    tags = ["I-x", "I-x", "O", "B-y"]
    assert echo(target, tags) == {
        "tokens": ["w"] * 4,
        "tags": tags,
        "spans": [
            {"label": "x", "start": 0, "end": 3, "text": "w w", "score": ANY},
            {"label": "y", "start": 6, "end": 7, "text": "w", "score": ANY},
        ],
    }


def test_a_breach_is_mended_for_training_and_counted():
    target, item = trained(Tags(), ["B-x I-x O"]), example("O I-x I-x", "a b c", per_window=2)
    gold = target.gold(item)
    assert gold.tags == ["O", "I-x", "I-x"] and "respelled" in notes(item)
    assert [window["labels"].tolist() for window in target.encode(gold, item)] == [
        [IGNORE, target.ids["O"], target.ids["B-x"], IGNORE],
        [IGNORE, target.ids["I-x"], IGNORE],
    ]


def test_an_unseen_tag_is_a_missed_entity():
    target, item = trained(Tags(), ["B-x O"]), example(["B-x", "B-new"], "w w")
    scores = target.score([target.gold(item)], [echo(target, ["B-x", "O"])])
    assert (scores["precision"], scores["recall"]) == (1, 0.5) and "'B-new'" in notes(item)


@pytest.mark.parametrize(
    "cell", [[[3, 11, "city"]], [{"start": 3, "end": 11, "label": "city"}], '[[3, 11, "city"]]']
)
@pytest.mark.parametrize(
    ("scheme", "tags"),
    [("auto", "O B-city I-city"), ("iob1", "O I-city I-city"), ("bioes", "O B-city E-city")],
)
def test_spans_become_tags(cell, scheme, tags):
    target, item = trained(Tags(scheme=scheme), [cell, []]), example(cell, "to new york")
    assert target.gold(item).tags == tags.split() and not notes(item)
    assert target.gold(example([], "no city")).tags == ["O", "O"]


def test_spans_that_tags_cannot_spell_are_counted_and_still_scored():
    spans = [[0, 2, "x"], [4, 7, "y"], [4, 11, "x"]]
    target, item = trained(Tags(), [spans]), example(spans, "one two six")
    gold = target.gold(item)
    assert gold.tags == ["B-x", "B-x", "I-x"]
    assert "off the edges" in notes(item) and "overlap" in notes(item)
    logits = np.eye(len(target.labels), dtype=np.float32)[[0, *map(target.ids.get, gold.tags), 0]]
    assert target.score([gold], [target.decode([{"logits": logits}], item)])["recall"] == 1 / 3


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("O B-x O", "2 words but 3 tags"),
        ([], "2 words but 0 tags"),
        (["O", float("nan")], "no label"),
        ([[0, 9, "x"]], "runs past"),
        ([{"start": 2, "end": 1, "label": "x"}], "no span"),
    ],
)
def test_mistakes_name_the_line(cell, message):
    with pytest.raises(PalmError, match=f"line 7.*{message}"):
        trained(Tags(), ["B-x O"]).gold(example(cell, "a b"))


def test_a_scheme_that_the_tags_do_not_have_is_refused():
    with pytest.raises(PalmError, match="`scheme` is bio"):
        trained(Tags(scheme="bio"), ["NOUN VERB"])


def test_an_empty_text_has_an_answer_and_a_score():
    target, item = trained(Tags(), ["B-x O"]), example([])
    answer = target.decode([{"logits": np.zeros((2, 2), np.float32)}], item)
    assert answer == {"tokens": [], "tags": [], "spans": []}
    assert set(target.score([target.gold(item)], [answer]).values()) == {0}
