import pytest

from palm.datasets.duplicates import text_key


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Where's my e-mail?", "wheres  my email!!~", True),
        ("don't go", ["do", "n't", "go", "."], True),
        ("caf\u00e9 \uff21", "cafe\u0301 a", True),
        ("很好。", "很好", True),
        ("order 12", "order 13", False),
        ("की", "का", False),
        ("service 😀", "service 😡", False),
        (":)", ":(", False),
    ],
)
def test_near_duplicates_differ_only_in_form(one, other, same):
    assert (text_key(one) == text_key(other)) == same
