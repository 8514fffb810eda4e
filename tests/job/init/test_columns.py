"""Made-up tables, whose right reading is known from how each column was made."""

import csv
import json
import random
import re
import shlex
from pathlib import Path

import pytest
import yaml

from palm.config.loading import read_yaml
from palm.errors import PalmError
from palm.job.data import read_data
from palm.job.init.draft import draft_job
from palm.job.reading import read_job
from tests import tiny

WORDS = re.findall(r"\w+", "my parcel is late the bill was wrong and i cannot log in please help")
FIRST, LAST = ["Ann", "Bo", "Émile", "Kofi", "Mei", "Raj"], ["Berg", "O'Neil", "Diaz", "Sato"]
TEAMS = ["billing", "shipping", "tech"]


def prose(draw, at):
    return " ".join([*draw.choices(WORDS, k=draw.randrange(4, 14)), f"item{at}", f"kind{at % 3}"])


def one_of(*values):
    return lambda draw, at: draw.choice(values)


def filled(pattern, low=0, high=10**6):
    return lambda draw, at: pattern.format(draw.randrange(low, high), at=at + 1001)


def person(draw, at):
    return f"{draw.choice(FIRST)} {draw.choice(LAST)}"


def tags(count, separator=","):
    return lambda draw, at: separator.join(f"tag{n}" for n in draw.sample(range(count), 3))


def but(make, cell, every):
    """With that cell in every so many rows."""
    return lambda draw, at: cell if at % every == every - 1 else make(draw, at)


def only(make, every):
    return lambda draw, at: "" if at % every else make(draw, at)


NO_LABELS = {
    "Ticket #": filled("{at}"),
    "Vorgang": filled("{at}"),
    "Case": filled("HD-{at}"),
    "Order": filled("{}", 10**6, 10**7),
    "Agent": person,
    "Assigned to": one_of(*FIRST),
    "Bearbeiter": person,
    "Handler": one_of(*FIRST),
    "Email": but(filled("u{}@example.org", 0, 20), "n/a", 50),
    "From": but(filled("u{}@example.org", 0, 9), "see above", 50),
    "Closed": but(filled("2025-01-{}", 10, 19), "-", 50),
    "Due": but(filled("{} Jan 2025", 1, 9), "asap", 50),
    "Mobil": filled("+47 555 01{}", 10, 19),
    "Postcode": filled("{}", 10115, 10125),
    "Area": filled("SW{} 1AA", 1, 9),
    "Site": filled("{} Mill Road", 1, 9),
    "Minutes open": filled("{}", 1, 900),
    "Agent notes": one_of("seemed upset", "was happy", "asked about billing"),
    "Our reply": prose,
    "Comment": only(prose, 9),
    "text_b": only(prose, 9),
    "Product": one_of("the one"),
    "Extra": one_of(""),
    "author_type": one_of("user", "admin"),
    "guess": one_of(*TEAMS),
    "guess.score": filled("0.{}"),
    'Odd: "name"\n# here': filled("{at}"),
}
LABELS = {
    "team": (one_of(*TEAMS), "classify"),
    "Abteilung": (lambda draw, at: TEAMS[at % 3], "classify"),
    "Category": (but(one_of("Late, or lost", "Wrong Item", "None"), "N/A", 7), "classify"),
    "stars": (but(one_of(1, 2, 3, 4, 5), "-", 40), "classify"),
    "Dept": (one_of(*range(100, 350, 10)), "classify"),
    "score": (but(filled("{}.5", 0, 5), "N/A", 50), "regress"),
    "value": (lambda draw, at: f"{draw.uniform(1, 5):.2E}", "regress"),
    "rating": (filled("{},5", 0, 9), "regress"),
    "tags": (tags(120), "multilabel"),
    "topics": (tags(9, "; "), "multilabel"),
    "label": (only(one_of(*TEAMS), 10), "classify"),
}


def write(path, columns, count=120, seed=0):
    draw = random.Random(seed)
    rows = [{name: make(draw, at) for name, make in columns.items()} for at in range(count)]
    if path.suffix == ".jsonl":
        return tiny.write_rows(path, rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter="\t" if path.suffix == ".tsv" else ",")
        writer.writeheader()
        writer.writerows(rows)
    return path


def task_of(draft):
    [task] = draft.job["tasks"].values()
    return task


def heads(task):
    return {head.get("label"): head["type"] for head in task["heads"].values()}


def read(folder, text):
    """The data of a draft, as `check` reads it."""
    (folder / "vocab.txt").write_text("\n".join(tiny.VOCABULARY))
    (folder / "job.yaml").write_text(text, "utf-8")
    backbone = json.dumps({"tokenizer": str(folder / "vocab.txt"), **tiny.SIZES})
    [corpus] = read_data(read_job(folder / "job.yaml", [f"backbone={backbone}"])).values()
    return corpus


@pytest.mark.parametrize("seed", range(40))
def test_any_mixture_of_columns_gets_its_heads_and_is_accepted(tmp_path, seed):
    draw = random.Random(seed)
    text = draw.choice(["text", "Description", "Nachricht", "customer_message"])
    labels = {name: LABELS[name] for name in draw.sample(list(LABELS), draw.randrange(1, 3))}
    columns = [(text, prose), *((name, make) for name, (make, _) in labels.items())]
    columns += draw.sample(list(NO_LABELS.items()), draw.randrange(9))
    draw.shuffle(columns)
    file = tmp_path / f"a.{draw.choice(['csv', 'tsv', 'jsonl'])}"
    draft = draft_job([write(file, dict(columns), draw.choice([60, 150]), seed)], None)
    task = task_of(draft)
    assert (task["reader"]["text"], task["reader"].get("text_pair")) == (text, None)
    assert heads(task) == {name: kind for name, (_, kind) in labels.items()}
    assert all(f"# {name!r}" in draft.text for name, _ in columns)
    assert not re.search("example.org|Berg", draft.text)
    for target in read(tmp_path, draft.text).targets.values():
        assert {"N/A", "-"}.isdisjoint(getattr(target, "labels", ()))
    assert read_yaml(tmp_path / "job.yaml")[0] == draft.job


def test_one_edit_gives_a_column_a_head(tmp_path):
    file = write(tmp_path / "a.csv", {"text": prose, "team": one_of(*TEAMS), "Agent": person})
    text = draft_job([file], None).text
    corpus = read(tmp_path, text.replace("# Agent:", "Agent:"))
    assert list(corpus.targets) == ["team", "Agent"]


@pytest.mark.parametrize(
    ("names", "label", "pair"),
    [
        (["sent1", "sent2"], "label", "sent2"),
        (["query", "passage"], "relevant", "passage"),
        (["question", "answer"], "label", "answer"),
        (["question", "answer"], "category", None),
        (["text", "answer"], "label", None),
        (["text", "Agent notes"], "mood", None),
    ],
)
def test_only_names_make_a_pair(tmp_path, names, label, pair):
    file = write(tmp_path / "a.csv", dict.fromkeys(names, prose) | {label: one_of("x", "y")})
    reader = task_of(draft_job([file], None))["reader"]
    assert (reader["text"], reader.get("text_pair")) == (names[0], pair)


@pytest.mark.parametrize(
    ("make", "kind"),
    [(one_of(*range(100, 350, 10)), "classify"), (filled("{}", 1, 500), "regress")],
)
def test_many_whole_numbers_are_never_taken_silently(tmp_path, make, kind):
    draft = draft_job([write(tmp_path / "a.csv", {"text": prose, "Stelle": make}, 300)], None)
    assert heads(task_of(draft)) == {"Stelle": kind}
    assert any("set the head's `type: " in note for note in draft.notes)


def test_an_unknown_column_needs_a_tie_to_the_text_if_another_has_one(tmp_path):
    columns = {
        "内容": lambda draw, at: f"{prose(draw, at)} {['账单', '快递', '登录'][at % 3]}",
        "类别": lambda draw, at: TEAMS[at % 3],
        "客服": one_of("张", "李", "王"),
        "Replies": filled("{}", 0, 6),
    }
    draft = draft_job([write(tmp_path / "a.csv", columns)], None)
    assert heads(task_of(draft)) == {"类别": "classify"}


@pytest.mark.parametrize(
    ("columns", "text", "label"),
    [
        ({"v1": one_of("spam", "ham"), "v2": prose}, "v2", "v1"),
        ({"Class Index": one_of(1, 2, 3), "Description": prose}, "Description", "Class Index"),
        (
            {
                "Betrag": filled("{},50 EUR"),
                "Satz": one_of("so ist es", "nie"),
                "team": one_of(1, 2),
            },
            "Satz",
            "team",
        ),
        ({"email": prose, "spam": one_of(0, 1)}, "email", "spam"),
        ({"text": prose, "Ziel": one_of("pass it on to sales", "no need to act")}, "text", "Ziel"),
        (
            {"What could we do better for you?": prose, "How was it?": one_of(1, 2, 3)},
            "What could we do better for you?",
            "How was it?",
        ),
    ],
)
def test_a_misleading_name_loses_neither_text_nor_labels(tmp_path, columns, text, label):
    task = task_of(draft_job([write(tmp_path / "a.csv", columns)], None))
    assert (task["reader"]["text"], heads(task)) == (text, {label: "classify"})


@pytest.mark.parametrize("cell", ["{}", "{},late"])
def test_labels_typed_in_another_case_are_one(tmp_path, cell):
    team = but(one_of("Billing", "Log in", cell.format("Billing")), cell.format("login"), 9)
    file = write(tmp_path / "a.csv", {"text": prose, "labels": but(team, "BILLING ", 20)})
    labels = read(tmp_path, draft_job([file], None).text).targets["a"].labels
    assert set(labels) - {"late"} == {"Billing", "Log in"}


def test_nothing_stands_in_for_labels_that_are_not_yet_filled_in(tmp_path):
    columns = {"Case": filled("0{}", 100, 99999), "Minutes": filled("{}", 1, 900), "text": prose}
    draft = draft_job([write(tmp_path / "a.csv", columns | {"label": one_of("")})], None)
    assert heads(task_of(draft)) == {None: "mlm"}
    assert "'Case' is left out: it holds ids" in draft.text


@pytest.mark.parametrize(
    "make",
    [
        filled("{},50 €", 0, 90),
        filled("1,{} kg", 100, 190),
        filled("EUR {},00", 0, 90),
        lambda draw, at: f"{draw.choice(LAST)},{draw.choice(FIRST)}",
    ],
)
def test_a_comma_in_an_amount_or_a_name_makes_no_labels(tmp_path, make):
    file = write(tmp_path / "a.csv", {"text": prose, "Feld": make, "team": one_of(*TEAMS)})
    assert heads(task_of(draft_job([file], None))) == {"team": "classify"}


def test_label_sets_under_any_name_stay_if_they_go_with_the_text(tmp_path):
    columns = {"text": prose, "Feld": lambda draw, at: f"{TEAMS[at % 3]},tag{draw.randrange(5)}"}
    file = write(tmp_path / "a.csv", columns | {"team": one_of(*TEAMS)})
    assert heads(task_of(draft_job([file], None))) == {"Feld": "multilabel", "team": "classify"}


def test_a_guess_and_its_score_get_no_head(tmp_path):
    columns = {"text": prose, "predicted": one_of(*TEAMS), "score": filled("0.{}")}
    file = write(tmp_path / "a.csv", columns | {"team": only(one_of(*TEAMS), 4)})
    assert heads(task_of(draft_job([file], None))) == {"team": "classify"}


@pytest.mark.parametrize(
    ("columns", "why"),
    [
        ({"text": one_of(""), "notes": prose}, "'text' is empty"),
        ({"Description": one_of(""), "Follow-up": prose}, "'Description' is empty"),
        ({"Internal notes": prose}, "seems to hold notes"),
        ({"agent_comment": prose}, "seems to hold notes"),
        ({"Bemerkung": prose}, "seems to hold notes"),
    ],
)
def test_notes_stand_in_for_a_missing_text_only_on_request(tmp_path, columns, why):
    file = write(tmp_path / "a.csv", columns | {"team": one_of(*TEAMS)})
    with pytest.raises(PalmError, match=why) as refusal:
        draft_job([file], None)
    advice = shlex.split(str(refusal.value).rpartition("name it: ")[2].removesuffix("."))
    assert f"text: {list(columns)[-1]}" in tiny.cli("init", file, *advice).stdout


def test_notes_are_not_offered_as_a_second_text(tmp_path):
    file = write(tmp_path / "a.csv", {"text": prose, "close_notes": prose, "team": one_of(*TEAMS)})
    assert "text_pair" not in "".join(draft_job([file], None).notes)


@pytest.mark.parametrize("tick", ["x", "X ", "✓", "Yes"])
def test_a_column_of_ticks_for_each_label(tmp_path, tick):
    ticks = {"Price": but(one_of(tick), "", 2), "Staff": but(one_of(" "), tick, 2)}
    draft = draft_job([write(tmp_path / "a.csv", {"text": prose} | ticks)], None)
    rows = list(read(tmp_path, draft.text.replace("dev: 0.2", "")).rows("train"))
    assert [row["labels"] for row in rows[:2]] == ["Price", "Staff"]
    lone = write(tmp_path / "b.csv", {"text": prose, "Price": ticks["Price"]})
    with pytest.raises(PalmError, match="'Price' seems to hold labels"):
        draft_job([lone], None)


def test_a_few_rows_with_no_mark_are_learned_as_having_no_label(tmp_path):
    columns = {name: but(lambda _, at, n=name: int(TEAMS[at % 3] == n), 0, 20) for name in TEAMS}
    draft = draft_job([write(tmp_path / "a.csv", {"text": prose} | columns)], None)
    assert heads(task_of(draft)) == {"labels": "multilabel"}


def test_columns_of_yes_and_no_are_questions_of_their_own(tmp_path):
    columns = {"text": prose, "late": one_of("yes", "no"), "rude": one_of("Y", "N")}
    task = task_of(draft_job([write(tmp_path / "a.csv", columns, 60)], None))
    assert heads(task) == {"late": "classify", "rude": "classify"}


def test_a_forms_questions_are_its_header_below_a_title(tmp_path):
    question = "What could we do better for you?"
    file = write(tmp_path / "a.csv", {question: prose, "How was it?": one_of(1, 2, 3)})
    file.write_text("Survey,\n,\n" + file.read_text())
    assert task_of(draft_job([file], None))["reader"] == {"text": question, "header_line": 3}


def test_doccanos_empty_rows_among_single_classes_are_not_taught_as_none(tmp_path):
    label = but(lambda draw, at: [TEAMS[at % 3]], [], 5)
    file = write(tmp_path / "a.jsonl", {"id": lambda _, at: at, "text": prose, "label": label})
    draft = draft_job([file], None)
    assert heads(task_of(draft)) == {"label": "classify"}
    advised = draft.text.replace("type: classify", "type: multilabel\n        empty: negative", 1)
    assert read(tmp_path, advised).targets["a"].labels == TEAMS


def test_prodigys_numbered_options_get_their_names(tmp_path):
    options = [{"id": at, "text": name} for at, name in enumerate(TEAMS, 1)]
    columns = {"text": prose, "options": one_of(options), "accept": one_of([1], [2], [3])}
    file = write(tmp_path / "a.jsonl", columns | {"answer": one_of("accept")})
    assert sorted(read(tmp_path, draft_job([file], None).text).targets["a"].labels) == TEAMS


def test_the_whole_file_is_seen(tmp_path):
    def late(cell):
        return lambda draw, at: cell if at == 4999 else ""

    columns = {"text": prose, "kept": lambda draw, at: "ab"[at // 4999], "x": late("1")}
    assert heads(task_of(draft_job([write(tmp_path / "a.csv", columns, 5000)], None))) == {
        "kept": "classify"
    }


def test_what_the_data_leaves_open_is_asked_in_the_draft(tmp_path):
    file = write(tmp_path / "a.csv", {"text": prose, "tags": but(tags(5), "", 3)})
    text = draft_job([file], None).text
    assert "`empty: negative`" in text and "`empty: unlabelled`" in text
    corpus = read(tmp_path, text.replace("label: tags", "label: tags\n        empty: negative"))
    assert len(corpus.train) + len(corpus.held_out["dev"].examples) == 120


def test_a_conversation_is_held_out_whole(tmp_path):
    columns = {"conversation_id": lambda _, at: at // 4, "text": prose, "team": one_of(*TEAMS)}
    corpus = read(tmp_path, draft_job([write(tmp_path / "a.csv", columns)], None).text)
    train, dev = ({row["conversation_id"] for row in corpus.rows(s)} for s in ("train", "dev"))
    assert (len(train), len(dev)) == (24, 6)


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("names.txt").write_text("billing\r\n\r\nshipping\r\ntech\r\n", "utf-8-sig")
    return Path("names.txt")


def drafted(*arguments):
    outcome = tiny.cli("init", *arguments, "-o", "job.yaml")
    assert outcome.status == 0, outcome.stderr
    [task] = yaml.safe_load(Path("job.yaml").read_text("utf-8"))["tasks"].values()
    return task


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("billing\nLOC:city\n", ["billing", "LOC:city"]),
        ("1: money: bills\nlate_parcel\n", {"1": "money: bills", "late_parcel": "late parcel"}),
    ],
)
def test_names_alone_draft_a_zero_shot_task(names, content, labels):
    names.write_text(content)
    write(
        Path("texts.csv"), {"body": prose, "priority": one_of("low", "high"), "label": one_of("")}
    )
    assert drafted(".", "--labels", names) == {
        "unlabelled": "texts.csv",
        "reader": {"text": "body"},
        "heads": {"texts": {"type": "classify", "labels": labels}},
    }


def test_names_are_listed_on_the_head_of_a_file_that_was_picked_and_filled_in(names):
    columns = {"text": prose, "guess": one_of(*TEAMS), "who": only(one_of("Tech ", "billing"), 9)}
    write(Path("picked.csv"), columns)
    write(Path("all.csv"), {"text": prose})
    task = drafted("picked.csv", "--labels", names, "--unlabelled", "all.csv")
    assert (task["train"], task["unlabelled"]) == ("picked.csv", "all.csv")
    assert task["heads"] == {
        "who": {"type": "classify", "label": "who", "labels": TEAMS, "rename": {"Tech": "tech"}}
    }


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        ("a\nb\na\n", "", "line 3: 'a' is no new name"),
        ("a\n", "", "names one label"),
        ("1\n2\n", "", "'1' does not"),
        ("billing\ntech\n", "biling", "Did you mean 'billing'"),
    ],
)
def test_names_that_cannot_serve_are_refused(names, content, label, message):
    names.write_text(content)
    with pytest.raises(PalmError, match=message):
        draft_job(
            [write(Path("a.csv"), {"text": prose, "label": one_of(label)})], None, labels=names
        )
