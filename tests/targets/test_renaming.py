import pytest

from palm.errors import PalmError
from palm.targets import Classes, LabelSets, Matches, Tags
from tests.targets.examples import example, notes, trained


@pytest.mark.parametrize("kind", [Classes, Matches])
def test_classes_swap_merge_and_drop(kind):
    target = trained(kind(rename={"a": "b", "b": "a", 1: "a", "x": None}), ["a", "b", "1.0", "x"])
    target = kind(**target.options())
    assert target.labels == ["a", "b"]
    items = [example(cell) for cell in ("a", "b", 1, "x")]
    assert [target.gold(item) for item in items] == ["b", "a", "a", None]
    assert "labels 'x' in 'label', dropped by `rename`: 1" in notes(items[3])


def test_a_set_keeps_its_other_labels():
    target = trained(LabelSets(rename={"a": "b", "x": None}), ["a,b", "c,x"])
    golds = [target.gold(example(cell)) for cell in ("a,b", "c,x", "x")]
    assert target.labels == ["b", "c"] and golds == [{"b"}, {"c"}, set()]


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ("B-a B-b B-x I-x", "B-b B-b O O"),
        ("I-a I-b I-x I-x", "I-b B-b O O"),
        ([[0, 1, "a"], [2, 3, "b"], [4, 7, "x"]], "B-b B-b O O"),
    ],
)
def test_entities_are_renamed_by_type_and_stay_apart(cell, tags):
    target, item = trained(Tags(rename={"a": "b", "x": None}), [cell]), example(cell, "k l m n")
    gold = target.gold(item)
    assert gold.tags == tags.split() and gold.spans == {("b", 0, 1), ("b", 2, 3)}
    assert "'x' in 'label', dropped by `rename`: 1 " in notes(item)


def test_an_old_name_that_no_row_has_is_told():
    target = trained(Classes(rename={"god": "fine", "bad": "poor"}), ["good", "bad"])
    [warning] = target.unused_renames()
    assert "'god'" in warning and "good" in warning


@pytest.mark.parametrize("rename", [["a"], {"a": ["b"]}, {"a": ""}, {1: "a", "1.0": "b"}])
def test_a_bad_rename_is_refused(rename):
    with pytest.raises(PalmError, match="`rename`"):
        Classes(rename=rename)
