from itertools import pairwise

import pytest

import palm
from palm.data.row import Row, Source
from palm.targets.extractions import search
from tests import tiny
from tests.targets.examples import notes, random_outputs

SPANS = [[7, 15, "city"], [0, 3, "act"], [0, 15, "trip"]]
ROW = {"text": "fly to new york now", "label": SPANS, "links": [[1, 0, "to"], [2, 0, "ends"]]}
ACT, CITY, TRIP = ("act", 0, 3), ("city", 7, 15), ("trip", 0, 15)


@pytest.fixture
def read(tmp_path):
    def read(row, train=ROW, max_length=128, **options):
        target = palm.Extractions(**{"relations": "links", **options})
        reader = tiny.reader(tmp_path, max_length=max_length)
        reader.bind({"facts": target})
        target.observe(Row(train, Source("train"), 1))
        target.settle()
        [example] = reader.encode([Row(row, Source("data"), 7)])
        return target, example, target.gold(example)

    return read


def answer_of(spans, relations):
    return {
        "spans": [{"label": k, "start": s, "end": e, "score": 0.9} for k, s, e in spans],
        "relations": [{"head": h, "tail": t, "label": k, "score": 0.8} for h, t, k in relations],
    }


def test_scores_as_counted_by_hand(read):
    target, example, gold = read(ROW)
    # One right relation; one the wrong way round; one whose head has the wrong type.
    spans = [ACT, ("act", 0, 15), CITY, ("city", 16, 19)]
    answer = answer_of(spans, [(0, 2, "to"), (2, 0, "to"), (1, 2, "ends")])
    assert target.score([gold], [answer]) == pytest.approx(
        {"f1": 4 / 7, "precision": 2 / 4, "recall": 2 / 3, "mean_f1": (4 / 7 + 2 / 5) / 2}
        | {"relation_f1": 2 / 5, "relation_precision": 1 / 3, "relation_recall": 1 / 2}
    )
    assert [right for _, right in target.pair_scores(gold, answer)] == [1, 0, 1, 0, 1, 0, 0]
    assert {("trip", "act"), ("→ to", "→ to"), ("→ ends", None)} < {
        *target.pair_labels(gold, answer)
    }
    [mistake] = target.find_mistakes(gold, answer, example, None)
    assert mistake.gold == ["fly to new york → trip", "fly to new york → ends → new york"]


def test_a_row_without_relations_counts_for_spans_alone(read):
    target, example, gold = read(ROW | {"links": None})
    answer = answer_of([ACT, CITY, TRIP], [(0, 1, "to")])
    scores = target.score([gold, read(ROW)[2]], [answer, answer])
    assert (scores["f1"], scores["relation_precision"]) == (1, 1)
    assert target.encode(gold, example)[0]["related"] == palm.IGNORE
    assert "no 'links', which count for spans alone" in notes(example)


def test_every_form_reads_alike(read):
    doccano = {
        "label": [
            {"id": 40 - at, "start_offset": start, "end_offset": end, "label": label}
            for at, (start, end, label) in enumerate(SPANS)
        ],
        "links": [
            {"id": 1, "from_id": 39, "to_id": 40, "type": "to"},
            {"id": 2, "from_id": 38, "to_id": 40, "type": "ends"},
        ],
    }
    named = {"links": [{"head": h, "tail": t, "label": label} for h, t, label in ROW["links"]]}
    in_cells = {"label": str(SPANS), "links": str(named["links"])}
    gold = read(ROW)[2]
    assert gold.links == {(ACT, CITY, "to"), (TRIP, CITY, "ends")}
    assert [read(ROW | form)[2] for form in (doccano, named, in_cells)] == [gold] * 3


def test_arrays_count_sorted_spans_and_a_windows_words(read):
    target, example, gold = read(ROW)
    [arrays] = target.encode(gold, example)
    assert (target.labels, target.relation_labels) == (["act", "city", "trip"], ["ends", "to"])
    assert arrays["spans"].tolist() == [[0, 0, 0], [0, 3, 2], [2, 3, 1]]
    assert arrays["relations"].tolist() == [[0, 2, 1], [1, 2, 0]]
    assert not notes(example)


def test_a_relation_needs_one_window_that_holds_both_spans(read):
    spans = [[2 * word, 2 * word + 1, "act"] for word in (0, 3, 5)]
    row = {"text": "a " * 8, "label": spans, "links": [[0, 2, "to"], [2, 1, "to"]]}
    target, example, gold = read(row, max_length=6)
    taught = [arrays["relations"].tolist() for arrays in target.encode(gold, example)]
    assert (taught, len(gold.links)) == ([[], [[1, 0, 1]], []], 2)
    assert "relations that no window holds" in notes(example)


def test_renaming_keeps_relations_on_their_spans(read):
    row = ROW | {"label": [[16, 19, "time"], *SPANS], "links": [[2, 1, "to"], [0, 1, "to"]]}
    _, example, gold = read(row, rename={"time": None, "to": "towards"})
    assert gold.links == {(ACT, CITY, "towards")}
    assert "dropped with it" in notes(example)


@pytest.mark.parametrize(
    ("change", "options", "note"),
    [
        ({}, {"max_span_length": 3}, "more words than `max_span_length`"),
        ({"links": [[0, 0, "to"]]}, {}, "a span to itself"),
        ({"links": [[0, 1, "to"]] * 2}, {}, "relations given twice"),
        ({"links": [[0, 1, "from"]]}, {}, "the head lacks, counted as a miss, 'from'"),
        ({"links": [{"head": 0, "tail": 1}]}, {}, "no label, called 'related'"),
        ({"links": [{"head": 8, "tail": 1, "spans": "other"}]}, {}, "not those of 'label'"),
    ],
)
def test_what_cannot_be_taught_is_counted(read, change, options, note):
    assert note in notes(read(ROW | change, **options)[1])


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ([[0, 3, "to"]], "not there. The row has 3"),
        ([[-1, 0, "to"]], "not there"),
        ([{"from_id": 1, "to_id": 2, "type": "to"}], "is no relation"),
        ("to", "is no relation"),
    ],
)
def test_bad_relations_are_named(read, links, message):
    with pytest.raises(palm.PalmError, match=f"data, line 7: .*{message}"):
        read(ROW | {"links": links})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relations": "lnks"}, "no training row has a relation in 'lnks'"),
        (
            {"relation_labels": ["to"]},
            "'ends' in 'links' is not among the head's `relation_labels`",
        ),
        ({"relation_labels": "to"}, "Give a list"),
        ({"overlaps": ["nestd"]}, "nested"),
        ({"threshold": 1}, "between 0 and 1"),
    ],
)
def test_bad_options_are_named(read, options, message):
    with pytest.raises(palm.PalmError, match=message):
        read(ROW, **options)


def test_answers_overlap_only_as_the_training_spans_do(read):
    def overlap(**options):
        target, example, _ = read({"text": "a " * 30}, **options)
        spans = target.decode(random_outputs(target, example), example)["spans"]
        return any(one["end"] > other["start"] for one, other in pairwise(spans))

    flat = ROW | {"label": SPANS[:2], "links": [[1, 0, "to"]]}
    assert (overlap(), overlap(train=flat), overlap(train=flat, overlaps="nested")) == (1, 0, 1)


def test_a_wild_head_gives_a_bounded_answer_within_windows(read):
    everything = {"overlaps": ["same", "crossing"], "threshold": 0.01}
    target, example, _ = read({"text": "a " * 200}, max_length=12, **everything)
    answer = target.decode(random_outputs(target, example), example)
    spans = answer["spans"]
    assert 200 < len(spans) <= 800 and 200 < len(answer["relations"]) <= 800
    windows = [window.held_words for window in example.windows]
    for relation in answer["relations"]:
        ends = [
            spans[relation[side]][at] // 2 for side in ("head", "tail") for at in ("start", "end")
        ]
        assert any(min(ends) in words and max(ends) in words for words in windows)


def test_a_space_before_punctuation_changes_no_score(read):
    """Many corpora have such spaces, and the text that a model then gets does not."""
    target, spaced, _ = read({"text": "fly to rome , oslo ."})
    outputs = random_outputs(target, spaced)
    scores = [
        [span["score"] for span in target.decode(outputs, example)["spans"]]
        for example in (spaced, read({"text": "fly to rome, oslo."})[1])
    ]
    assert scores[0] and scores[0] == scores[1]


def test_relations_that_differ_only_by_case_are_named(read):
    row = ROW | {"links": [[1, 0, "to"], [2, 0, "To"]]}
    [note] = read(row, train=row)[1].row.source.notes
    assert note.endswith("by case or spacing alone, 'to' beside 'To'")


def test_a_long_row_searched_in_parts_gives_the_answer_of_one_search(read, monkeypatch):
    row = {"text": "fly to new york now " * 60}
    target, example, _ = read(row, max_length=16, threshold=0.9)
    target.overlaps, outputs = set(), random_outputs(target, example)
    tables = {n: outputs[0][n] for n, a in target.output_attrs.items() if "batch" not in a.shape}
    outputs = [window | tables for window in outputs]
    monkeypatch.setattr(search, "_MOST_A_WORD", 1000)
    answers = []
    for windows in (3, 1000):
        monkeypatch.setattr(search, "WINDOWS_AT_ONCE", windows)
        answer = target.decode(outputs, example)
        answers.append([[{**one, "score": 0} for one in found] for found in answer.values()])
    assert answers[0] == answers[1] and min(map(len, answers[0])) > 20
