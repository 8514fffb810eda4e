import numpy as np
import pytest

from palm.errors import PalmError
from palm.targets import Answers
from palm.targets.answers.overlap import overlap
from tests.targets.examples import notes, question, trained

PASSAGE = "the cat sat on the red mat in a category"


def taught(item, **options):
    target = trained(Answers(**options), [])
    return [(int(w["starts"]), int(w["ends"])) for w in target.encode(target.gold(item), item)]


def noise(item, random):
    keys = ("start_logits", "end_logits")
    return [{k: np.float32(random.normal(size=len(w.ids))) for k in keys} for w in item.windows]


@pytest.mark.parametrize(
    "cell",
    [
        [{"text": "red mat", "answer_start": 19}],
        [{"text": " red mat", "answer_start": "18"}],
        {"text": ["red mat"], "answer_start": [19]},
        '{"text": ["red mat"], "answer_start": [19]}',
        ["red mat"],
        "red mat",
    ],
)
def test_answer_forms(cell):
    item = question(cell, PASSAGE)
    assert taught(item) == [(8, 9)] and not notes(item)


@pytest.mark.parametrize(
    ("text", "start", "expected", "note"),
    [
        ("cat", -1, [(4, 4)], "repaired"),
        ("the", 2, [], "wrong offset and several places"),
        ("the", None, [(3, 3)], "taken at the first"),
        ("dog", 4, [], "not in their passage"),
    ],
)
def test_doubtful_offsets_are_counted(text, start, expected, note):
    item = question(text, PASSAGE, answer_start=start)
    assert taught(item) == expected and note in notes(item)


def test_only_windows_with_the_whole_answer_point_at_it():
    assert taught(question("red mat", PASSAGE, room=4, stride=2)) == [
        (0, 0),
        (0, 0),
        (4, 5),
        (0, 0),
    ]
    cut = question("on the", PASSAGE, room=4, stride=4)
    assert taught(cut) == [] and "no window holds" in notes(cut)
    assert taught(question({"text": [], "answer_start": []}, PASSAGE)) == [(0, 0)]
    with pytest.raises(PalmError, match=r"line 7.*no answer"):
        taught(question([{"answer": "cat"}], PASSAGE))


@pytest.mark.parametrize("unanswerable", [False, True])
def test_decoding_equals_brute_force(unanswerable):
    threshold = -3.0 * unanswerable
    target = Answers("answers", 3, 4, threshold, unanswerable)
    item, random = question(None, PASSAGE, room=5, stride=2), np.random.default_rng(0)
    abstained = 0
    for _ in range(100):
        outputs, best = noise(item, random), {}
        for window, output in zip(item.windows, outputs, strict=True):
            for first in range(3, len(window.ids) - 1):
                for last in range(first, min(first + 3, len(window.ids) - 1)):
                    span = window.offsets[first][0], window.offsets[last][1]
                    logit = output["start_logits"][first] + output["end_logits"][last]
                    best[span] = max(best.get(span, -np.inf), logit)
        ranked = sorted(best, key=best.get, reverse=True)[:4]
        null = min(output["start_logits"][0] + output["end_logits"][0] for output in outputs)
        total = np.exp(list(best.values())).sum() + unanswerable * np.exp(null)
        answer = target.decode(outputs, item)
        assert answer["n_best"] == [
            {
                "text": PASSAGE[start:end],
                "start": start,
                "end": end,
                "score": pytest.approx(np.exp(best[start, end]) / total, rel=1e-4),
            }
            for start, end in ranked
        ]
        abstains = unanswerable and null - best[ranked[0]] > threshold
        assert answer["text"] == ("" if abstains else answer["n_best"][0]["text"])
        abstained += abstains
    assert (0 < abstained < 100) == unanswerable


@pytest.mark.parametrize(("rows", "abstains"), [([], False), (["a"], False), (["a", []], True)])
def test_it_abstains_only_after_unanswerable_training_rows(rows, abstains):
    item = question(None, PASSAGE)
    outputs = noise(item, np.random.default_rng(0))
    outputs[0]["start_logits"][0] = 50
    assert (trained(Answers(), rows).decode(outputs, item)["text"] == "") == abstains


def test_an_empty_passage_gives_an_empty_answer():
    item = question(None, "")
    answer = trained(Answers(), []).decode(noise(item, np.random.default_rng(0)), item)
    assert answer == {"text": "", "start": 0, "end": 0, "score": 1.0, "n_best": []}


@pytest.mark.parametrize(
    ("golds", "guess", "exact", "f1"),
    [
        (("The Red mat.",), "red  mat", True, 1),
        (("blue rug", "red mat"), "a red old mat", False, 0.8),
        (("《北京大学》",), "北京大学。", True, 1),
        (("北京大学",), "北京", False, 2 / 3),
        (("1990年",), "1990", False, 2 / 3),
        ((), "", True, 1),
        ((), "cat", False, 0),
        (("cat",), "", False, 0),
    ],
)
def test_overlap(golds, guess, exact, f1):
    assert overlap(golds, guess) == (exact, pytest.approx(f1))
