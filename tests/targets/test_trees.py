import numpy as np
import pytest

import palm
from palm.data.row import Row, Source
from palm.targets.trees import target as trees
from tests import tiny
from tests.targets.examples import notes, random_outputs
from tests.targets.test_spanning_tree import is_tree

ROW = {
    "text": "i want a trip to rome",
    "head": ["2", "0", "4", "2", "6", "4"],
    "deprel": ["nsubj", "root", "det", "obj", "case", "nmod:to"],
}


@pytest.fixture
def read(tmp_path):
    def read(row, max_length=128, **options):
        target, reader = palm.Trees(**options), tiny.reader(tmp_path, max_length=max_length)
        reader.bind({"tree": target})
        target.observe(Row(ROW, Source("train"), 1))
        target.settle()
        [example] = reader.encode([Row(row, Source("data"), 7)])
        return target, example, target.gold(example)

    return read


def test_scores_as_counted_by_hand(read):
    target, example, gold = read(ROW)
    # Right; right; a wrong head; a wrong label; both wrong; right, as subtypes are ignored.
    answer = {
        "heads": [2, 0, 2, 2, 4, 4],
        "relations": ["nsubj", "root", "det", "iobj", "mark", "nmod:poss"],
    }
    assert target.score([gold], [answer]) == {"las": 3 / 6, "uas": 4 / 6}
    short = read({"text": "fly !", "head": [0, 1], "deprel": "root punct"})[2]
    right = {"heads": [0, 1], "relations": ["root", "punct"]}
    # By word and not by sentence, punctuation included.
    assert target.score([gold, short], [answer, right]) == {"las": 5 / 8, "uas": 6 / 8}
    assert sum(ours == theirs for ours, theirs in target.pair_labels(gold, answer)) == 3
    [mistake] = target.find_mistakes(gold, answer, example, None)
    assert (mistake.size, mistake.gold[0]) == (3, "a → det of trip (4)")
    assert mistake.predicted[0] == "a → det of want (2)"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"head": [2, 0, 4, 2, 7, 4]}, "word 5 has 7 in 'head'"),
        ({"head": [1, 0, 4, 2, 6, 4]}, "word 1 has 1 in 'head'"),
        ({"head": [2, -1, 4, 2, 6, 4]}, "word 2 has -1"),
        ({"head": [2, 0]}, "6 relations in 'deprel' but 2 heads"),
        ({"text": "i want it"}, "3 words but 6 relations"),
    ],
)
def test_bad_rows_are_named(read, change, message):
    with pytest.raises(palm.PalmError, match=f"data, line 7: .*{message}"):
        read(ROW | change)


@pytest.mark.parametrize(
    ("heads", "note"),
    [("2 0 4 0 6 4", "several roots"), ("2 0 4 6 6 4", "a cycle"), ("2 0 _ 2 6 4", "skipped")],
)
def test_odd_trees_are_counted(read, heads, note):
    target, example, gold = read(ROW | {"head": heads})
    assert note in notes(example)
    assert (target.encode(gold, example)[0]["heads"] >= 0).sum() == 6 - heads.count("_")


def test_a_file_with_blank_fields_is_not_annotated(read):
    assert read(ROW | {"head": ["_"] * 6, "deprel": ["_"] * 6})[2] is None


def test_a_window_teaches_the_arcs_that_it_holds(read):
    row = {"text": "a " * 8, "head": [0, 1, 2, 3, 4, 5, 6, 1], "deprel": ["root"] + ["det"] * 7}
    target, example, gold = read(row, max_length=6)
    none = palm.IGNORE
    heads = [arrays["heads"][1:-1].tolist() for arrays in target.encode(gold, example)]
    assert heads == [[0, 0, 1, 2], [none, 0, 1, 2], [none, 0, 1, none]]
    assert "arcs that no window holds, left out of training but still scored: 1 " in notes(example)


@pytest.mark.parametrize("count", [1, 2, 9, 50, 130])
def test_any_outputs_give_one_tree_with_one_root(read, monkeypatch, count):
    monkeypatch.setattr(trees, "MOST_WORDS", 50)
    target, example, _ = read({"text": "a " * count}, max_length=16)
    answer = target.decode(random_outputs(target, example), example)
    heads = np.array(answer["heads"])
    assert is_tree(np.where(heads, heads - 1, np.arange(count)))
    assert [name == "root" for name in answer["relations"]] == list(heads == 0)
    assert ("parsed in parts" in notes(example)) == (count > 50)
