import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from palm.attrs import IGNORE
from palm.data.row import Source
from palm.errors import PalmError
from palm.targets import Classes, LabelSets, Matches, Preferences, Values, make_target
from tests.targets.examples import example, notes, trained


def test_targets_need_no_paddle():
    code = "import sys, palm.targets; sys.exit('paddle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_spellings_of_a_label_are_one_and_only_blanks_are_missing():
    values = ["1", "1.0", 1, 1.0, " 1 ", "NA", "no", "None", True, "true", None, "", " ", "01"]
    counts = trained(Classes(), values).counts
    assert counts == {"1": 5, "NA": 1, "no": 1, "None": 1, "true": 2, "01": 1}
    assert trained(Classes(), ["1,0", "1", "2"], decimal=",").labels == ["1", "2"]


def test_learned_labels_are_in_natural_order_and_given_ones_keep_theirs():
    target = trained(Classes(), ["b10", "10", "B2", "-1", "2.5", "a", "9"])
    assert target.labels == ["-1", "2.5", "9", "10", "a", "B2", "b10"]
    assert trained(Classes("label", ["z", 2.0, "a"]), ["a"]).labels == ["z", "2", "a"]


@pytest.mark.parametrize(
    ("labels", "values", "message"),
    [
        (["good", "bad"], ["good", "baad"], "line 2.*'baad'.*Did you mean 'bad'"),
        (None, ["a", "a"], "every training label"),
        (None, [None], "no training row"),
        (None, [f"text {n}" for n in range(200)], "200 labels in 200 rows"),
        (None, range(10_002), "line 10001.*more than 10,000"),
        (None, ["a", ["a", "b"]], "line 2.*multilabel"),
        (None, [float("nan")], "line 1.*no label"),
        ([1, "1.0"], [], "twice"),
        ("ab", [], "Give a list"),
    ],
)
def test_label_mistakes(labels, values, message):
    with pytest.raises(PalmError, match=message):
        trained(Classes("label", labels), values)


def test_labels_that_differ_by_case_are_kept_apart_and_noted():
    target = trained(Classes(), ["Good", "good", "bad"])
    item = example("good")
    assert target.gold(item) == "good" and len(target.labels) == 3
    assert "'good' beside 'Good'" in notes(item)


def test_an_unseen_label_is_a_miss_and_few_are_named():
    target, source = trained(Classes(), "ab"), Source("dev")
    items = [example(f"new{n}", source=source) for n in range(50)]
    golds = [target.gold(item) for item in items]
    assert target.score(golds, [{"label": "a"}] * 50)["accuracy"] == 0
    assert target.encode(golds[0], items[0])[0]["labels"] == IGNORE
    assert "'new0'" in notes(items[0]) and len(source.notes) == 11
    assert sum(count for count, _ in source.notes.values()) == 50


def test_classes_decode_and_score():
    target = trained(Matches(), "abc")
    answer = target.decode([{"logits": np.log(np.float32([1, 7, 2]))}], example(None))
    assert (answer["label"], answer["score"]) == ("b", pytest.approx(0.7))
    assert answer["scores"] == pytest.approx({"a": 0.1, "b": 0.7, "c": 0.2})
    random = np.random.default_rng(0)
    golds, guesses = random.choice(list("abd"), 60), random.choice(list("abc"), 60)
    assert target.score(list(golds), [{"label": g} for g in guesses]) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(golds, guesses),
            "f1": metrics.f1_score(golds, guesses, average="macro"),
        }
    )


@pytest.mark.parametrize("cell", ["a, b", "b,a,", ["a", "b"], '["a", "b"]', "['b', 'a']"])
def test_label_set_forms(cell):
    target, item = trained(LabelSets(), ["a", "b,c"]), example(cell)
    assert target.encode(target.gold(item), item)[0]["labels"].tolist() == [1, 1, 0]


def test_an_empty_list_is_no_labels_and_an_empty_cell_is_no_annotation():
    target, blank = trained(LabelSets(separator="|"), ["a|b"]), example("")
    assert target.gold(example([])) == target.gold(example("[]")) == frozenset()
    assert target.gold(blank) is None and "write []" in notes(blank)
    with pytest.raises(PalmError, match="a mark for each label"):
        target.gold(example([0, 1, 0]))


def test_label_sets_decode_and_score():
    target = trained(LabelSets(threshold=0.7), "abcd")
    answer = target.decode([{"logits": np.float32([1, 0.5, 3, -900])}], example(None))
    assert answer["labels"] == ["c", "a"] and answer["scores"]["b"] == pytest.approx(0.622459)
    random = np.random.default_rng(0)
    golds, guesses = (
        [frozenset(n for n in names if random.random() < 0.3) for _ in range(80)]
        for names in ("abce", "abcd")
    )
    wanted, given = map(MultiLabelBinarizer().fit(golds + guesses).transform, (golds, guesses))
    assert target.score(golds, [{"labels": list(g)} for g in guesses]) == pytest.approx(
        {
            "f1": metrics.f1_score(wanted, given, average="micro"),
            "macro_f1": metrics.f1_score(wanted, given, average="macro"),
            "exact_match": metrics.accuracy_score(wanted, given),
        }
    )
    assert target.score([frozenset()], [{"labels": []}]) == {
        "f1": 0,
        "macro_f1": 0,
        "exact_match": 1,
    }


@pytest.mark.parametrize(
    ("cell", "decimal", "expected"),
    [
        ("1.234", None, 1.234),
        ("3,5", None, 3.5),
        ("0,234", None, 0.234),
        ("1,234.5", None, 1234.5),
        ("1.234,5", None, 1234.5),
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        (" -2e3 ", None, -2000),
        (0, None, 0),
        ("1,234", None, "reader.decimal"),
        ("3.5", ",", "reader.decimal"),
        *((bad, None, "finite") for bad in ("inf", "1e999", "high", "1_0", [1])),
        *((mark, None, None) for mark in ("NaN", "NA", "n/a", "–", np.nan)),
    ],
)
def test_numbers(cell, decimal, expected):
    item = example(cell, source=Source("data", decimal=decimal))
    if isinstance(expected, str):
        with pytest.raises(PalmError, match=f"line 7.*{expected}"):
            Values().gold(item)
    else:
        assert Values().gold(item) == expected


@pytest.mark.parametrize(("offset", "size"), [(0, 1e-9), (1e12, 1), (-5, 1e7)])
def test_values_of_any_size_are_taught_alike_and_come_back(offset, size):
    values = [offset + size * step for step in (-1, 1, -1, 1)]
    target, item = trained(Values(), values), example(None)
    taught = target.encode(values[1], item)[0]["labels"]
    assert taught == pytest.approx(1, abs=1e-3)
    assert abs(target.decode([{"values": taught}], item)["value"] - values[1]) < 1e-3 * size


def test_value_scores():
    random = np.random.default_rng(0)
    golds = random.integers(0, 5, 70).astype(float)
    guesses = np.round(golds + random.normal(size=70), 1)
    assert Values().score(list(golds), [{"value": g} for g in guesses]) == pytest.approx(
        {
            "pearson": stats.pearsonr(golds, guesses)[0],
            "spearman": stats.spearmanr(golds, guesses)[0],
            "rmse": metrics.mean_squared_error(golds, guesses) ** 0.5,
        }
    )
    assert Values().score([0.1] * 3, [{"value": 1.1}] * 3) == {
        "pearson": 0,
        "spearman": 0,
        "rmse": 1,
    }
    with pytest.raises(PalmError, match="every training value"):
        trained(Values(), [2, "2.0"])


def test_a_tie_is_no_preference():
    target, item = Preferences(), example(None, "a b", per_window=1)
    logits = [[{"logits": np.float32(x)} for x in pair] for pair in ((2, 1), (1, 1), (0, 1))]
    answers = [target.decode(outputs, item) for outputs in logits]
    assert target.score([True] * 3, answers) == {"accuracy": 1 / 3}
    assert target.gold(example(None, "a")) is None
    assert target.decode(logits[2][:1], item) == {"score": 0.5}


@pytest.mark.parametrize(
    ("kind", "options", "values"),
    [
        ("classify", {"label": "y"}, ["b", "a"]),
        ("multilabel", {"separator": ";", "threshold": 0.2}, ["b;a"]),
        ("regress", {}, [3, 9]),
        ("tag", {"crf": True}, ["I-x O", "I-x B-x"]),
        ("span", {"n_best": 2}, [[]]),
        ("mlm", {"top_k": 3}, []),
        ("pairwise", {"label": "worse"}, []),
    ],
)
def test_options_make_the_target_again(kind, options, values):
    target = trained(make_target(kind, options), values)
    again = trained(make_target(kind, json.loads(json.dumps(target.options()))), [])
    assert again.options() == target.options() and again.output_attrs == target.output_attrs
    assert options.items() <= again.options().items()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("multilabel", {"threshold": 1}),
        ("multilabel", {"separator": ""}),
        ("regress", {"labels": [1]}),
        ("tag", {"scheme": "iob"}),
        ("span", {"n_best": 0}),
        ("span", {"null_threshold": 1.0}),
        ("mlm", {"label": "text"}),
    ],
)
def test_a_wrong_option_is_named(kind, options):
    with pytest.raises(PalmError, match=next(iter(options))):
        make_target(kind, options).settle()


def test_classes_may_be_described():
    target = Classes(labels={"late": " It came late. ", 1.0: "", "other": None})
    assert target.options()["labels"] == ["late", "1", "other"]
    assert target.descriptions == {"late": "It came late."}
    with pytest.raises(PalmError, match="'late' has 3"):
        Classes(labels={"late": 3, "other": None})
