import json

from tests import tiny


def test_spoilt_labels_are_ranked_first_and_other_heads_are_named(tmp_path):
    rows = [
        {"text": verb, "intent": name, "topics": [name], "size": size, "slots": ["O"]}
        for _ in range(30)
        for size, (verb, name) in enumerate(tiny.VERBS.items())
    ]
    rows[0]["intent"], rows[1]["slots"] = None, ["B-city"]
    rows[9]["intent"], rows[19]["topics"], rows[29]["size"] = "food", ["hotel"], 0
    tiny.write_rows(tmp_path / "a.jsonl", rows)
    types = {"intent": "classify", "topics": "multilabel", "size": "regress", "slots": "tag"}
    heads = {name: {"type": kind, "label": name} for name, kind in types.items()}
    heads["slots"]["empty"] = "negative"
    tasks = {
        name: {"train": "a.jsonl", "reader": {"text": "text"}, "heads": heads}
        for name, heads in {"t": heads, "pair": {"same": heads["intent"]}}.items()
    }
    tasks["pair"]["reader"]["text_pair"] = "text"
    job = tiny.write_job(tmp_path, tiny.job(tmp_path) | {"tasks": tasks})
    found = json.loads(tiny.cli("check", job, "--suspects", "--json").stdout)["suspects"]
    assert {head: of[0]["line"] for head, of in found["heads"].items()} == {
        "intent": 10,
        "topics": 20,
        "size": 30,
    }
    (only,) = found["heads"]["intent"]
    assert (only["text"], only["given"], only["likely"]) == ("fly", ["food"], ["flight"])
    assert found["left_out"].keys() == {"slots", "same"}
    shown = tiny.cli("check", job, "--suspects")
    assert "a.jsonl:10" in shown.stdout
    assert "'slots' is not searched" in shown.stderr
