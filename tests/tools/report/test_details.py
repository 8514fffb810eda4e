import random
from collections import Counter

import numpy as np
import pytest
from seqeval.metrics import classification_report
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import palm
from palm.datasets.codec import Codec
from palm.datasets.scoring import Annotated
from palm.inference.inputs import as_rows
from palm.tools.report.details import head_details
from tests import tiny


@pytest.fixture
def details(tmp_path):
    def details(target, rows, predictions, **keys):
        reader = palm.Reader(tiny.reader(tmp_path).tokenizer, **keys)
        reader.bind({"head": target})
        rows = list(as_rows(rows, palm.Source("data/dev.tsv")))
        reader.resolve(rows[0])
        for row in rows:
            target.observe(row)
        target.settle()
        codec = Codec(reader, {"head": target})
        annotated = Annotated.read(rows, codec)
        pairs = zip(predictions, annotated.examples, strict=True)
        answers = [{"head": p(target, example) if callable(p) else p} for p, example in pairs]
        return head_details(annotated.beside(answers, codec)["head"], reader, "dev").model_dump()

    return details


def tagging(tags):
    def decode(target, example):
        (window,) = example.windows
        logits = np.zeros((len(window.ids), len(target.labels)))
        logits[window.word_starts, [target.ids[tag] for tag in tags]] = 9
        return target.decode([{"logits": logits}], example)

    return decode


def worst(found):
    return [(m["line"], m["texts"], m["gold"], m["predicted"]) for m in found["mistakes"]["worst"]]


def test_classes_equal_scikit_learn(details):
    draw = random.Random(0)
    golds, guesses = (draw.choices("abcd", [8, 4, 2, 1], k=200) for _ in range(2))
    answers = [{"label": guess, "score": draw.random()} for guess in guesses]
    found = details(palm.Classes(), [{"text": "fly", "label": gold} for gold in golds], answers)
    assert found["confusion"]["labels"] == list("abcd")
    assert found["confusion"]["counts"] == confusion_matrix(golds, guesses).tolist()
    labels = sorted(found["labels"], key=lambda one: one["label"])
    ours = [[one[k] for one in labels] for k in ("precision", "recall", "f1", "support")]
    assert np.allclose(ours, precision_recall_fscore_support(golds, guesses))
    wrong = [line for line in range(1, 201) if golds[line - 1] != guesses[line - 1]]
    wrong.sort(key=lambda line: -answers[line - 1]["score"])
    assert [line for line, *_ in worst(found)] == wrong
    assert found["mistakes"]["count"] == len(wrong)


def test_entities_equal_seqeval(details):
    golds = [["B-a", "I-a", "O", "B-b"], ["B-b", "O", "B-a", "B-c"], ["B-a", "O", "O", "O"]]
    guesses = [["B-a", "O", "O", "B-a"], ["B-b", "O", "B-a", "O"], golds[2]]
    rows = [{"text": "new york in rome", "label": tags} for tags in golds]
    found = details(palm.Tags(), rows, list(map(tagging, guesses)))
    theirs = classification_report(golds, guesses, output_dict=True, zero_division=0)
    for one in found["labels"]:
        ours = [one["precision"] or 0, one["recall"], one["f1"], one["support"]]
        assert ours == pytest.approx(list(theirs[one["label"]].values()))
    assert found["confusion"] == {
        "labels": ["a", "b", "c"],
        "rest": ["no entity"],
        "counts": [[2, 0, 0, 1], [1, 1, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0]],
    }
    assert worst(found) == [
        (1, ["new york in rome"], ["new york → a", "rome → b"], ["new → a", "rome → a"]),
        (2, ["new york in rome"], ["rome → c"], []),
    ]


def test_plain_tags_count_words(details):
    rows = [{"text": "i fly now", "label": ["PRON", "VERB", "ADV"]}]
    found = details(palm.Tags(), rows, [tagging(["PRON", "VERB", "VERB"])])
    assert (found["unit"], found["confusion"]["counts"]) == (
        "words",
        [[0, 0, 1], [0, 1, 0], [0, 0, 1]],
    )
    assert worst(found) == [(1, ["i fly now"], ["now → ADV"], ["now → VERB"])]


def test_label_sets(details):
    rows = [{"text": "fly", "label": labels} for labels in (["a", "b"], ["a"], ["b"])]
    scores = [{"a": 0.9, "b": 0.4}, {"a": 0.9, "b": 0.8}, {"a": 0.1, "b": 0.9}]
    answers = [{"labels": [k for k in s if s[k] > 0.5], "scores": s} for s in scores]
    found = details(palm.LabelSets(), rows, answers)
    assert [(one["label"], one["f1"]) for one in found["labels"]] == [("b", 0.5), ("a", 1)]
    assert worst(found) == [(2, ["fly"], ["a"], ["a", "b"]), (1, ["fly"], ["a", "b"], ["a"])]
    assert (found["confusion"], found["pairs"]) == (None, [])


def test_values_and_pairs(details):
    rows = [{"one": "fly", "two": "eat", "label": label} for label in (1.5, 4, 2)]
    answers = [{"value": value} for value in (2.0, 1.0, 2.0)]
    found = details(palm.Values(), rows, answers, text="one", text_pair="two")
    assert found["points"] == [(1.5, 2), (4, 1), (2, 2)]
    assert worst(found) == [(2, ["fly", "eat"], ["4"], ["1"]), (1, ["fly", "eat"], ["1.5"], ["2"])]


def test_preferences(details):
    rows = [{"text": "fly", "text_pair": "rome", "worse": "oslo"}] * 2
    answers = [{"score": 0.9, "negative_score": 0.2}, {"score": 0.3, "negative_score": 0.6}]
    found = details(palm.Preferences("worse"), rows, answers)
    assert worst(found) == [(2, ["fly"], ["rome"], ["oslo"])]


def test_answers_are_judged_as_exact_match_judges_them(details):
    answer = {"text": "Rome", "answer_start": 11}
    rows = [{"question": "fly", "context": "fly to the Rome now", "answers": [answer]}] * 3
    answers = [
        {"text": text, "start": 7, "end": 15, "score": 0.5} for text in ("the Rome", "now", "")
    ]
    texts = ["fly", "fly to the Rome now"]
    found = details(palm.Answers(), rows, answers)
    assert worst(found) == [(2, texts, ["Rome"], ["now"]), (3, texts, ["Rome"], [])]


def test_masked_tokens(details):
    best = {"token": "eat", "id": tiny.VOCABULARY.index("eat"), "score": 0.7}
    answer = {"fills": [{"start": 0, "end": 3, "candidates": [best]}]}
    found = details(palm.MaskedTokens(), [{"text": "eat"}, {"text": "fly"}], [answer] * 2)
    assert worst(found) == [(2, ["____"], ["fly"], ["eat"])]


def test_quoted_passages_include_the_gold_and_the_given_answer(details):
    context = "to " * 200 + "fly " * 50 + "rome" + " now" * 200 + " oslo"
    answer = {"text": "fly " * 50 + "rome", "answer_start": 600}
    rows = [{"question": "fly", "context": context, "answers": [answer]}]
    given = {"text": "oslo", "start": len(context) - 4, "end": len(context), "score": 0.5}
    [(_, (_, first, second), _, _)] = worst(details(palm.Answers(), rows, [given]))
    assert answer["text"] in first
    assert second.endswith("now oslo")


def test_confused_pairs_are_ranked_over_all_labels_and_keep_their_rows(details):
    draw, names = random.Random(0), [f"intent {index}" for index in range(150)]
    golds = names * 3
    guesses = [draw.choice(names[at % 150 :][:3]) for at in range(450)]
    answers = [{"label": guess, "score": draw.random()} for guess in guesses]
    found = details(palm.Classes(), [{"text": "fly", "label": gold} for gold in golds], answers)
    counts = confusion_matrix(golds, guesses, labels=names)
    np.fill_diagonal(counts, 0)
    assert found["pair_count"] == np.count_nonzero(counts)
    ranked = sorted(counts[counts > 0], reverse=True)[:200]
    assert [pair["count"] for pair in found["pairs"]] == ranked
    for pair in found["pairs"]:
        sides = enumerate(zip(golds, guesses, strict=True), start=1)
        lines = {line for line, both in sides if both == (pair["gold"], pair["predicted"])}
        assert {row["line"] for row in pair["rows"]} == lines
    f1 = precision_recall_fscore_support(golds, guesses, zero_division=0)[2]
    assert [one["f1"] for one in found["labels"]] == pytest.approx(sorted(f1))
    assert (len(found["mistakes"]["worst"]), found["confusion"]) == (counts.sum(), None)


def test_many_labels_and_long_texts_stay_bounded_and_lose_no_count(details):
    names = [f"标签{index}" for index in range(600)]
    rows = [{"text": "fly " * 200, "label": name} for name in [*names, *names[:1] * 500]]
    answers = [{"label": names[-1], "score": 1}] * len(rows)
    found = details(palm.Classes(labels=names), rows, answers)
    assert (len(found["labels"]), found["label_count"]) == (500, 600)
    assert (len(found["pairs"]), found["pair_count"]) == (200, 599)
    assert (len(found["pairs"][0]["rows"]), found["pairs"][0]["row_count"]) == (20, 501)
    assert found["mistakes"]["count"] == 1099
    assert Counter(len(texts[0]) for _, texts, _, _ in worst(found)) == {600: 1000}
