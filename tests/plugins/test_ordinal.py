import numpy as np
import pytest

import palm
from palm.runtime import paddle
from palm.testing import check_head
from tests import tiny
from tests.plugins.examples import Ordinal


@pytest.mark.parametrize("labels", [["no", "yes"], ["low", "medium", "high", "extreme"]])
def test_it_passes_the_checks(labels):
    check_head(Ordinal(palm.Classes("grade", labels)))


def test_the_odds_of_adjacent_grades_follow_one_score():
    head = Ordinal(palm.Classes("stars", [1, 2, 3, 4]), dropout=0.0)
    head.build(tiny.backbone())
    head.score.weight.set_value(np.eye(32, 1, dtype="float32"))
    scores = np.array([-2, -0.5, 0.5, 2], "float32")
    logits = head({"pooled": paddle.to_tensor(np.tile(scores[:, None], 32))})["logits"].numpy()
    assert np.diff(logits) == pytest.approx(scores[:, None] - [-1, 0, 1])
    assert logits.argmax(axis=1).tolist() == [0, 1, 2, 3]
