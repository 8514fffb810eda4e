import math

import pytest

import palm
from tests import tiny
from tests.training.rig import PLAIN_SGD, assert_close, record


class TwoLosses(palm.Classify):
    def loss(self, outputs, labels):
        fit = super().loss(outputs, labels)
        size = palm.Loss((outputs["logits"] ** 2).sum(), fit.count)
        return {"fit": fit, "size": size, "largest": outputs["logits"].max()}


def run(folder, kind=TwoLosses, weight=1.0, **settings):
    head = kind("intent", dropout=0.0, weight=weight)
    return record(tiny.task(folder, heads={"intent": head}), **{**PLAIN_SGD, **settings})


def test_named_losses_are_weighted_and_values_only_logged(tmp_path):
    single = run(tmp_path, palm.Classify)
    both = run(tmp_path, weight={"fit": 3, "size": 0})
    assert_close(both.gradients[0], {name: 3 * g for name, g in single.gradients[0].items()})
    update = run(tmp_path, weight={"size": 0.5}).updates[0]
    assert update.loss == pytest.approx(
        update.losses["intent.fit"] + update.losses["intent.size"] / 2
    )
    assert list(update.values) == ["intent.largest"]


def test_a_weight_for_no_loss_is_an_error(tmp_path):
    with pytest.raises(
        palm.PalmError, match="weight for 'sise' but no such loss. Did you mean 'size'"
    ):
        run(tmp_path, weight={"sise": 2})


def test_learned_weights_settle_at_one_over_each_loss(tmp_path):
    # With the model held still, exp(-s) * loss + s is least where exp(-s) is 1 / loss.
    still = [{"match": "*", "learning_rate": 0}]
    learned = run(
        tmp_path,
        steps=120,
        batch_size=60,
        groups=still,
        head_learning_rate=0.2,
        loss_weighting="uncertainty",
    )
    last = learned.updates[-1]
    for name, loss in last.losses.items():
        assert learned.trainer.learner.weights.log_variances[name] == pytest.approx(
            math.log(loss), abs=0.25
        )
    assert last.loss == pytest.approx(2, abs=0.3)
    assert learned.updates[0].loss != pytest.approx(2, abs=0.3)
