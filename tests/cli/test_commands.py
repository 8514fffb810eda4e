import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests import tiny

IMPORTS = """
import sys
from palm.cli import main
try:
    main(sys.argv[1:])
finally:
    print("imported:", sorted({"paddle", "numba", "numpy"} & set(sys.modules)))
"""


def imported(*arguments):
    done = subprocess.run(
        [sys.executable, "-c", IMPORTS, *map(str, arguments)], capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout.rpartition("imported: ")[2].strip()


def test_help_and_mistakes_do_not_wait_for_paddle(tmp_path):
    job = tiny.write_job(tmp_path, tiny.job(tmp_path))
    assert imported("--help") == (0, "[]")
    assert imported("train", job, "trainer.epoch=1") == (2, "['numpy']")
    assert imported("train", job, "tasks.travel.reader.text=tokns") == (2, "['numpy']")
    assert imported("check", job, "tasks.travel.reader.text=tokns") == (2, "['numpy']")


def test_train_prints_a_table_and_never_overwrites_unasked(tmp_path):
    job = tiny.write_job(tmp_path, tiny.job(tmp_path))
    first = tiny.cli("train", job)
    assert first.status == 0
    assert all(word in first.stdout for word in ("intent", "accuracy", "dev", "test"))
    before = (tmp_path / "run/results.json").read_text()
    second = tiny.cli("train", job, "trainer.steps=2")
    assert (second.status, second.stdout) == (2, "")
    assert "--overwrite" in second.stderr
    assert (tmp_path / "run/results.json").read_text() == before
    assert tiny.cli("train", job, "trainer.steps=2", "--overwrite").status == 0
    assert json.loads((tmp_path / "run/results.json").read_text())["steps"] == 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "train.jsonl"),
        ('{"words": ["a"], "intent": "x", "slots": ["O"]}', "columns are: words, intent, slots"),
        ('{"tokens": ["a"], "intnt": "x", "slots": ["O"]}', "Did you mean 'intnt'?"),
        (
            '{"tokens": ["a"], "intent": "x", "slots": ["B-x"]}\n'
            '{"tokens": ["a", "b"], "intent": "y", "slots": ["O"]}',
            "train.jsonl, line 2",
        ),
    ],
)
def test_bad_data_is_named_and_nothing_is_written(tmp_path, content, expected):
    (tmp_path / "train.jsonl").write_text(content)
    outcome = tiny.cli("train", tiny.write_job(tmp_path, tiny.job(tmp_path)))
    assert outcome.status == 2
    assert expected in outcome.stderr
    assert not (tmp_path / "run").exists()


def test_evaluate_gives_metrics_by_head_and_by_column(trained):
    file = trained.parent / "test.jsonl"
    scores = json.loads(tiny.cli("evaluate", trained, file, "--json", "--task", "travel").stdout)
    # The calibration error is a mean of scores, whose rounding follows the batch size.
    final = json.loads((trained / "results.json").read_text())["test"]
    assert scores == {head: pytest.approx(of_head, abs=1e-6) for head, of_head in final.items()}
    groups = json.loads(tiny.cli("evaluate", trained, file, "--json", "--by", "language").stdout)
    assert sum(group["rows"] for group in groups["mood"].values()) == 19
    assert "accuracy" in tiny.cli("evaluate", trained / "model", file).stdout


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("in.txt", "eat in oslo bad\n\nfly in rome good\n", []),
        ("in.tsv", "id\ttext\n1\teat in oslo bad\n2\t\n3\tfly in rome good\n", []),
        (
            "in.csv",
            "1,eat in oslo bad\n2,\n3,fly in rome good\n",
            ["--reader", "columns=[id, text]"],
        ),
    ],
)
def test_predict_gives_a_line_for_each_row_in_order(trained, tmp_path, name, content, options):
    (tmp_path / name).write_text(content)
    lines = tiny.cli("predict", trained, tmp_path / name, *options).stdout.splitlines()
    first, empty, last = map(json.loads, lines)
    assert (first["intent"]["label"], last["intent"]["label"]) == ("food", "flight")
    assert empty["slots"]["tags"] == []


def test_users_text_stays_text_in_the_terminal(trained, tmp_path):
    text = "[bold]x\x1b[2J\x9b\u2028y"
    printed = tiny.cli("predict", trained, "--text", text).stdout
    assert printed.rstrip("\n").isprintable()
    assert "\x1b" in "".join(json.loads(printed)["slots"]["tokens"])
    complaint = tiny.cli("predict", tmp_path / text, "--text", "x").stderr
    assert "[bold]x\\u001b[2J" in complaint


def test_the_version_is_the_projects():
    name, version = tiny.cli("--version").stdout.split()
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    assert name == "palm"
    assert f'\nversion = "{version}"\n' in project
