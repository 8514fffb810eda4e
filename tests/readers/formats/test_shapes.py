"""Each tool's export as ordinary rows."""

import io
import json

import pytest

from palm.data.row import Source
from palm.errors import PalmError
from palm.readers.formats import read_rows

OSLO = {"start": 3, "end": 7, "text": "Oslo", "label": "LOC"}


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


def column(rows, name):
    return [row.get(name) for row in rows]


def task(*annotations, **more):
    return {"id": 1, "data": {"text": "to Oslo"}, "annotations": list(annotations), **more}


def choice(*labels, **more):
    result = {"from_name": "mood", "type": "choices", "value": {"choices": list(labels)}}
    return {"result": [result], **more}


@pytest.mark.parametrize("write", [json.dumps, lambda tasks: lines(*tasks)])
def test_label_studio_uses_one_annotation_that_was_not_cancelled(read, write):
    tasks = [
        task(choice("x", was_cancelled=True)),
        task(choice("new", updated_at="2025-02"), choice("old", updated_at="2025-01")),
        task(choice("true", ground_truth=True), choice("later")),
        task(choice("kept"), choice("x", was_cancelled=True)),
        task(predictions=[choice("guess")]),
        task(choice("a", "b")),
    ]
    rows = read("a.json", write(tasks))
    assert column(rows, "mood") == [None, ["new"], ["true"], ["kept"], None, ["a", "b"]]
    assert (rows.noted("skipped"), rows.noted("several")) == (2, 2)


def test_label_studio_gives_spans_relations_and_ratings(read):
    def span(id, **value):
        return {"id": id, "from_name": "ner", "type": "labels", "value": value}

    results = [
        span("a", start=0, end=2, text="to", labels=["WAY"]),
        span("b", start=3, end=7, text="Oslo", labels=["LOC"]),
        {"type": "relation", "from_id": "b", "to_id": "a", "labels": ["by"]},
        {"from_name": "stars", "type": "rating", "value": {"rating": 4}},
        {"from_name": "remark", "type": "textarea", "value": {"text": ["hm"]}},
    ]
    empty, full = rows = read(
        "a.json", json.dumps([task({"result": []}), task({"result": results})])
    )
    assert (empty["ner"], empty["stars"]) == ([], None)
    assert (full["ner"][1], full["stars"], rows.noted("textarea")) == (OSLO, 4, 1)
    assert full["relations"] == [{"head": 1, "tail": 0, "label": "by", "spans": "ner"}]


def test_label_studios_csv_holds_json_in_cells(read):
    span = '"[{""start"": 3, ""end"": 7, ""text"": ""Oslo"", ""labels"": [""LOC""]}]"'
    rows = read(
        "a.csv",
        "annotation_id,annotator,lead_time,text,ner,mood\n"
        f'1,1,2.0,to Oslo,{span},"yes, sure"\n'
        '2,1,2.0,hello,,"{""choices"": [""a"", ""b""]}"\n'
        ",,,not done,,\n",
    )
    assert column(rows, "ner") == [[OSLO], [], None]
    assert column(rows, "mood") == [["yes, sure"], ["a", "b"], None]


def test_prodigy_keeps_the_labels_of_accepted_rows(read):
    rows = read(
        "a.jsonl",
        lines(
            {"text": "to Oslo", "spans": [OSLO], "answer": "reject"},
            {"text": "to Oslo", "spans": [OSLO], "answer": "accept"},
            {"text": "hello", "_view_id": "ner_manual", "answer": "accept"},
            {"text": "hello", "accept": ["a"], "answer": "ignore"},
            {"text": "hello", "accept": ["a"], "answer": "accept"},
        ),
    )
    assert column(rows, "spans") == [None, [OSLO], [], None, None]
    assert (column(rows, "accept")[3:], rows.noted("rejected")) == ([None, ["a"]], 2)
    rejected = {"text": "to Oslo", "spans": [OSLO], "answer": "reject"}
    assert read("a.jsonl", lines(rejected), shape="as-written") == [rejected]


def test_a_no_to_prodigys_question_is_a_label(read):
    asked = {"text": "hi", "label": "SPAM", "_task_hash": 1}
    rows = read("a.jsonl", lines(*({**asked, "answer": a} for a in ("accept", "reject", "ignore"))))
    assert (column(rows, "SPAM"), column(rows, "label")) == (
        [True, False, None],
        ["SPAM", None, None],
    )


def test_a_list_of_one_choice_suits_a_head_that_takes_one(read):
    pairs = [["a", {"cats": {"x": 1, "y": 0}}], ["b", {"cats": {"x": False, "y": False}}]]
    assert column(read("a.json", json.dumps(pairs)), "cats") == [["x"], []]
    rows = read("a.json", json.dumps(pairs), single=["cats"])
    assert (column(rows, "cats"), rows.noted("no choice")) == (["x", None], 1)


RASA = {
    "a.yml": """nlu:
- synonym: x
  examples: |
    - y
- intent: no
  examples: |
    - to [Oslo](LOC)
    - to [Oslo](LOC:oslo)
    - to [Oslo]{"entity": "LOC", "value": "oslo"}
- intent: no
  examples:
  - text: |
      to [Oslo][{"entity": "LOC"}]
    metadata: {a: b}
""",
    "a.md": "## synonym:x\n- y\n\n## intent:no\n" + "- to [Oslo](LOC) <!-- a remark -->\n" * 4,
}


@pytest.mark.parametrize(("name", "line"), [("a.yml", 7), ("a.md", 5)])
def test_rasas_markup_becomes_spans(read, name, line):
    rows = read(name, RASA[name])
    assert rows == [{"text": "to Oslo", "intent": "no", "entities": [OSLO]}] * 4
    assert (rows[0].line, rows.noted("synonyms")) == (line, 1)


def test_rasas_json_does_not_take_a_synonym_for_the_text(read):
    entity = {"start": 3, "end": 7, "entity": "LOC", "value": "the capital"}
    examples = [{"text": "to Oslo", "intent": "go", "entities": [entity]}, {"text": "hi"}]
    rows = read("a.json", json.dumps({"rasa_nlu_data": {"common_examples": examples}}, indent=1))
    assert column(rows, "entities") == [[{"start": 3, "end": 7, "label": "LOC"}], []]


def test_fasttexts_labels_stand_anywhere(read):
    rows = read(
        "a.txt", "__label__a __label__b one, two\n__label__1 , three\nfour\t__label__a\nfive"
    )
    assert column(rows, "text") == ["one, two", "three", "four", "five"]
    assert column(rows, "label") == [["a", "b"], ["1"], ["a"], None]


def test_a_first_word_is_a_label_only_if_the_model_knows_it(read):
    keys = {"shape": "label-first", "labels": {"ASK"}}
    assert read("a.txt", "ASK how so", **keys) == [{"label": "ASK", "text": "how so"}]
    assert read("a.txt", "how so", **keys) == [{"text": "how so"}]


def test_a_sentence_may_be_named_on_its_first_word_alone(read):
    content = "Sentence #,Word,Tag\nSentence: 1,to,O\n,Oslo,B-LOC\nSentence: 2,NA,O\n"
    rows = read("a.csv", content, shape="word-per-row")
    assert (column(rows, "Word"), rows[1].line) == ([["to", "Oslo"], ["NA"]], 4)


def test_numpys_lists_are_not_run_together(read):
    rows = read("a.csv", 'tokens,tags\n"[\'it\' ""\'s""\n \',\']",[0 1 0]\n[deleted],O\n')
    assert rows[0] == {"tokens": ["it", "'s", ","], "tags": [0, 1, 0]}
    assert rows[1]["tokens"] == "[deleted]"


def test_marks_in_columns_or_in_a_list(read):
    rows = read("a.csv", "text,a,b\nx,1,0\ny,0.0,0.0\nz,-1,-1\nw,TRUE,1\n", marks=["a", "b"])
    assert column(rows, "labels") == [["a"], [], None, ["a", "b"]]
    assert read("a.csv", 'text,y\nx,"[0, 1]"\n', marks=["a", "b"])[0]["y"] == ["b"]
    with pytest.raises(PalmError, match="line 2: 'b' must be 0 or 1"):
        read("a.csv", "text,a,b\nx,1,2\n", marks=["a", "b"])


def test_parquet_names_its_classes_when_asked(read):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    features = {
        "label": {"names": ["bad", "good"], "_type": "ClassLabel"},
        "tags": {"feature": {"names": ["O", "B-LOC"], "_type": "ClassLabel"}, "_type": "Sequence"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file = io.BytesIO()
    parquet.write_table(
        pyarrow.table({"label": [1, -1], "tags": [[0, 1], []]}, metadata=metadata), file
    )
    assert column(read("a", file.getvalue()), "label") == [1, None]
    rows = read("a", file.getvalue(), shape="huggingface")
    assert rows == [{"label": "good", "tags": ["O", "B-LOC"]}, {"label": None, "tags": []}]


def test_parallel_files_must_have_the_same_lines(tmp_path):
    for name, text in {"seq.in": "to Oslo\n", "seq.out": "O B-LOC \n", "label": "go\n"}.items():
        (tmp_path / name).write_text(text)
    rows = list(read_rows(Source(str(tmp_path))))
    assert rows == [{"tokens": ["to", "Oslo"], "tags": ["O", "B-LOC"], "label": "go"}]
    (tmp_path / "seq.in").write_text("to Oslo\nhi\n")
    with pytest.raises(PalmError, match="line 2: seq.out ends before"):
        list(read_rows(Source(str(tmp_path))))


def test_a_shape_that_is_misspelt_or_does_not_fit_is_reported(read):
    with pytest.raises(PalmError, match="Did you mean 'prodigy'"):
        read("a.txt", "hello", shape="prodgy")
    assert read("a.txt", "hello", shape="prodigy").noted("no effect") == 1


def test_rasas_roles_keep_entities_of_one_type_apart(read):
    ends = '[Oslo]{"entity": "city", "role": "from"} [Rome]{"entity": "city", "role": "to"}'
    [row] = read("a.yml", f"nlu:\n- intent: fly\n  examples: |\n    - {ends}\n")
    assert column(row["entities"], "label") == ["city.from", "city.to"]


def test_prodigys_questions_and_choices_on_one_text_are_merged_but_not_in_prediction(read):
    def decision(answer="accept", **more):
        return {"text": "hi", "_input_hash": 1, "answer": answer, **more}

    content = lines(
        decision(label="SPAM"),
        decision("reject", label="RUDE", _view_id="classification", spans=[OSLO]),
        decision(options=[{"id": "a"}, {"id": "b"}], accept=["a"]),
        decision(options=[{"id": "c"}], accept=["c"]),
        decision(options=[{"id": "a"}, {"id": "b"}], accept=["b"]),
    )
    [row] = read("a.jsonl", content)
    assert (row["SPAM"], row["RUDE"], row["accept"]) == (True, False, ["c", "b"])
    assert len(read("a.jsonl", content, keep_blank=True)) == 5
