import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from palm.errors import PalmError
from palm.inference.tables import Destination

CLEAN = "label\ttext\nNA\tfine, truly\n1.0\tdull café\nno\tgood fun\n"
ROWS = [
    {"label": "NA", "text": "fine, truly"},
    {"label": "1.0", "text": "dull café"},
    {"label": "no", "text": "good fun"},
]
SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace("\t", ";"),
    "bars": CLEAN.replace("\t", "|"),
    "padded": CLEAN.replace("\t", "; "),
    "sep line": "sep=;\n" + CLEAN.replace("\t", ";"),
    "commas": CLEAN.replace("fine, truly", '"fine, truly"').replace("\t", ","),
    "excel's quotes": CLEAN.replace("fine, truly", '"fine, truly"'),
    "all quoted": '"' + CLEAN.rstrip().replace("\t", '"\t"').replace("\n", '"\n"') + '"',
    "title": "Reviews, May\t\n\t\n" + CLEAN,
    "comments": "# exported, today\n" + CLEAN,
    "group names": "Gold\tInput\n" + CLEAN,
    "blank rows": CLEAN.replace("\nno", "\n\n\t\n  \nno") + "\n\n",
    "trailing delimiter": CLEAN.replace("\n", "\t\n"),
    "spaces in the header": CLEAN.replace("label\ttext", " label \ttext "),
    "two files joined": CLEAN.replace("\nno", "\n\ufefflabel\ttext\nno"),
}


@pytest.mark.parametrize("name", ["a.tsv", "a.CSV", "a.txt"])
@pytest.mark.parametrize("variation", SAVED_AS)
def test_ordinary_variations_give_the_clean_rows(read, name, variation):
    assert read(name, SAVED_AS[variation]) == ROWS


def test_lines_are_the_files_own_and_skipped_ones_are_counted(read):
    rows = read("a.csv", 'Title\n\nlabel,text\na,"one\ntwo"\n\nb,three\n')
    assert [(row.line, row["text"]) for row in rows] == [(4, "one\ntwo"), (7, "three")]
    assert (rows.noted("above the header"), rows.noted("blank")) == (1, 1)


@given(
    texts=st.lists(st.text('ab ,;"\t\né', min_size=1).map("x{}".format), min_size=1),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_reads_back(read, texts, delimiter, quoting):
    file = io.StringIO()
    table = [["label", "text"], *(["y", text] for text in texts)]
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(table)
    assert [row["text"] for row in read("a.csv", file.getvalue(), quoting=True)] == texts
    if delimiter == ",":
        assert [row["text"] for row in read("a.csv", file.getvalue())] == texts


def test_valid_csv_is_csv_even_where_its_lines_look_like_rows(read):
    rows = read("a.csv", 'text,label\n"one, two\n",a\n"open,b\nclosed",c\n')
    assert [row["text"] for row in rows] == ["one, two\n", "open,b\nclosed"]
    assert rows.noted("look like a row") == 1


def test_spaces_around_quotes_long_cells_and_carriage_returns(read):
    long = "a" * 200_000
    rows = read("a.csv", f'label,text\nx, "b, c" \n"y",d\re\nz,"{long}"\n')
    assert [row["text"] for row in rows] == ["b, c", "d\re", long]


@pytest.mark.parametrize(
    "texts",
    [
        ['"never closed', "next", "last"],
        ['"opens here', "between", 'closes here"'],
        ['"A whole quotation."', 'he said "no"'],
        ['"Yes" or "no"', 'a 5" disk'],
    ],
)
def test_stray_quotes_in_tsv_are_text(read, texts):
    rows = read("a.tsv", "label\ttext\n" + "".join(f"x\t{text}\n" for text in texts))
    assert [row["text"] for row in rows] == texts


def test_tsv_from_a_spreadsheet_is_unquoted_however_late_its_first_quote(read):
    content = "label\ttext\n" + "x\tplain\n" * 50_000 + 'x\t"say ""no""\nnow"\nx\t"a\tb"\n'
    assert [row["text"] for row in read("a.tsv", content)[-2:]] == ['say "no"\nnow', "a\tb"]


def test_quotes_that_read_both_ways_are_kept_and_reported(read):
    content = 'label\ttext\nx\t"Hello"\ny\tthere\n'
    rows = read("a.tsv", content)
    assert (rows[0]["text"], rows.noted("reader.quoting")) == ('"Hello"', 1)
    assert read("a.tsv", content, quoting=True)[0]["text"] == "Hello"
    assert not read("a.tsv", content, quoting=False).source.notes


def test_a_stray_quote_in_csv_swallows_nothing(read):
    rows = read("a.csv", 'label,text\nx,"open\ny,next\nz,"a, b"\n')
    assert [row["text"] for row in rows] == ['"open', "next", "a, b"]
    assert rows.noted("stray quote") == 1


def test_one_column_keeps_its_commas_and_on_request_its_blanks(read):
    content = 'Text\none, two\n\n"three, four"\n'
    assert [row["Text"] for row in read("a.csv", content)] == ["one, two", "three, four"]
    assert read("a.csv", content, keep_blank=True)[1] == {"Text": ""}


def test_columns_name_a_file_without_a_header_or_replace_one(read):
    body = CLEAN.partition("\n")[2]
    assert read("a.tsv", body, columns=["label", "text"]) == ROWS
    assert read("a.tsv", CLEAN, columns=["label", "text"]) == ROWS
    assert read("a.tsv", "a\ta\n" + body, columns=["label", "text"], header_line=1) == ROWS


def test_columns_of_one_name_are_numbered_and_jiras_are_gathered(read):
    content = "{},Labels,Labels,Body\nA-1,a,b,so\nA-2,,b,and so\nA-3,,,thus\n"
    assert list(read("a.csv", content.format("id"))[0])[1:3] == [
        "Labels (1 of 2)",
        "Labels (2 of 2)",
    ]
    rows = read("a.csv", content.format("Issue key"), expect=["Body", "Labels"])
    assert [row["Labels"] for row in rows] == [["a", "b"], ["b"], ""]
    with pytest.raises(PalmError, match="both named 'Labels'"):
        read("a.csv", content.format("id"), expect=["Labels"])


@pytest.mark.parametrize("name", ["Nr.", "Ref. No.", "Lfd. Nr."])
def test_an_abbreviation_is_a_name_and_no_sentence(read, name):
    rows = read("a.csv", f"Q1;;;\n;;;\n{name};Satz;;\n1;so, ja;;\n2;nein, nie;;\n")
    assert rows == [{name: "1", "Satz": "so, ja"}, {name: "2", "Satz": "nein, nie"}]


def test_columns_need_not_name_a_spreadsheets_empty_ones(read):
    rows = read("a.csv", "so, ja;gut;;\nnie;schlecht;;\n", columns=["text", "label"])
    assert [row["text"] for row in rows] == ["so, ja", "nie"]


def test_expected_names_find_the_header(read):
    content = "Exported\ttoday\nUrteil\tSatz\ngut\tsehr schön\n"
    assert read("a.tsv", content, expect=["satz"]) == [{"Urteil": "gut", "Satz": "sehr schön"}]


def test_a_label_that_is_a_usual_name_is_no_header(read):
    assert len(read("a.tsv", "kind\tbody\nquestion\twhy so\ncomment\tjust so\n")) == 2


def test_a_last_row_of_totals_is_skipped_but_the_word_is_not(read):
    rows = read("a.csv", "text,label,score\nTotal,,1\nfine,pos,2\nTotal,,3\n\n")
    assert ([row.line for row in rows], rows.noted("totals")) == ([2, 3], 1)


def test_a_missing_last_label_is_empty_and_counted(read):
    rows = read("a.tsv", "text\tlabel\nso good\tpos\nnot judged\n")
    assert (rows[1], rows.noted("too few")) == ({"text": "not judged", "label": ""}, 1)


def test_palm_tagging_cells_are_lists_even_of_one_word(read):
    rows = read("a.tsv", "text_a\tlabel\nhi\tO\nto\x02rome\x02\tO\x02B-city\x02\n")
    assert [list(row.values()) for row in rows] == [
        [["hi"], ["O"]],
        [["to", "rome"], ["O", "B-city"]],
    ]


@pytest.mark.parametrize(
    ("numbers", "mark"),
    [
        ("2,5 1,250", ","),
        ("1.234,5 7", ","),
        ("2.5 1,250", "."),
        ("1,250 3", None),
        ("1,5 1.5", None),
    ],
)
def test_the_decimal_mark_is_set_only_where_the_file_settles_it(read, numbers, mark):
    content = "text;score\n" + "".join(f"a b;{number}\n" for number in numbers.split())
    assert read("a.csv", content).source.decimal == mark
    assert read("a.csv", content, decimal=",").source.decimal == ","


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label,text\na,b\nc,d,e\n", "line 3: expected 2 cells.*found 3.*reader.delimiter"),
        ("label\ttext\na\tbroken\nline\n", "line 3: expected 2 cells.*found 1"),
        ("label,text,Text\na,b,c\n", "line 1: columns 2 and 3 are both named 'Text'"),
        ("pos\tgood\nneg\tbad\npos\tfine\n", "line 1: .*not a header.*reader.columns"),
        ('label,text\na,"open, still\n', "line 2: .*not closed.*reader.quoting"),
        ("label,text\n", "has no rows"),
    ],
)
def test_mistakes_name_the_line_and_the_key(read, content, message):
    with pytest.raises(PalmError, match=message):
        read("a.csv", content)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_what_palm_escapes_for_spreadsheets_reads_back_equal(read, tmp_path, name):
    rows = [{"id": "-Nx9", "text": "hi;=1+1;"}, {"id": "'-", "text": "'tis\n=so"}]
    Destination(tmp_path / name).write(rows)
    assert read(name, (tmp_path / name).read_bytes()) == rows
    assert read("a.csv", "id,text\n1,'-' is a dash\n")[0]["text"] == "'-' is a dash"


@pytest.mark.parametrize("header", ["# text,label", "#text,label", "# columns: text,label"])
def test_a_header_may_be_written_as_a_comment(read, header):
    assert read("a.csv", f"{header}\nso nice,good\n") == [{"text": "so nice", "label": "good"}]
