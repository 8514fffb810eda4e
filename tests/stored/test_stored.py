"""What earlier releases stored still opens. Add a folder for each new format; never edit one."""

import json
from pathlib import Path

import pytest

import palm

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("v*/*/palm.json"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_it_answers_as_when_it_was_written(folder):
    def near(text):
        return pytest.approx(float(text), abs=1e-4)

    answers = json.loads((folder.parent / "answers.json").read_text(), parse_float=near)
    assert palm.load(folder).predict(list(answers)) == list(answers.values())
