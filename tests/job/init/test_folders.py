import json

import pytest
import yaml

from palm.errors import PalmError
from palm.job.data import read_data
from palm.job.init.draft import draft_job
from palm.job.reading import read_job
from tests import tiny

TABLE = "text,label\n" + "".join(f"this is text {n},{'ab'[n % 2]}\n" for n in range(60))
CONLL = "-DOCSTART- -X- -X- O\n\n" + "to TO B-PP O\nOslo NNP B-NP B-LOC\n\n" * 3
PARALLEL = {"seq.in": "to Oslo\nhi you\n", "seq.out": "O B-LOC\nO O\n", "label": "go\ngreet\n"}


def draft(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    job, notes, _ = draft_job([folder], folder)
    [task] = job["tasks"].values()
    assert "trainer" not in job
    return task, "\n".join(notes)


def labels_learned(folder):
    (folder / "vocab.txt").write_text("\n".join(tiny.VOCABULARY))
    backbone = {"tokenizer": str(folder / "vocab.txt"), **tiny.SIZES}
    job = draft_job([folder], None)[0] | {"backbone": backbone}
    [corpus] = read_data(read_job(job)).values()
    return [target.labels for target in corpus.targets.values()]


def heads(task):
    return {head.get("label"): head["type"] for head in task["heads"].values()}


@pytest.mark.parametrize(
    ("splits", "others"),
    [
        (["x.train", 0.2, "x.test"], ["README.txt", "LICENSE", "intent_labels.txt", "tags.txt"]),
        (["train.csv", "valid.csv", None], ["unnamed.csv", "job.yaml"]),
        (["myTrain.csv", "myVal.csv", "myTest.csv"], ["extra_test.csv"]),
        (["train/a.csv", "validation/a.csv", "test/a.csv"], []),
        (["constraints.csv", 0.2, "test.csv"], []),
        (["dev.csv", 0.2, "test.csv"], []),
        ([[f"data/train-0000{n}-of-00002.csv" for n in (0, 1)], 0.2, None], ["README.md"]),
    ],
)
def test_splits_are_found_as_people_name_them(tmp_path, splits, others):
    names = [n for one in splits for n in (one if isinstance(one, list) else [one])]
    task, _ = draft(tmp_path, {n: TABLE for n in [*names, *others] if isinstance(n, str)})
    assert [task.get(split) for split in ("train", "dev", "test")] == splits


def test_conll_2003(tmp_path):
    task, _ = draft(tmp_path, dict.fromkeys(["eng.train", "eng.testa", "eng.testb"], CONLL))
    assert (task["dev"], task["test"], heads(task)) == ("eng.testa", "eng.testb", {"tags": "tag"})


def test_folders_of_parallel_files(tmp_path):
    files = {f"{s}/{name}": text for s in ("train", "dev") for name, text in PARALLEL.items()}
    task, _ = draft(tmp_path, files | {"intent_label.txt": "go\ngreet\n"})
    assert (task["train"], task["dev"]) == ("train", "dev")
    assert heads(task) == {"tags": "tag", "label": "classify"}
    assert labels_learned(tmp_path) == [["B-LOC", "O"], ["go", "greet"]]


def test_a_test_file_alone_is_refused(tmp_path):
    with pytest.raises(PalmError, match="never trained on"):
        draft(tmp_path, {"test.csv": TABLE})


def test_a_lone_folder_named_dev_is_no_split(tmp_path):
    (tmp_path / "dev").mkdir()
    for name in ("a.csv", "b.csv"):
        (tmp_path / "dev" / name).write_text(TABLE)
    assert list(draft_job([tmp_path / "dev"], None)[0]["tasks"]) == ["a", "b"]


def test_bookkeeping_is_no_head(tmp_path):
    rows = (
        {"text": f"this is text {n}", "label": n % 2, "annotator": "ab"[n % 2], "_hash": n % 3}
        | {"when": f"2025-01-0{n % 3 + 1}", "batch_id": n % 4}
        for n in range(20)
    )
    task, _ = draft(tmp_path, {"a.jsonl": "\n".join(map(json.dumps, rows))})
    assert (task["reader"], heads(task)) == ({"text": "text"}, {"label": "classify"})


def test_only_text_without_labels_gets_a_language_model(tmp_path):
    task, notes = draft(tmp_path, {"a.txt": "I like it\nI do not\nWe do\nWe like it\n"})
    assert (heads(task), "has no labels" in notes) == ({None: "mlm"}, True)
    with pytest.raises(PalmError, match="'label' seems to hold labels"):
        draft(tmp_path, {"a.txt": "text\tlabel\nI like it\ta\nI do not\ta\n"})


@pytest.mark.parametrize(
    ("line", "columns"),
    [
        ("i feel {n} times better;{label}", ["text", "label"]),
        ("{label}\ti feel {n} times better", ["label", "text"]),
        (
            "row{n}\tis it {n}\tno it is not {n} at all\t{label}",
            ["column_1", "text", "text_pair", "label"],
        ),
    ],
)
def test_columns_without_a_header_are_named(tmp_path, line, columns):
    lines = (line.format(n=n, label="ab"[n % 2]) for n in range(30))
    task, _ = draft(tmp_path, {"a.txt": "\n".join(lines)})
    assert (task["reader"]["columns"], heads(task)) == (columns, {"label": "classify"})


def test_one_stray_byte_does_not_stop_a_draft(tmp_path):
    lines = b"LOC:city Which city is it ?\nHUM:ind Who is she ?\n" * 50
    task, _ = draft(tmp_path, {"train.label": lines + b"LOC:city Which sister\xf0city is it ?\n"})
    assert (task["reader"]["shape"], heads(task)) == ("label-first", {"label": "classify"})


def test_numbered_labels_take_the_names_beside_them_or_ask(tmp_path):
    files = {"train.jsonl": json.dumps({"tokens": ["to", "Oslo"], "ner": [0, 1]})}
    assert "rename: {" in draft(tmp_path, files)[1]
    task, _ = draft(tmp_path, files | {"labels.txt": "O\nB-LOC\n"})
    assert task["heads"]["ner"]["rename"] == {"0": "O", "1": "B-LOC"}
    assert labels_learned(tmp_path) == [["B-LOC", "O"]]


def test_parquet_from_the_hub_is_drafted_with_its_names(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    info = {"info": {"features": {"label": {"names": ["bad", "good"], "_type": "ClassLabel"}}}}
    columns = {"text": ["so bad", "so good", "so so"], "label": [0, 1, -1]}
    table = pyarrow.table(columns, metadata={"huggingface": json.dumps(info)})
    for shard in (0, 1):
        parquet.write_table(table, tmp_path / f"train-0000{shard}-of-00002.parquet")
    assert labels_learned(tmp_path) == [["bad", "good"]]


def test_a_broken_row_does_not_change_the_kind_of_head(tmp_path):
    rows = [{"tokens": ["to", "Oslo"], "tags": ["O", "B-LOC"]}] * 20
    content = "\n".join(map(json.dumps, [*rows, {"tokens": ["to"], "tags": ["O", "O"]}]))
    assert heads(draft(tmp_path, {"a.jsonl": content})[0]) == {"tags": "tag"}
    marks = "text,a,b\n" + "so it is,1,0\nso it was,0,1\n" * 15 + "so what,#N/A,1\n"
    with pytest.raises(PalmError, match="line 32: 'a' must be 0 or 1"):
        draft(tmp_path / "marks", {"a.csv": marks})


def test_minus_one_is_a_class_only_among_three_common_sentiments(tmp_path):
    def table(*labels):
        return "text,label\n" + "".join(f"so it is {n},{x}\n" for n, x in enumerate(labels * 5))

    assert "shape" not in draft(tmp_path, {"train.csv": table(-1, 0, 1)})[0]["reader"]
    task, _ = draft(tmp_path, {"train.csv": table(0, 1), "test.csv": table(-1.0)})
    assert task["reader"]["shape"] == "huggingface"


def test_init_takes_the_keys_of_a_reader(tmp_path):
    (tmp_path / "a.txt").write_text("a~so good\nb~so bad\n")
    keys = ["--reader", "delimiter=~", "--reader", "columns=[mood, body]"]
    task = yaml.safe_load(tiny.cli("init", tmp_path / "a.txt", *keys).stdout)["tasks"]["a"]
    assert task["reader"] == {"text": "body", "delimiter": "~", "columns": ["mood", "body"]}


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("userId", "{few}"),
        ("Ticket-ID", "{n}"),
        ("created_on", "17000000{n}"),
        ("annotator_name", "ann{few}"),
        ("contact", "a{few}@example.org"),
        ("day", "Jan 1{few}, 2024"),
        ("day", "Tue Oct 3{few} 22:10:47 +0000 2017"),
        ("day", "1{few}/2/24 9:30"),
        ("digest", "{few:032x}"),
        ("place", "town{some}"),
    ],
)
def test_a_column_of_who_when_or_where_is_no_head(tmp_path, column, cell):
    cells = [cell.format(n=n, few=n % 2, some=n * (n % 2)) for n in range(60)]
    rows = [{"text": f"it is {n}", column: c, "queue": "ab"[n % 2]} for n, c in enumerate(cells)]
    task, notes = draft(tmp_path, {"a.json": json.dumps(rows)})
    assert (task["reader"], heads(task)) == ({"text": "text"}, {"queue": "classify"})
    assert repr(column) in notes


SPAN = {"start": 3, "end": 7}
TEXTS = [(f"to Oslo in {n} days", "ab"[n % 2]) for n in range(12)]
CITIES, CLASSES = ["B-LOC", "I-LOC", "O"], ["a", "b"]
ANNOTATED = {
    "lists.json": (json.dumps(TEXTS), CLASSES),
    "at.txt": ("\n".join(f"{text}@{label}" for text, label in TEXTS), CLASSES),
    "cats.csv": (
        "text,cats\n" + "".join(f"{t},\"{{'{x}': 1.0, 'c': 0.0}}\"\n" for t, x in TEXTS),
        CLASSES,
    ),
    "annotator.json": (
        json.dumps(
            {
                "classes": ["LOC"],
                "annotations": [[text, {"entities": [[3, 7, "LOC"]]}] for text, _ in TEXTS],
            }
        ),
        CITIES,
    ),
    "docs.json": (
        json.dumps(
            [
                {"text": text, "ents": [SPAN | {"label": "LOC"}], "sents": [SPAN], "tokens": [SPAN]}
                for text, _ in TEXTS
            ]
        ),
        CITIES,
    ),
    "doccano.json": (
        json.dumps([{"text": t, "label": [x], "Comments": [f"see {x}"]} for t, x in TEXTS]),
        CLASSES,
    ),
    "studio.csv": (
        "text,label,annotation_id,annotator,lead_time\n"
        + "".join(f'{text},"{[SPAN | {"labels": ["LOC"]}]}",1,1,2.5\n' for text, _ in TEXTS),
        CITIES,
    ),
}


@pytest.mark.parametrize("name", ANNOTATED)
def test_other_forms_give_one_head_with_their_labels(tmp_path, name):
    content, labels = ANNOTATED[name]
    draft(tmp_path, {name: content})
    assert labels_learned(tmp_path) == [labels]


def test_labels_in_a_file_of_their_own_are_not_passed_over(tmp_path):
    texts, labels = ("\n".join(side) for side in zip(*TEXTS, strict=True))
    with pytest.raises(PalmError, match=r"paste train_text.txt train_labels.txt > train.tsv"):
        draft(tmp_path, {"train_text.txt": texts, "train_labels.txt": labels})
    task, _ = draft(tmp_path / "joined", {"train.tsv": "\n".join(map("\t".join, TEXTS))})
    assert heads(task) == {"label": "classify"}


def test_a_file_for_each_text_is_refused(tmp_path):
    with pytest.raises(PalmError, match="gather them in a table"):
        draft(tmp_path, {f"good/{n}.txt": "so good" for n in range(101)})


def test_a_long_file_may_be_sorted_by_its_labels(tmp_path):
    content = "text,label\n" + "so it is,a\n" * 21_000 + "so it is not,b\n"
    assert heads(draft(tmp_path, {"a.csv": content})[0]) == {"label": "classify"}


def test_a_test_split_may_hide_every_tag(tmp_path):
    datasets = pytest.importorskip("datasets")
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-LOC"]))
    for split, ids in {"train": [0, 1], "test": [-1, -1]}.items():
        rows = datasets.Dataset.from_list([{"tokens": ["to", "Oslo"], "ner": ids}])
        rows.cast_column("ner", tags).to_parquet(tmp_path / f"{split}.parquet")
    assert labels_learned(tmp_path) == [["B-LOC", "O"]]


def test_labels_are_not_taken_for_a_missing_text(tmp_path):
    with pytest.raises(PalmError, match="no column of text"):
        draft(tmp_path, {"a.csv": "id,text,late,damage\n" + "1,,1,0\n2,,1,1\n"})
