import pytest
from hypothesis import given
from hypothesis import strategies as st

from palm.readers.splitting import count_tags, split_words


@pytest.mark.parametrize(
    ("text", "count", "words"),
    [
        ('"Don\'t go," (New-York)...', None, '"|Don\'t|go|,|"|(|New-York|)|...'),
        ("costs $3.50\u00a0or\t4", None, "costs|$3.50|or|4"),
        ("我在IBM，OK的2008年。", None, "我|在|IBM|，|OK|的|2008|年|。"),
        ("東京タワー 서울 에서", None, "東|京|タ|ワ|ー|서울|에서"),
        ("to St. Louis", 3, "to|St.|Louis"),
        ("to St. Louis", 4, "to|St|.|Louis"),
        ("在IBM", 4, "在|I|B|M"),
        ("在 IBM", 4, "在|I|B|M"),
        ("在 IBM", 5, "在| |I|B|M"),
    ],
)
def test_split(text, count, words):
    assert "|".join(text[start:end] for start, end in split_words(text, count)) == words


@given(st.text(st.characters() | st.sampled_from(" .(中\u3000\ufe0f")))
def test_words_are_in_order_and_hold_everything_but_spaces(text):
    words = [text[start:end] for start, end in split_words(text)]
    assert all(words)
    assert "".join(words) == "".join(text.split())


def test_only_tags_given_word_by_word_are_counted():
    assert [count_tags(cell) for cell in ("O B-x O", ["O", "O"], [0])] == [3, 2, 1]
    spans = ([{"start": 0, "end": 1}], [[0, 1, "x"]], '[{"start": 0, "end": 1}]', [], "", None)
    assert {count_tags(cell) for cell in spans} == {None}
