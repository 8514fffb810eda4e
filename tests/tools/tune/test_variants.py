import numpy as np
import pytest

from palm.errors import PalmError
from tests import tiny

pytest.importorskip("optuna")
from palm.tools.tune.judging import noise
from palm.tools.tune.ranges import read_search, spell_range
from palm.tools.tune.variants import Variants

pytestmark = pytest.mark.usefixtures("small_jobs")
RATES = {
    "trainer.learning_rate": "0.00075..0.012:log",
    "trainer.head_learning_rate": "0.00075..0.012:log",
}


def variants_of(job, *arguments):
    return Variants(*read_search(job, arguments))


@pytest.mark.parametrize(
    ("overrides", "others"),
    [
        (
            ["trainer.epochs=4", "tasks.reviews.epochs=1"],
            {"tasks.travel.epochs": "2..8:log", "tasks.reviews.epochs": "0.5..2.0:log"},
        ),
        (["tasks.reviews.dev=null"], {"tasks.travel.epochs": "0.5..2.0:log"}),
        (
            ["trainer.steps=30"],
            {"trainer.steps": "15..60:log", "tasks.reviews.mix_ratio": "0.167..1.5:log"},
        ),
        (
            ["tasks.reviews.mix_ratio=3"],
            {"trainer.epochs": "0.5..2.0:log", "tasks.reviews.mix_ratio": "1.0..9.0:log"},
        ),
        (
            ["trainer.temperature=3"],
            {"trainer.epochs": "0.5..2.0:log", "trainer.temperature": "1.0..9.0:log"},
        ),
    ],
)
def test_the_centre_of_the_usual_space_is_the_job(tmp_path, overrides, others):
    variants = variants_of(tiny.job(tmp_path), *overrides)
    assert {key: spell_range(span) for key, span in variants.ranges.items()} == RATES | others
    centre, own = (variants.make(v, tmp_path).fit.trainer for v in (variants.standing, {}))
    assert centre.recipe.quotas == own.recipe.quotas


def test_trials_with_other_class_weights_are_judged_alike(tmp_path):
    key = "tasks.reviews.heads.mood.class_weights"
    job = tiny.job(tmp_path)
    job["tasks"]["reviews"]["heads"]["mood"]["class_weights"] = "balanced"
    variants = variants_of(job, f"{key}=null,balanced")
    assert variants.make({key: None}, tmp_path).fit.selection.metrics[-1] == ("mood", "f1")


def test_a_frozen_backbones_rate_is_not_searched(tmp_path):
    job = tiny.job(tmp_path, groups=[{"match": "backbone", "frozen": True}])
    assert variants_of(job).ranges.keys() & RATES == {"trainer.head_learning_rate"}


def test_what_palm_chose_holds_when_a_rate_or_the_length_is_set(tmp_path, trained):
    job = tiny.job(tmp_path) | {"backbone": str(trained / "model"), "trainer": {}}
    job["tasks"] = {"the.reviews": job["tasks"]["reviews"]}
    variants = variants_of(job)
    assert variants.standing["trainer.epochs"] == 11
    longer = variants.make(variants.standing | {"trainer.epochs": 30}, tmp_path)
    assert longer.job["tasks"]["the.reviews"]["rate_scale"] == 0.5
    assert longer.job["trainer"]["layer_decay"] < 1
    # 28 rows in batches of 16, and five evaluations as the job has.
    assert longer.job["trainer"]["eval_every"] == 30 * 2 // 5


@pytest.mark.parametrize(
    "searched", ["layer_decay=0.3..1.0", "learning_rate=1e-5..1e-2", "optimizer.beta1=0.5..0.9"]
)
def test_a_key_that_is_searched_moves_no_other_default(tmp_path, trained, searched):
    job = tiny.job(tmp_path) | {"backbone": str(trained / "model"), "trainer": {}}
    del job["tasks"]["travel"]
    variants = variants_of(job, f"trainer.{searched}")
    centre, own = (variants.make(values, tmp_path).job for values in (variants.standing, {}))
    assert centre == own
    assert own["trainer"]["patience"] is None


def test_held_out_rows_must_be_the_same_for_all(tmp_path):
    job = tiny.job(tmp_path)
    files = f"tasks.reviews.train={tmp_path}/moods.jsonl,{tmp_path}/train.jsonl"
    variants = variants_of(job, files)
    variants.check(variants.ranges)
    variants = variants_of(job, "tasks.reviews.dev=0.25", files)
    assert variants.make({"trainer.seed": 5}, tmp_path).overrides == ["trainer.seed=5"]
    with pytest.raises(PalmError, match="changes the dev rows"):
        variants.check(variants.ranges)


def jackknifed(right):
    return [right.mean(), *(np.delete(right, row).mean() for row in range(len(right)))]


def test_the_noise_is_that_of_a_paired_t_test_and_grows_with_the_rivals():
    from scipy import stats

    ours, theirs = np.random.default_rng(0).integers(0, 2, (2, 80)).astype(float)
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    one = [jackknifed(ours)], [jackknifed(theirs)]
    assert noise(*one, rivals=1) == pytest.approx((high - low) / 2, rel=1e-3)
    assert noise(*one, rivals=10) == pytest.approx((high - low) / 2 * 2.807 / 1.96, rel=1e-3)
    # A second head that errs on the same rows brings no new evidence.
    assert noise(one[0] * 2, one[1] * 2, rivals=1) == pytest.approx(noise(*one, rivals=1))
    assert noise([], [], rivals=1) is None
