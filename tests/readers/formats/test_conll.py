import pytest

from palm.errors import PalmError

CLEAN = "#1\tO\nRome\tB-LOC\n\n#\tO\n\xa0\tO\n"
ROWS = [
    {"tokens": ["#1", "Rome"], "tags": ["O", "B-LOC"]},
    {"tokens": ["#", "\xa0"], "tags": ["O"] * 2},
]


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\t", " "),
        CLEAN.replace("\n", " \r\n"),
        CLEAN.replace("\n\n", "\n\t\n\n"),
        "-DOCSTART- -X- -X- O\n\n" + CLEAN,
        "# id = 1\n" + CLEAN,
    ],
)
def test_variations_give_the_same_sentences(read, name, content):
    assert read(name, content) == ROWS


def test_middle_columns_are_numbered_or_named(read):
    content = "-DOCSTART- -X- O\n\nEU NNP B-ORG\nrejects VBZ O\n"
    rows = read("a.txt", content)
    assert (rows[0]["column_2"], rows[0].line, rows.noted("DOCSTART")) == (["NNP", "VBZ"], 3, 1)
    assert read("a.txt", content, columns=["w", "pos", "ner"])[0]["ner"] == ["B-ORG", "O"]


def test_words_alone_can_be_read_for_prediction(read):
    assert read("a.conll", "to\nRome\n\nhi\n") == [{"tokens": ["to", "Rome"]}, {"tokens": ["hi"]}]


def test_a_word_without_its_tag_is_refused(read):
    with pytest.raises(PalmError, match="line 3: expected 2 columns"):
        read("a.conll", "a O\nb O\nc\n")


def test_conllu_keeps_words_and_counts_the_rest(read):
    words = [("1-2", "don't", "_"), ("1", "do", "AUX"), ("2", "n't", "PART"), ("2.1", "go", "VERB")]
    lines = [f"{index}\t{word}\t_\t{tag}" + "\t_" * 6 for index, word, tag in words]
    rows = read("a.txt", "\n".join(["# text = don't", *lines]))
    assert [(row["tokens"], row["upos"]) for row in rows] == [(["do", "n't"], ["AUX", "PART"])]
    assert rows.noted("multiword") == 2


@pytest.mark.parametrize("name", ["a.conll", "a.conllup", "a.txt"])
@pytest.mark.parametrize(
    "content",
    [
        "# global.columns = ID NER FORM\n# text = to Rome\n1\tO\t#\n2\tB-LOC\tRome\n",
        "# columns: word, ner\n\n# O\nRome B-LOC\n",
        "#token\tner\n#\tO\nRome\tB-LOC\n",
    ],
)
def test_a_comment_may_name_the_columns(read, name, content):
    assert read(name, content) == [{"tokens": ["#", "Rome"], "ner": ["O", "B-LOC"]}]
