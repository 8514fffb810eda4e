"""`rename` on a kept head. The expected answers are worked out from the earlier model's."""

import json

import numpy as np
import pytest
from scipy import special

import palm
from palm.data.row import Row, Source
from palm.inference.manifest import Manifest
from tests import structures, tiny
from tests.export.bundles import close_to

TEXTS = [row["text"] for row in tiny.rows(30, seed=7)]
MERGE = {"food": "stay", "hotel": "stay"}


def editing(earlier, output, task="travel", **heads):
    return {"extend": earlier, "output": output, "tasks": {task: {"heads": heads}}}


def answers(run, head, **options):
    return [answer[head] for answer in palm.load(run).predict(TEXTS, **options)]


def probabilities(run):
    ranked = (answer["top"] for answer in answers(run, "intent", top_k=3))
    return [{one["label"]: one["score"] for one in top} for top in ranked]


@pytest.fixture(scope="module")
def merged(trained, tmp_path_factory):
    run = tmp_path_factory.mktemp("merged") / "run"
    job = editing(trained, run, intent={"type": "classify", "rename": MERGE})
    assert palm.train(job | {"export": {"format": "onnx"}})["steps"] == 0
    return run


def test_merged_probabilities_add_and_all_else_stays(trained, merged):
    added = [
        {"flight": p["flight"], "stay": p["food"] + p["hotel"]} for p in probabilities(trained)
    ]
    assert Manifest.open(trained).calibration("intent")["temperature"] != 1
    assert probabilities(merged) == close_to(added, 1e-5)
    assert probabilities(merged / "bundle") == close_to(added)
    for head in ("slots", "mood"):
        assert answers(merged, head) == answers(trained, head)
    assert list(Manifest.open(merged).tasks) == ["travel", "reviews"]


def test_it_reads_its_old_files_and_records_where_it_comes_from(trained, merged):
    assert palm.load(merged).evaluate(tiny.rows(30, seed=7))["intent"]["accuracy"] == 1
    old, new = Manifest.open(trained), Manifest.open(merged)
    assert new.provenance.ancestors == [old.checksum]
    assert new.provenance.renamed == {"intent": MERGE}
    assert new.dev_scores() == {head: old.dev_scores()[head] for head in ("slots", "mood")}


def test_a_merged_head_is_edited_again_and_a_line_that_is_done_is_not_repeated(merged, tmp_path):
    swap = {"type": "classify", "rename": {"stay": "flight", "flight": "stay"}}
    palm.train(editing(merged, tmp_path / "v3", intent=swap))
    swapped = [{"stay": p["flight"], "flight": p["stay"]} for p in probabilities(merged)]
    assert probabilities(tmp_path / "v3") == close_to(swapped, 1e-6)
    renamed = Manifest.open(tmp_path / "v3").provenance.renamed["intent"]
    assert renamed == {"food": "flight", "hotel": "flight", **swap["rename"]}
    palm.train(editing(tmp_path / "v3", tmp_path / "v4", intent=swap))
    assert probabilities(tmp_path / "v4") == probabilities(tmp_path / "v3")


@pytest.mark.parametrize(
    ("rename", "labels"),
    [
        (None, {"flight", "stay"}),
        ({"stay": "rest"}, {"flight", "rest"}),
        (MERGE | {"stay": "rest"}, {"flight", "rest"}),
        ({"food": "food"}, {"flight", "stay", "food"}),
    ],
)
def test_old_files_bring_a_retired_label_back_only_if_asked(merged, tmp_path, rename, labels):
    """The job names no `label` column either, and the one called `label` is not this head's."""
    rows = [row | {"label": "other"} for row in tiny.rows(40, seed=9)]
    task = {"train": rows, "heads": {"intent": {"type": "classify", "rename": rename}}}
    found = palm.check({"extend": merged, "output": tmp_path, "tasks": {"travel": task}})
    assert found["tasks"]["travel"]["heads"]["intent"]["labels"].keys() == labels
    assert ("has retired the label" in str(found["warnings"])) == ("hotel" not in (rename or ()))


def test_a_dropped_class_leaves_the_others_their_odds(trained, tmp_path):
    palm.train(editing(trained, tmp_path, intent={"type": "classify", "rename": {"food": None}}))
    rest = [
        {label: p[label] / (p["flight"] + p["hotel"]) for label in ("flight", "hotel")}
        for p in probabilities(trained)
    ]
    assert probabilities(tmp_path) == close_to(rest)


def test_a_mistyped_label_is_refused(trained, tmp_path):
    with pytest.raises(palm.PalmError, match="no label 'fod' to rename. Did you mean 'food'"):
        palm.train(editing(trained, tmp_path, intent={"type": "classify", "rename": {"fod": "a"}}))


@pytest.mark.parametrize("key", ["start_from", "extend"])
def test_check_shows_the_labels_that_training_gives(trained, tmp_path, key):
    rows = [row for row in tiny.rows(40, seed=9) if row["intent"] == "food"]
    head = {"type": "classify", "label": "intent", "rename": MERGE}
    task = {"train": str(tiny.write_rows(tmp_path / "new.jsonl", rows)), "heads": {"intent": head}}
    job = {key: str(trained), "output": "run", "tasks": {"travel": task}, "trainer": {"steps": 6}}
    job = tiny.write_job(tmp_path, job)
    tasks = json.loads(tiny.cli("check", job, "--json").stdout)["tasks"].values()
    shown = {name: set(of["labels"]) for task in tasks for name, of in task["heads"].items()}
    palm.train(job)
    saved = Manifest.open(tmp_path / "run").heads()
    assert shown == {name: set(of.target.options["labels"]) for name, of in saved.items()}
    assert shown["intent"] == {"flight", "stay"}
    assert palm.load(tmp_path / "run").evaluate(tiny.rows(30, seed=7))["intent"]["accuracy"] == 1


def test_thresholds_and_odds_follow_a_multilabel_head(tmp_path):
    job = tiny.job(tmp_path, steps=10)
    tiny.write_rows(tmp_path / "dev.jsonl", tiny.rows(200, seed=1))
    job["tasks"]["travel"]["heads"] = {"intent": {"type": "multilabel", "label": "intent"}}
    del job["tasks"]["reviews"]
    palm.train(job)
    head = {"type": "multilabel", "rename": MERGE | {"flight": "air"}}
    palm.train(editing(tmp_path / "run", tmp_path / "v2", intent=head))
    old, new = (Manifest.open(tmp_path / v).calibration("intent") for v in ("run", "v2"))
    was = old["thresholds"]
    assert new["thresholds"] == {"air": was["flight"], "stay": min(was["food"], was["hotel"])}

    def odds(run, label):
        scores = np.array([answer["scores"][label] for answer in answers(tmp_path / run, "intent")])
        return scores / (1 - scores)

    np.testing.assert_allclose(odds("v2", "stay"), odds("run", "food") + odds("run", "hotel"), 1e-4)


def test_a_dropped_entity_type_is_merged_into_o_for_a_sharing_head_too(tmp_path):
    rows = [row | {"slots": [*row["slots"][:-1], "B-mood"]} for row in tiny.rows(60)]
    job = tiny.job(tmp_path, steps=4)
    heads = {"slots": {"type": "tag", "label": "slots", "crf": True}}
    heads["too"] = {"type": "tag", "label": "slots", "share": "slots"}
    job["tasks"] = {"travel": {"train": rows, "heads": heads}}
    palm.train(job)
    heads["slots"]["rename"] = {"mood": None}
    palm.train(editing(tmp_path / "run", tmp_path / "v2", **heads) | {"export": {"format": "onnx"}})
    old, new = (palm.load(tmp_path / run) for run in ("run", "v2/bundle"))
    reader = old.codecs["travel"].reader
    inputs = reader.pad([one.windows[0] for one in reader.encode([Row(rows[0], Source(""), 1)])])
    for head in heads:
        was, now = (
            special.softmax(m.runtime(inputs, (head,))[head]["logits"][0], axis=1).T
            for m in (old, new)
        )
        assert old.codecs["travel"].targets[head].labels == ["B-city", "B-mood", "I-city", "O"]
        assert new.codecs["travel"].targets[head].labels == ["B-city", "O", "I-city"]
        np.testing.assert_allclose(now, [was[0], was[1] + was[3], was[2]], atol=1e-5)


def test_spans_relations_arcs_and_tags_are_edited(tmp_path):
    palm.train(structures.job(tmp_path))
    names = {"act": "part", "city": "part", "trip": None, "where": "at"}
    arcs = {"case": "small", "dep": "small"}
    heads = {
        "facts": {"type": "extract", "rename": names},
        "tree": {"type": "parse", "rename": arcs},
        "slots": {"type": "tag", "rename": {"city": None, "O": "O"}},
    }
    with pytest.raises(palm.PalmError, match="at least 2"):
        palm.train(editing(tmp_path / "run", tmp_path / "v2", **heads))
    heads["slots"]["rename"] = {"city": "town"}
    palm.train(editing(tmp_path / "run", tmp_path / "v2", **heads))
    for old, new in zip(
        *(palm.load(tmp_path / v).predict(TEXTS) for v in ("run", "v2")), strict=True
    ):
        spans = [(names[s["label"]], s["text"]) for s in old["facts"]["spans"]]
        assert [(s["label"], s["text"]) for s in new["facts"]["spans"]] == [
            s for s in spans if s[0]
        ]
        assert {link["label"] for link in new["facts"]["relations"]} <= {"at"}
        assert new["tree"]["relations"] == [arcs.get(one, one) for one in old["tree"]["relations"]]
        assert new["slots"]["tags"] == [tag.replace("city", "town") for tag in old["slots"]["tags"]]
    # The merged heads learn a new relation and a new arc from rows that lack the old ones.
    rows = [
        {"text": f"{city} zebra {verb}", "head": [3, 3, 0], "deprel": ["odd", "odd", "root"]}
        | {"spans": [[0, len(city), "part"], [len(city) + 7, len(city) + 7 + len(verb), "part"]]}
        | {"links": [[0, 1, "from"]]}
        for city in ("rome", "oslo", "paris")
        for verb in tiny.VERBS
    ]
    heads = {"facts": {"type": "extract", "label": "spans", "relations": "links"}, "tree": "parse"}
    job = editing(tmp_path / "v2", tmp_path / "v3", **heads)
    job["tasks"]["travel"]["train"] = tiny.write_rows(tmp_path / "new.jsonl", rows)
    job["extend"] = {"model": tmp_path / "v2", "remove": ["slots"]}
    palm.train(job | {"trainer": {"steps": 60, "learning_rate": 3e-3, "batch_size": 8}})
    model, tested = palm.load(tmp_path / "v3"), structures.rows(30, seed=7)
    for row in tested:
        spans = [
            [start, end, names[kind]] for start, end, kind in sorted(row["spans"]) if names[kind]
        ]
        row.update(
            spans=spans, links=[[0, 1, "at"]], deprel=[arcs.get(a, a) for a in row["deprel"]]
        )
    for scores in (model.evaluate(tested), model.evaluate(rows)):
        assert min(scores["facts"]["relation_f1"], scores["tree"]["las"]) > 0.9
