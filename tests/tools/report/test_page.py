import json
import re
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from collections import Counter
from pathlib import Path

import pytest

import palm
from palm.tools.report import Reporter, write_report
from palm.tools.report.charts import Axis, dot_chart
from palm.tools.report.files import read_folder
from tests import tiny

STORED = Path(__file__).parents[2] / "stored"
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
    """If the folder holds a run, the comparison is of its job."""
    joint = folder / "compare/joint/seed-0"
    joint.mkdir(parents=True)
    for file in filter(Path.is_file, folder.iterdir()):
        shutil.copy(file, joint)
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
    scores = [f"{results[split][MARKUP]['accuracy']:.3f}" for split in ("dev", "baseline", "test")]
    assert rows(found["The kept model"])[:2] == [[MARKUP], ["accuracy", *scores]]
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
    assert (details["split"], details["rows"], details["files"]) == ("dev", 10, ["dev.jsonl"])
    assert details["mistakes"]["count"] == round(10 * (1 - accuracy))


def test_users_text_stays_text_and_the_page_fetches_nothing(copy):
    compared(copy, comparison(MARKUP, MARKUP))
    (copy / "problems.json").write_text(json.dumps({"warnings": [MARKUP], "error": MARKUP}))
    page, found = body(copy), cards(copy)
    assert text(page.find(".//h1")) == "a&b"
    assert [f"{MARKUP} \ufffd[0m", MARKUP] in [
        r[1:3] for r in rows(found["Most confident mistakes"])
    ]
    assert MARKUP in [row[0] for row in rows(found[f"{MARKUP} by group, on dev"])]
    assert rows(found[f"With and without {MARKUP}"])[0][0] == MARKUP
    assert MARKUP in [element.get("title") for element in page.iter()]
    assert text(found["Warnings"].find("ul")) == MARKUP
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
    assert "The latest evaluation" in cards(copy)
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
    assert lines(found["Loss of t"]) == {"(total)": wanted}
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
        ("results.json", '{"steps": 1}', "results.json is damaged: model_step"),
        ("details.json", '{"format_version": 3}', "Upgrade palm"),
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


def test_the_page_names_its_job_and_encoder():
    pages = {
        "runs/finished": "travel (intent, slots) on train.jsonl; reviews (moods, stars) on moods",
        "runs/compared/compare": "travel (intent, mood) on train.jsonl",
        "tune/run/tune": "(slots) on train.jsonl",
    }
    for path, job in pages.items():
        setup = read_folder(STORED / "v2" / path, "").setup
        assert job in setup.job()
        assert re.fullmatch(r"\d layers? of width \d+", setup.encoder())


def test_a_pretrained_encoder_and_a_folder_called_run_are_named(tmp_path):
    run = shutil.copytree(STORED / "v2/runs/finished", tmp_path / "tickets/run")
    job = (run / "job.yaml").read_text()
    (run / "job.yaml").write_text(job.replace("backbone:", "backbone:\n  pretrained: org/mini"))
    header = body(run).find("header")
    assert text(header.find("h1")) == "tickets/run"
    assert "Job: travel (intent, slots) on train.jsonl" in text(header)
    assert "Encoder: org/mini, 3 layers of width 12" in text(header)


def test_every_mistake_is_on_the_page_with_its_own_file_and_line(tmp_path):
    job = tiny.job(tmp_path, steps=0, head_start="random")
    files = {f"{month}/dev.jsonl": tiny.rows(40, seed) for month, seed in (("jan", 7), ("feb", 8))}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir()
        tiny.write_rows(tmp_path / name, content)
    job["tasks"] = {"travel": job["tasks"]["travel"] | {"dev": [str(tmp_path / n) for n in files]}}
    del job["tasks"]["travel"]["heads"]["slots"]
    accuracy = palm.train(job)["dev"]["intent"]["accuracy"]
    count = read_folder(tmp_path / "run", "").run.details.heads["intent"].rows
    found = cards(tmp_path / "run")
    listed = rows(found["Most confident mistakes"])
    assert 20 < len(listed) == round(count * (1 - accuracy))
    for place, quoted, gold, _, _ in listed:
        name, line = place.split(", line ")
        assert [files[name][int(line) - 1][key] for key in ("text", "intent")] == [quoted, gold]
    pairs = Counter((gold, predicted) for _, _, gold, predicted, _ in listed)
    summaries = [text(one) for one in found["Commonest confusions"].iter("summary")]
    assert sorted(summaries) == sorted(f"{n}{a} → {b}" for (a, b), n in pairs.items())


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_an_older_run_opens_whole_and_gives_no_mistake_to_a_wrong_file(tmp_path, release):
    run = shutil.copytree(STORED / release / "runs/finished", tmp_path / "run")
    titles = [text(title) for title in body(run).iter("h3")]
    assert [titles.count(one) for one in ("Confusions", "Scores per label")] == [2, 3]
    assert rows(cards(run)["Confusions"])[1][0] == "no entity"
    identity = json.loads((run / "run.json").read_text())
    identity["tasks"]["travel"]["dev"]["content"] *= 2
    (run / "run.json").write_text(json.dumps(identity))
    assert rows(cards(run)["Rows with the most errors"])[0][0].startswith("one of the files, line")


def test_a_curve_that_was_logged_before_calibration_says_so(tmp_path):
    run = shutil.copytree(STORED / "v2/runs/finished", tmp_path / "run")
    results = json.loads((run / "results.json").read_text())
    results["dev"]["moods"]["f1"] = 0.382
    (run / "results.json").write_text(json.dumps(results))
    found = cards(run)
    assert "Calibrated, the kept model has f1 0.382." in text(found["moods on dev"])
    assert "alibrated" not in text(found["slots on dev"])
    assert "slots on dev: calibration_error" not in found


def test_the_curves_agree_with_the_table_and_the_best_step_is_kept(tmp_path):
    job = tiny.job(tmp_path, epochs=2, eval_every=4, best_metric=["moods"])
    heads = job["tasks"]["travel"]["heads"]
    heads["moods"] = {"type": "multilabel", "label": "intent"}
    results = palm.train(job)
    found, step = cards(tmp_path / "run"), results["model_step"]
    for head, metrics in results["dev"].items():
        tips = [text(dot) for dot in found[f"{head} on dev"].iter("circle")]
        for metric in metrics.keys() - {"calibration_error"}:
            assert f"{metric}: {metrics[metric]:.4g} at step {step}" in tips
    log = read_folder(tmp_path / "run", "").run.log
    assert results["dev"]["moods"]["f1"] == max(one.dev["moods"]["f1"] for one in log if one.dev)


def test_a_run_that_diverged_says_why_and_shows_its_settings(tmp_path):
    with pytest.raises(palm.PalmError, match="The loss is nan") as failure:
        palm.train(tiny.job(tmp_path, learning_rate=1e20, clip_norm=None))
    assert text(next(iter(cards(tmp_path / "run").values()))) == f"Failed{failure.value}"
    assert "Encoder: 2 layers of width 32" in text(body(tmp_path / "run"))


def test_verdicts_are_shown_only_beside_a_run_of_their_job(tmp_path):
    job = tiny.job(tmp_path, steps=3)
    del job["tasks"]["reviews"]
    palm.compare(job, seeds=1, mend=True)
    run, title = tmp_path / "run", "Joint training against each head alone"
    palm.train(job)
    assert cards(run).keys() >= {title, "The result of --mend"}
    palm.train(job, "trainer.learning_rate=0.01", overwrite=True)
    assert title not in (run / "report.html").read_text("utf-8")
    tiny.write_rows(tmp_path / "test.jsonl", tiny.rows(19, seed=9))
    palm.train(job, overwrite=True)
    assert title not in cards(run)
    assert title in cards(run / "compare")


def test_the_result_of_mending_is_on_the_page(tmp_path):
    costs = {"parameters": 1234, "predict_seconds": 0.5}
    mended = {
        "private_layers": {"travel": 2, "reviews": 0},
        "heads": {"intent": {"alone": 0.95, "mended": 0.9, "hurt": True}},
        "costs": {"joint": costs, "mended": costs | {"parameters": 2000}},
    }
    found = cards(compared(tmp_path, comparison() | {"mended": mended}))
    assert rows(found["The result of --mend"]) == [["intent", "f1", "0.950", "0.900", "still hurt"]]
    assert "travel 2, reviews 0" in text(found["The result of --mend"])
    assert rows(found["Costs of the private layers"])[0] == ["parameters", "1,234", "2,000"]


def test_what_went_wrong_comes_first(copy):
    (copy / "problems.json").unlink(missing_ok=True)
    assert next(iter(cards(copy))) == "The kept model"
    compared(copy, comparison())
    problems = {"warnings": ["3 rows were cut."], "error": None}
    (copy / "problems.json").write_text(json.dumps(problems))
    assert text(next(iter(cards(copy).values()))) == "Warnings3 rows were cut."
    (copy / "results.json").unlink()
    (copy / "problems.json").write_text(json.dumps(problems | {"error": "The loss is nan."}))
    first, second, *_ = map(text, cards(copy).values())
    assert (first, second) == ("FailedThe loss is nan.", "Warnings3 rows were cut.")


def test_stages_and_notes_are_shown(copy):
    stages = ["weak labels", None, None, "self-training"]
    logged(copy, [{"step": 10 * n, "loss": 1, "stage": s} for n, s in enumerate(stages, start=1)])
    results = json.loads((copy / "results.json").read_text("utf-8"))
    (copy / "results.json").write_text(json.dumps(results | {"notes": ["It gained 0.02."]}))
    found = cards(copy)
    assert text(found["Notes"].find("ul")) == "It gained 0.02."
    assert rows(found["Stages"]) == [["weak labels", "1", "10"], ["self-training", "31", "40"]]
    x = {label.text: label.get("x") for label in found["Loss of t"].iter("text")}
    shaded = found["Loss of t"].findall(".//path[@class='stage']")
    assert [text(one) for one in shaded] == ["weak labels", "self-training"]
    assert shaded[1].get("d").startswith(f"M{x['30']},8H{x['40']}V")


@pytest.mark.parametrize("scores", [(1, 1), (0.95, 0.95), (0.2, 0.3), (0.97, 0.999)])
def test_an_accuracy_axis_ends_at_1(tmp_path, scores):
    records = [{"step": n, "dev": {"h": {"accuracy": one}}} for n, one in enumerate(scores, 1)]
    chart = cards(logged(tmp_path, records))["h on dev"]
    assert max(float(t.text) for t in chart.iter("text") if t.get("text-anchor") == "end") == 1
