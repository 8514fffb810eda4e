import json

import pytest

from palm.job.data import read_data
from palm.job.init.draft import draft_job
from palm.job.reading import read_job
from tests import structures, tiny


def doccano(row):
    spans = [
        {"id": 7 + at, "label": label, "start_offset": start, "end_offset": end}
        for at, (start, end, label) in enumerate(row["spans"])
    ]
    links = [
        {"id": 1, "from_id": 7 + link["head"], "to_id": 7 + link["tail"], "type": link["label"]}
        for link in row["links"]
    ]
    return {"id": 1, "text": row["text"], "entities": spans, "relations": links, "Comments": []}


def label_studio(row):
    """With a first control whose spans have no relations."""
    controls = [("first", [0, 1, "letter"]), *(("entities", span) for span in row["spans"])]
    results = [
        {"id": str(at - 1), "from_name": name, "value": {"start": s, "end": e, "labels": [label]}}
        for at, (name, (s, e, label)) in enumerate(controls)
    ]
    [link] = row["links"]
    ends = {"from_id": str(link["tail"]), "to_id": str(link["head"]), "direction": "left"}
    results.append({"type": "relation", **ends, "labels": [link["label"]]})
    results.append({"type": "relation", "from_id": "-1", "to_id": "0", "labels": ["across"]})
    return {"id": 1, "data": {"text": row["text"]}, "annotations": [{"result": results}]}


def triples(row):
    links = [list(link.values()) for link in row["links"]]
    return {"text": row["text"], "entities": row["spans"], "relations": links}


def heads_of(file):
    [task] = draft_job([file], None)[0]["tasks"].values()
    return task["heads"]


@pytest.mark.parametrize("form", [doccano, label_studio, triples])
def test_relations_reach_an_extract_head(tmp_path, form):
    file = tmp_path / "notes.json"
    file.write_text(json.dumps([form(row) for row in structures.rows(20)]))
    job = draft_job([file], None)[0]
    job["backbone"] = {"tokenizer": str(tiny.write_files(tmp_path) / "vocab.txt"), **tiny.SIZES}
    job["tasks"]["notes"]["dev"] = str(file)
    heads = job["tasks"]["notes"]["heads"]
    assert heads["entities"] == {"type": "extract", "label": "entities", "relations": "relations"}
    assert heads.keys() - {"first"} == {"entities"}
    golds = read_data(read_job(job))["notes"].held_out["dev"].golds["entities"]
    found = [(head[0], label, tail[0]) for gold in golds for head, tail, label in gold.links]
    assert found == [("act", "where", "city")] * 20


def test_triples_are_relations_under_any_name_if_they_count_the_rows_spans(tmp_path):
    rows = [
        {"text": row["text"], "links": triples(row)["relations"], "entities": row["spans"]}
        | {"acts": [span for span in row["spans"] if span[2] == "act"]}
        for row in structures.rows(20)
    ]
    assert heads_of(tiny.write_rows(tmp_path / "a.jsonl", rows)) == {
        "entities": {"type": "extract", "label": "entities", "relations": "links"},
        "acts": {"type": "tag", "label": "acts"},
    }


@pytest.mark.parametrize(("nested", "kind"), [(1, "tag"), (5, "extract")])
def test_spans_that_overlap_more_than_by_a_slip_are_extracted(tmp_path, nested, kind):
    rows = [
        {"text": row["text"], "spans": [s for s in row["spans"] if s[2] != "trip" or at < nested]}
        for at, row in enumerate(structures.rows(40))
    ]
    assert heads_of(tiny.write_rows(tmp_path / "a.jsonl", rows))["spans"]["type"] == kind


@pytest.mark.parametrize(
    ("upos", "arc", "heads"),
    [("X", "0\troot", ["upos", "tree"]), ("X", "_\t_", ["upos"]), ("_", "0\troot", ["tree"])],
)
def test_a_treebank_gets_a_head_for_what_is_filled_in(tmp_path, upos, arc, heads):
    (tmp_path / "a.conllu").write_text(f"1\tfly\t_\t{upos}\t_\t_\t{arc}\t_\t_\n\n" * 3)
    assert list(heads_of(tmp_path / "a.conllu")) == heads


def test_heads_and_relations_of_words_are_a_tree_in_any_file(tmp_path):
    rows = [{k: r[k] for k in ("tokens", "head", "deprel", "intent")} for r in structures.rows(20)]
    assert heads_of(tiny.write_rows(tmp_path / "a.jsonl", rows)) == {
        "intent": {"type": "classify", "label": "intent"},
        "tree": {"type": "parse"},
    }
