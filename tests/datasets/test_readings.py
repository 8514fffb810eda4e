"""What a head is taught by files that can be read in more than one way."""

import json
import random

import pytest

from palm.attrs import IGNORE
from palm.datasets.corpus import Corpus, read_corpora
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets import Classes, Extractions, LabelSets, Tags, Values, Vectors

TEXT = "Ann flew to Oslo"
ANN, OSLO = {"start": 0, "end": 3, "label": "PER"}, {"start": 12, "end": 16, "label": "LOC"}


@pytest.fixture
def read(tmp_path, wordpiece):
    def read(content, target, name="a.jsonl", **keys):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (file := tmp_path / name).write_text(text)
        corpus = Corpus(Reader(wordpiece, **keys), {"h": target}, {"train": file, "dev": file})
        read_corpora([corpus], {})
        return corpus

    return read


def golds(corpus):
    return corpus.held_out["dev"].golds["h"]


def entities(corpus, row=0):
    text = corpus.held_out["dev"].examples[row].text
    return sorted(text[start:end] for _, start, end in golds(corpus)[row].spans)


def doccano(filled, label=([12, 16, "LOC"],)):
    return [
        {"id": at, "text": TEXT, "label": list(label) if one else [], "Comments": []}
        for at, one in enumerate(filled)
    ]


@pytest.mark.parametrize(
    ("kind", "label"), [(Tags, [OSLO]), (Extractions, [OSLO]), (LabelSets, "a")]
)
def test_doccanos_rows_that_nobody_reached_have_no_label(read, kind, label):
    rows = doccano([1, 1, 0, 1, 1, 1] * 10 + [0] * 140, label)
    assert [gold is None for gold in golds(read(rows, kind()))] == [False] * 60 + [True] * 140
    assert read(rows, kind(empty="negative")).train.labelled["h"] == 200


def test_a_stretch_that_nobody_reached_may_be_in_the_middle(read):
    train = read(doccano([1] * 30 + [0] * 50 + [1, 0, 1]), Tags()).train
    assert train.has_label("h").tolist() == [True] * 30 + [False] * 50 + [True] * 3


def test_many_scattered_empty_rows_of_doccano_are_asked_about(read):
    rows = doccano(random.Random(0).sample([1] * 60 + [0] * 140, 200))
    with pytest.raises(PalmError, match="140 of 200.*`empty: negative`.*`empty: unlabelled`"):
        read(rows, Tags())
    assert read(rows, Tags(empty="unlabelled")).train.labelled["h"] == 60
    plain = [{"text": row["text"], "label": row["label"]} for row in rows]
    assert read(plain, Tags()).train.labelled["h"] == 200


@pytest.mark.parametrize(("some", "none"), [([OSLO], []), ("O O O B-LOC", "O O O O")])
def test_any_file_that_ends_in_empty_rows_is_asked_about(read, some, none):
    rows = [{"text": TEXT, "label": label} for label in [some] * 20 + [none] * 30]
    with pytest.raises(PalmError, match="the last 30 rows.*line 21"):
        read(rows, Tags())
    assert read(rows, Tags(empty="unlabelled")).train.labelled["h"] == 20


def test_label_studio_tells_a_submitted_annotation_from_none(read):
    found = {"from_name": "label", "type": "labels", "value": {**OSLO, "labels": ["LOC"]}}
    done = [[{"result": result, "lead_time": 2.5}] for result in [[found]] * 20 + [[]] * 20]
    rows = [{"data": {"text": TEXT}, "annotations": one} for one in done + [[]] * 20]
    for target in (Tags(), Tags(empty="negative")):
        assert read(rows, target).train.labelled["h"] == 40


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("text,labels\n" + 'a,late\nb,"late,lost"\nthanks,\n' * 5, {}),
        ("text,late,lost\n" + "a,1,\nb,1,1\nthanks,,\n" * 5, {"marks": ["late", "lost"]}),
    ],
)
def test_a_blank_among_label_sets_is_asked_about(read, content, keys):
    with pytest.raises(PalmError, match="5 of 15 rows are blank.*line 4"):
        read(content, LabelSets("labels"), "a.csv", **keys)
    corpus = read(content, LabelSets("labels", empty="negative"), "a.csv", **keys)
    assert golds(corpus)[1:3] == [{"late", "lost"}, set()]
    corpus = read(content, target := LabelSets("labels", empty="unlabelled"), "a.csv", **keys)
    target.calibrate([])
    assert golds(corpus)[2] is None and not target.calibration["at_least_one"]


def conllu(*sentences):
    line = "{}\tword\t_\t{}\t_\t{}\t_\t_\t_\t_\n".format
    return "\n".join("".join(line(n, *w) for n, w in enumerate(s, 1)) for s in sentences)


def test_an_underscore_of_conllu_is_neither_taught_nor_scored(read):
    content = conllu([("NOUN", "Sing"), ("VERB", "_")], [("_", "_")], [("_", "_"), ("VERB", "_")])
    corpus = read(content, target := Tags("upos"), "a.conllu")
    assert target.labels == ["NOUN", "VERB"] and golds(corpus)[1] is None
    gold, example = golds(corpus)[2], corpus.held_out["dev"].examples[2]
    labels = target.encode(gold, example)[0]["labels"]
    assert labels[example.windows[0].word_starts].tolist() == [IGNORE, 1]
    assert target.score([gold], [{"tags": ["NOUN", "VERB"], "spans": []}]) == {"accuracy": 1}
    assert golds(read(content, Tags("feats"), "a.conllu"))[0].tags == ["Sing", "O"]


def decision(*spans, view="ner_manual", answer="accept", text=1, **more):
    keys = {"_input_hash": text, "_view_id": view, "answer": answer}
    return {"text": TEXT, "spans": list(spans), **keys, **more}


def test_prodigys_passes_over_one_text_are_merged(read):
    rows = [decision(ANN), decision(text=2), decision(OSLO), decision(ANN, OSLO, answer="reject")]
    corpus = read(rows, Tags("spans"))
    assert [gold.tags for gold in golds(corpus)] == [["B-PER", "O", "O", "B-LOC"], ["O"] * 4]


def test_a_yes_to_one_span_says_nothing_of_the_other_words(read):
    asked = [decision(ANN, view="ner"), decision(OSLO, view="ner", answer="reject", text=2)]
    corpus = read([*asked, decision(OSLO, text=3)], target := Tags("spans"))
    assert corpus.train.label_counts("h") == {
        "B-LOC": 1,
        "B-PER": 1,
        "I-LOC": 0,
        "I-PER": 0,
        "O": 3,
    }
    answer = {"tags": ["B-PER", "O", "O", "B-LOC"], "spans": [ANN, OSLO]}
    assert target.score(golds(corpus)[:1], [answer])["precision"] == 1
    assert read([*asked, decision(OSLO, text=3)], Extractions("spans")).train.labelled["h"] == 1
    with pytest.raises(PalmError, match="all words are entities.*`empty: negative`"):
        read(asked, Tags("spans"))
    told = golds(read(asked, Tags("spans", empty="negative")))
    assert (told[0].tags, told[1]) == (["B-PER", "O", "O", "O"], None)


LINK = {(("PER", 0, 3), ("LOC", 12, 16), "to")}


def test_prodigys_relations(read):
    link = {"head": 0, "child": 3, "head_span": ANN, "child_span": OSLO, "label": "to"}
    rows = [decision(OSLO), decision(ANN, OSLO, view="relations", relations=[link])]
    assert golds(read(rows, Extractions("spans", relations="relations")))[0].links == LINK
    with pytest.raises(PalmError, match=r"`relations: relations`.*`reader.ignore: \[relations\]`"):
        read(rows, Extractions("spans"))
    assert golds(read(rows, Extractions("spans"), ignore=["relations"]))[0].links is None


def test_spans_and_ends_of_relations_as_name_type_and_pos(read):
    ann = {"name": "Ann", "type": "PER", "pos": [0, 3]}
    oslo = {"name": "Oslo", "type": "LOC", "pos": [12, 16]}
    row = {"text": TEXT, "label": [oslo, ann], "links": [{"head": ann, "tail": oslo, "type": "to"}]}
    assert golds(read([row], Extractions(relations="links")))[0].links == LINK


def test_a_label_studio_region_that_several_controls_label(read):
    def region(span, control, kind, name):
        value = {"start": span["start"], "end": span["end"], kind: [name]}
        return {"id": span["label"], "from_name": control, "type": kind, "value": value}

    results = [region(span, "ner", "labels", span["label"]) for span in (ANN, OSLO)]
    results += [region(OSLO, "size", "labels", "big"), region(OSLO, "mood", "choices", "glad")]
    results += [{"type": "relation", "from_id": "PER", "to_id": "LOC", "labels": ["to"]}]
    rows = [{"data": {"text": TEXT}, "annotations": [{"result": results}]}]
    assert golds(read(rows, Extractions("ner", relations="relations")))[0].links == LINK
    assert golds(read(rows, Tags("mood")))[0].spans == {("glad", 12, 16)}


def test_right_offsets_with_their_own_text_stay_characters(read):
    span = {"start": 0, "end": 2, "label": "PER", "text": "Al"}
    corpus = read([{"text": "Al's van is red", "label": [span]}] * 5, target := Tags())
    assert (target.offsets, target.unit, entities(corpus)) == (None, "parts", ["Al"])
    assert not corpus.train.warnings


WORDS = ["Ann", "Berg", "left", "New", "York", "today"]


@pytest.mark.parametrize(
    ("column", "spans", "names"),
    [
        ("tokenized_text", [[0, 1], [3, 4]], ["Ann Berg", "New York"]),
        ("tokens", [[0, 0], [3, 4]], ["Ann", "New York"]),
        ("tokens", [[0, 2], [3, 5]], ["Ann Berg", "New York"]),
        ("text", [[0, 7], [14, 21]], ["Ann Berg", "New York"]),
    ],
)
def test_an_end_may_be_included(read, column, spans, names):
    text = " ".join(WORDS) if column == "text" else WORDS
    rows = [{column: text, "label": [[*span, "NAME"] for span in spans]}] * 3
    assert entities(read(rows, Tags())) == names


def test_spans_that_would_cut_most_names_are_asked_about(read):
    rows = [{"tokens": WORDS, "label": [[0, 1, "PER"], [3, 4, "LOC"]]}] * 3
    with pytest.raises(PalmError, match="'Ann' with.*'Ann Berg' with `offsets: words-inclusive`"):
        read(rows, Tags())
    assert entities(read(rows, Tags(offsets="words-inclusive"))) == ["Ann Berg", "New York"]


def test_a_second_text_must_be_read_or_ignored(read):
    rows = [{"text_a": "a", "text_b": "b", "label": label} for label in "xy"]
    with pytest.raises(PalmError, match=r"line 1: .*`reader.text_pair: text_b`.*\[text_b\]"):
        read(rows, Classes())
    assert read(rows, Classes(), ignore=["text_b"]).reader.text_pair is None
    with pytest.raises(PalmError, match="Did you mean 'text_b'"):
        read(rows, Classes(), ignore=["txt_b"])
    with pytest.raises(PalmError, match="which the task reads"):
        read(rows, Classes(), ignore=["text_b"], text_pair="text_b")


def test_scored_pairs_are_not_taken_to_belong_together(read):
    def pairs(*scores):
        return [{"text": "a", "other": "b", "Similarity Score": score} for score in scores]

    with pytest.raises(PalmError, match="`label: Similarity Score`"):
        read(pairs(0.1, 4), Vectors(), text_pair="other")
    assert read(pairs(1, 1), Vectors(), text_pair="other").targets["h"].kind == "pairs"


def test_a_missing_value_mark_is_no_number_but_may_be_a_class(read):
    content = "text,label\na,1.30E+00\nb,N/A\nc,-\nd,#DIV/0!\ne,None\nf,-2\n"
    corpus = read(content, Values(), "a.csv")
    assert golds(corpus) == [1.3, None, None, None, None, -2]
    assert "such as N/A in 'label', taken as having no value: 4" in corpus.train.warnings[0]
    assert golds(read(content, Classes(), "a.csv"))[4] == "None"


def test_a_dash_among_entity_tags_is_unknown_but_among_others_a_tag(read):
    assert read([{"text": TEXT, "label": "U-PER O - -"}], Tags()).targets["h"].labels == [
        "O",
        "U-PER",
    ]
    assert "-" in read([{"text": TEXT, "label": "NOUN VERB - NOUN"}], Tags()).targets["h"].labels
    rows = [{"text": TEXT, "label": "B-PER _ _ _"}]
    with pytest.raises(PalmError, match="`empty: negative`"):
        read(rows, Tags())
    assert golds(read(rows, Tags(empty="negative")))[0].tags == ["B-PER", "O", "O", "O"]
