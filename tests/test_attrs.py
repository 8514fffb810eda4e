import pytest

import palm
from palm.attrs import Attr, check_attrs
from tests import tiny


def test_needs_merge_into_what_is_given():
    given = {"x": Attr(("batch", 8)), "unused": Attr((1,))}
    needs = {"a": {"x": Attr(("batch", -1))}, "b": {"x": Attr((-1, 8))}}
    assert check_attrs(needs, {"giver": given}) == {"x": given["x"]}


def test_every_conflict_names_both_sides():
    needs = {"Head 'a'": {"x": Attr((4,)), "poled": Attr((1,))}, "Head 'b'": {"x": Attr((8,))}}
    with pytest.raises(palm.PalmError) as raised:
        check_attrs(needs, {"the backbone": {"x": Attr((8,)), "pooled": Attr((1,))}})
    first, second, third = str(raised.value).splitlines()
    assert first == "Head 'a' needs 'x' as float32[4], but the backbone gives float32[8]."
    assert "Did you mean 'pooled'?" in second
    assert third == "Head 'b' needs 'x' as float32[8], but Head 'a' needs it as float32[4]."


def test_a_trainer_checks_before_the_first_step(tmp_path):
    head = palm.Classify("intent")
    head.inputs = {"pooled": Attr(("batch", 768))}
    with pytest.raises(palm.PalmError, match=r"Head 'wide' needs.*768.*backbone gives.*32"):
        palm.Trainer(tiny.backbone(), tiny.task(tmp_path, heads={"wide": head}))


@pytest.mark.parametrize(
    ("options", "message"), [({"vocab_size": 9}, "vectors for 9"), ({"max_positions": 8}, "only 8")]
)
def test_a_reader_must_fit_the_backbone(tmp_path, options, message):
    with pytest.raises(palm.PalmError, match=message):
        palm.Trainer(tiny.backbone(**options), tiny.task(tmp_path))
