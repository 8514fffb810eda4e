import json
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest

import palm
from palm.tools.report import Reporter, write_report
from palm.tools.report.charts import Axis, dot_chart
from tests import tiny

MARKUP = "<i x=\"1\" y='2'>标签&amp;"


def comparison(head="intent", task="words"):
    judged = {"joint": 0.9, "difference": -0.05, "interval": [-0.08, -0.02], "verdict": "hurt"}
    costs = {"parameters": 1234, "train_seconds": 120.0, "predict_seconds": 0.5}
    return {
        "format_version": 1,
        "heads": {head: judged | {"alone": 0.95, "metric": "f1", "split": "test", "rows": 19}},
        "seeds": 3,
        "costs": {"joint": costs, "alone": costs | {"parameters": 2468}},
        "affinity": {"heads": [head, "mood"], "matrix": [[1.0, -0.25], [None, 1.0]]},
        "ablations": {task: {head: judged | {"without": 0.875, "verdict": "helped"}}},
    }


def compared(folder, content):
    (folder / "compare").mkdir()
    (folder / "compare/comparison.json").write_text(json.dumps(content))
    return folder / "compare"


def body(folder):
    """Parsed as XML, which forgives nothing that is left unescaped."""
    page = write_report(folder).read_text("utf-8")
    return ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])


def text(element):
    return "".join(element.itertext())


def cards(folder):
    found = [div for div in body(folder).iter("div") if div.find("h3") is not None]
    return {text(card.find("h3")): card for card in found}


def rows(card):
    return [[text(cell) for cell in row] for row in card.findall(".//tbody/tr")]


def lines(card):
    return {
        text(line): [tuple(map(float, p.split(","))) for p in line.get("points").split()]
        for line in card.iter("polyline")
    }


def logged(folder, records):
    base = {"task": "t", "learning_rate": 1e-4, "gradient_norm": 1.0}
    records = [base | record if "loss" in record else record for record in records]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A task, a head, a label, a group, a text and the folder are all named with markup."""
    folder = tmp_path_factory.mktemp("report")
    marked = {"intent": MARKUP, "language": MARKUP, "tokens": [MARKUP, "\x1b[0m"], "slots": None}
    tiny.write_rows(folder / "train.jsonl", [*tiny.rows(23), tiny.rows(1)[0] | marked])
    tiny.write_rows(folder / "dev.jsonl", [*tiny.rows(9), tiny.rows(1)[0] | marked])
    heads = {MARKUP: palm.Classify("intent"), "slots": palm.Tag("slots")}
    files = {split: folder / f"{split}.jsonl" for split in ("dev", "test")}
    task = tiny.task(folder, MARKUP, heads, group_by="language", **files)
    out = folder / "a&b"
    settings = {"steps": 6, "batch_size": 8, "log_every": 1, "eval_every": 2, "affinity": True}
    palm.Trainer(tiny.backbone(), task, callbacks=[Reporter(out)], **settings).fit(out)
    return out


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / run.name)


def test_a_finished_run_shows_its_results(run):
    found, results = cards(run), json.loads((run / "results.json").read_text("utf-8"))
    scores = [f"{results[split][MARKUP]['accuracy']:.3f}" for split in ("dev", "test")]
    assert rows(found["The kept model"])[0] == [MARKUP, "accuracy", *scores]
    assert rows(found["Mix of updates"]) == [[MARKUP, "6", "6", "100%"]]
    losses = lines(found[f"Loss of {MARKUP}"])
    assert {name: len(line) for name, line in losses.items()} == {
        MARKUP: 6,
        "slots": 6,
        "(total)": 6,
    }
    assert len(lines(found["slots on dev"])["f1"]) == 3
    assert found.keys() >= {"Learning rate", "Affinity", "Confusions", "Scores per label"}


def test_the_details_are_those_of_the_kept_model_on_dev(run):
    details = json.loads((run / "details.json").read_text("utf-8"))["heads"][MARKUP]
    accuracy = palm.load(run).evaluate(run.parent / "dev.jsonl")[MARKUP]["accuracy"]
    assert (details["split"], details["rows"], details["file"]) == ("dev", 10, "dev.jsonl")
    assert details["mistakes"]["count"] == round(10 * (1 - accuracy))


def test_users_text_stays_text_and_the_page_fetches_nothing(copy):
    compared(copy, comparison(MARKUP, MARKUP))
    page, found = body(copy), cards(copy)
    assert text(page.find(".//h1")) == "a&b"
    assert [f"{MARKUP} \ufffd[0m", MARKUP] in [
        r[1:3] for r in rows(found["Most confident mistakes"])
    ]
    assert MARKUP in [row[0] for row in rows(found[f"{MARKUP} by group, on dev"])]
    assert rows(found[f"With and without {MARKUP}"])[0][0] == MARKUP
    assert MARKUP in [element.get("title") for element in page.iter()]
    source = (copy / "report.html").read_text("utf-8")
    assert [bad for bad in ("<i x", "<script", "src=", "url(", "://") if bad in source] == []


@pytest.mark.parametrize("asked", ["", "compare"])
def test_a_comparison_shows_verdicts_costs_and_affinity(tmp_path, asked):
    compared(tmp_path, comparison())
    found = cards(tmp_path / asked)
    assert rows(found["Joint training against each head alone"]) == [
        ["intent", "hurt", "0.900", "0.950", "−0.050", "", "−0.080 to −0.020", "f1, 19 test rows"]
    ]
    assert rows(found["With and without words"])[0][:4] == ["intent", "helped", "0.900", "0.875"]
    assert rows(found["Costs"])[:2] == [
        ["parameters", "1,234", "2,468"],
        ["training", *["2.0 min"] * 2],
    ]
    assert rows(found["Affinity"]) == [["intent", "1.00", "−0.25"], ["mood", "–", "1.00"]]


def test_an_unfinished_run_shows_its_log_and_no_stale_details(copy):
    (copy / "results.json").unlink()
    with (copy / "metrics.jsonl").open("a") as log:
        log.write('{"step": 7, "ta')
    assert "Unfinished" in text(body(copy))
    assert "At step 6" in cards(copy)
    assert "Confusions" not in cards(copy)


@pytest.mark.parametrize(
    ("steps", "splits", "present", "absent"),
    [
        (0, ["dev"], "Confusions", "Learning rate"),
        (1, ["test"], "Confusions", "No scores"),
        (1, [], "No scores", "Confusions"),
    ],
)
def test_runs_with_no_steps_or_no_dev_set(tmp_path, steps, splits, present, absent):
    task = tiny.task(tmp_path, **{split: tmp_path / f"{split}.jsonl" for split in splits})
    out = tmp_path / "run"
    palm.Trainer(tiny.backbone(), task, steps=steps, callbacks=[Reporter(out)]).fit(out)
    assert present in cards(out)
    assert absent not in cards(out)


def test_a_target_that_answers_in_its_own_form_does_not_spoil_the_run(tmp_path, caplog):
    task = tiny.task(tmp_path, dev=tmp_path / "dev.jsonl")
    target, out = task.heads["intent"].target, tmp_path / "run"
    target.decode, target.score = lambda *_: {"mine": 1}, lambda *_: {"accuracy": 0.5}
    palm.Trainer(tiny.backbone(), task, steps=0, callbacks=[Reporter(out)]).fit(out)
    assert "no details of head 'intent'" in caplog.text
    assert list(json.loads((out / "details.json").read_text())["heads"]) == ["slots"]


def test_a_curve_passes_through_its_values_as_the_axis_labels_them(tmp_path):
    records = [
        {"step": step, "loss": loss, "losses": {"h": loss}, "values": {"h.v": float("nan")}}
        for step, loss in ((0, 4.0), (50, 1.0), (100, 2.0))
    ]
    found = cards(logged(tmp_path, records))
    labels = list(found["Loss of t"].iter("text"))
    x = {t.text: float(t.get("x")) for t in labels if t.get("text-anchor") == "middle"}
    y = {t.text: float(t.get("y")) - 3.5 for t in labels if t.get("text-anchor") == "end"}
    middle = (x["0"] + x["100"]) / 2
    wanted = [(x["0"], y["4"]), (middle, y["1"]), (x["100"], y["2"])]
    assert lines(found["Loss of t"]) == {"h": wanted}
    assert "No finite values" in text(found["Value of h.v"])


@pytest.mark.parametrize("values", [[0], [1], [-3, -3], [0, 2e-5], [0.971, 0.976], [-1e9, 7]])
def test_an_axis_holds_its_values(values):
    axis = Axis(values, 0, 100)
    assert 2 <= len(axis.ticks) <= 8
    assert all(0 <= axis(value) <= 100 for value in values + axis.ticks)


def test_a_long_run_makes_a_small_page(tmp_path):
    logged(tmp_path, [{"step": step, "loss": 1 / step} for step in range(1, 10_001)])
    assert write_report(tmp_path).stat().st_size < 30_000


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("results.json", "{", "results.json is damaged"),
        ("results.json", '{"steps": 1}', "malformed.*KeyError"),
        ("details.json", '{"format_version": 2}', "Upgrade palm"),
    ],
)
def test_a_damaged_file_is_refused_and_the_earlier_page_stays(copy, file, content, message):
    before = write_report(copy).read_bytes()
    (copy / file).write_text(content)
    with pytest.raises(palm.PalmError, match=message):
        write_report(copy)
    assert (copy / "report.html").read_bytes() == before


def test_the_command_needs_no_paddle(copy):
    code = "import sys; sys.modules['paddle'] = None; from palm.cli import main; main()"
    output = subprocess.check_output([sys.executable, "-c", code, "report", copy], text=True)
    assert output == f"{copy / 'report.html'}\n"
    refused = tiny.cli("report", copy / "model")
    assert refused.status == 2
    assert "holds no metrics.jsonl" in " ".join(refused.stderr.split())


def test_a_narrow_log_scale_has_ticks_near_both_ends():
    chart = dot_chart([(1.0, 0.5, "", "c0"), (3.9, 0.6, "", "c0")], title="epochs", log=True)
    ticks = ElementTree.fromstring(chart).findall("text[@text-anchor='middle']")
    assert [tick.text for tick in ticks] == ["1", "2", "3", "4"]
