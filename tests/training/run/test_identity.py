import pytest

import palm
from tests import tiny
from tests.training.durable import After, crash

PLUGIN = """
import palm

class Grades(palm.Classes):
    def __init__(self, label="label", labels=None{of_target}):
        super().__init__(label, labels)

    def options(self):
        return {{**super().options(){option}}}

class Head(palm.Classify):
    target_type = "mine.py:Grades"

    def __init__(self, target="label"{keyword}, **options):
        super().__init__(target, **options)
"""


def test_a_keyword_gained_with_a_default_is_no_change_until_it_is_set(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(PLUGIN.format(keyword="", of_target="", option=""))
    job = tiny.job(tmp_path, save_every=2)
    job["tasks"]["reviews"]["heads"]["mood"]["type"] = f"{file}:Head"
    crash(job, 5)
    file.write_text(PLUGIN.format(keyword=", gained=1", of_target="", option=""))
    with pytest.raises(palm.PalmError, match="mood.gained: was None, is 2"):
        palm.train(job, "tasks.reviews.heads.mood.gained=2", resume=True)
    file.write_text(
        PLUGIN.format(keyword=", gained=1", of_target=", gained=1", option=", 'gained': 1")
    )
    assert palm.train(job, resume=True)["steps"] == 12


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ("start_from", "starting weights.start_from"),
        ("backbone.pretrained", "starting weights.backbone"),
        ("tasks.reviews.heads.mood.teacher", "teachers.mood.model"),
    ],
)
def test_other_starting_weights_or_another_teacher_make_another_run(trained, tmp_path, key, reason):
    job = tiny.job(tmp_path, steps=2)
    other = tmp_path / "other"
    palm.train({**job, "backbone": {}, "start_from": trained, "output": other})
    if "teacher" not in key:
        job["backbone"] = {}
    results = palm.train(job, f"{key}={trained}")
    assert palm.train(job, f"{key}={trained}", resume=True) == results
    with pytest.raises(palm.PalmError, match=reason):
        palm.train(job, f"{key}={other}", resume=True)


def test_settings_that_a_program_writes_later_hold_when_it_resumes(tmp_path):
    def fit(*callbacks):
        trainer = palm.Trainer(tiny.backbone(), tiny.task(tmp_path), steps=4, callbacks=callbacks)
        trainer.settings.eval_every = trainer.settings.save_every = 2
        return trainer.fit(tmp_path / "run", resume=True)

    with pytest.raises(ZeroDivisionError):
        fit(After(3, lambda _: 1 / 0))
    assert fit()["steps"] == 4
    assert (tmp_path / "run/checkpoints/step-4").is_dir()
