"""Every sample goes through `init` and `train`, and the model gives its annotations back."""

import json
import re
from pathlib import Path

import pytest

import palm
from tests import tiny

EXPORTS = Path(__file__).parent / "exports"
FLIGHT = "Mira moved to New York in the spring", [{"Mira/PER", "New York/LOC"}]
VISIT = "Ann visits Rome", [{"Ann/PER", "Rome/LOC"}]
PARCEL = "my parcel was late and also broken", [{"late", "damage"}]
# A text of each file, and what each head is to say of it.
ANSWERS = {
    "column-per-label.csv": PARCEL,
    "doccano-classes.csv": PARCEL,
    "doccano-spans.jsonl": FLIGHT,
    "fasttext.txt": ("i regret buying the parcel", ["bad"]),
    "integer-tags.jsonl": (FLIGHT[0], [["1", "0", "0", "3", "4", "0", "0", "0"]]),
    "korean-spans.jsonl": ("내일 서울에 갑니다", [{"서울/LOC"}]),
    "label-first.txt": ("how much is the lamp ?", ["PRICE:ask"]),
    "label-studio-min.json": FLIGHT,
    "label-studio.conll": FLIGHT,
    "label-studio.json": FLIGHT,
    "line-break-in-cell.csv": ("I see a charge that is not mine, please look at it.\n", ["fraud"]),
    "lists-in-cells.csv": FLIGHT,
    "minus-one.jsonl": ("i regret buying the parcel", ["0"]),
    "multi-hot.jsonl": (PARCEL[0], [{"0", "1"}]),
    "no-header.txt": ("台灯三天后才送到", [{"物流", "物流##延误"}]),
    "prodigy.jsonl": FLIGHT,
    "rasa.yml": ("fly me to New York", ["travel", {"New York/city"}]),
    "spacy-cats.jsonl": PARCEL,
    "spacy-entities.json": FLIGHT,
    "utf16-offsets.jsonl": ("🎉🎉🎉🎉🎉 " + FLIGHT[0], FLIGHT[1]),
    "word-numbers.conll": VISIT,
    "word-offsets.jsonl": ("Ann visits Rome soon", VISIT[1]),
    "word-per-row.csv": FLIGHT,
}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    text = " ".join((EXPORTS / name).read_text("utf-8") for name in ANSWERS)
    letters = {letter for letter in text if not letter.isascii()}
    pieces = {*re.findall(r"[A-Za-z]+|\S", text), *(f"##{letter}" for letter in letters)}
    path = tmp_path_factory.mktemp("exports") / "vocab.txt"
    path.write_text("\n".join([*tiny.VOCABULARY[:5], *sorted(pieces)]) + "\n", "utf-8")
    return {"tokenizer": str(path), "lowercase": False, **tiny.SIZES, "layers": 1, "dropout": 0}


def said(answer):
    if answer.get("spans"):
        return {f"{span['text']}/{span['label']}" for span in answer["spans"]}
    return answer.get("label") or answer.get("tags") or set(answer["labels"])


def test_no_sample_is_left_out():
    assert {path.name for path in EXPORTS.iterdir()} == {*ANSWERS, "README.md"}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_gives_the_annotations_back(tmp_path, backbone, name):
    file, job = EXPORTS / name, tmp_path / "job.yaml"
    assert tiny.cli("init", file, "-o", job).status == 0
    by_heart = "trainer.steps=60", "trainer.batch_size=32", "trainer.learning_rate=0.01"
    palm.train(job, f"backbone={json.dumps(backbone)}", *by_heart)
    [run] = (tmp_path / "runs").iterdir()

    scores = palm.load(run).evaluate(file)
    assert [head.get("f1", head.get("accuracy")) for head in scores.values()] == [1] * len(scores)
    text, expected = ANSWERS[name]
    predicted = tiny.cli("predict", run, file).stdout.splitlines()
    assert expected in [[said(json.loads(line)[head]) for head in scores] for line in predicted]
    # Plain text must not be read in the shape of the training file.
    (tmp_path / "new.txt").write_text(text, "utf-8")
    answer = json.loads(tiny.cli("predict", run, tmp_path / "new.txt").stdout)
    assert [said(answer[head]) for head in scores] == expected
