import math
from statistics import median

import pytest

from palm.tools.tune.ranges import read_search
from tests import tiny

optuna = pytest.importorskip("optuna")

RATE, SCHEDULE = "trainer.learning_rate", "trainer.schedule"


def test_later_trials_gather_where_the_scores_are_high(tmp_path, monkeypatch):
    from palm.tools.tune.folder import StudyFolder
    from palm.tools.tune.study import Study
    from palm.tools.tune.variants import Variants

    def distance(values):
        return abs(math.log10(values[RATE]) + 2)

    # Scores come from a formula, so there is no model to keep.
    monkeypatch.setattr(Study, "_settle", lambda study: None)
    ranges = [f"{RATE}=1e-9..1", f"{SCHEDULE}=linear,cosine,constant"]
    variants = Variants(*read_search(tiny.job(tmp_path), ranges))
    study, tried = Study(StudyFolder(tmp_path), variants, overwrite=False), []
    while taken := study.take(50):
        trial, lock = taken
        tried.append(values := trial.user_attrs["values"])
        score = 2 * (values[SCHEDULE] == "cosine") - distance(values)
        study.end(trial, optuna.trial.TrialState.COMPLETE, score)
        lock.release()
    # At random, the median distance would be 2.5, and a third would have that schedule.
    assert median(map(distance, tried[20:])) < 1.4
    assert sum(values[SCHEDULE] == "cosine" for values in tried[20:]) > 15
