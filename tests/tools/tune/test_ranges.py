import pytest

from palm.config.loading import parse_value
from palm.errors import PalmError
from tests import tiny

pytest.importorskip("optuna")
from optuna.distributions import FloatDistribution

from palm.tools.tune.ranges import Choices, parameter_of, read_search, spell, spell_range, value_of


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return tiny.job(tmp_path_factory.mktemp("ranges"))


@pytest.mark.parametrize(
    ("argument", "read"),
    [
        ("trainer.learning_rate=1e-5..1e-3", "1e-05..0.001:log"),
        ("trainer.learning_rate=1e-5 .. 1e-4", "1e-05..0.0001:log"),
        ("trainer.learning_rate=1e-5..1e-3:linear", "1e-05..0.001:linear"),
        ("trainer.warmup=0..0.2", "0.0..0.2:linear"),
        ("trainer.epochs=2..8", "2..8:linear"),
        ("trainer.epochs=2..8:log", "2..8:log"),
        ("trainer.epochs=1.0..4.0", "1.0..4.0:linear"),
        ("trainer.epochs=.5..3", "0.5..3.0:linear"),
        ("trainer.batch_size=8.0..32.0", "8..32:linear"),
        ("tasks.travel.heads.slots.weight=0..2", "0.0..2.0:linear"),
        ("trainer.batch_size=8, 16,32", "8,16,32"),
        ("trainer.weight_decay=0,0.01,1", "0,0.01,1"),
        ("trainer.schedule=linear,cosine", "linear,cosine"),
        ("trainer.optimizer.type=adamw,sgd", "adamw,sgd"),
        ("tasks.travel.heads.slots.crf=true,false", "true,false"),
        ("trainer.average=null,{type: ema, decay: 0.9}", 'null,{"type": "ema", "decay": 0.9}'),
    ],
)
def test_a_range_is_read_and_reads_back_from_how_it_is_shown(job, argument, read):
    key = argument.partition("=")[0]
    ranges = read_search(job, [argument])[1]
    assert spell_range(ranges[key]) == read
    assert read_search(job, [f"{key}={read}"])[1] == ranges


def test_plain_values_stay_overrides(job):
    plain = ["output=../a..b", "trainer.best_metric=[intent,mood]", "trainer.learning_rate=1e-5"]
    plain += ["tasks.travel.reader.delimiter=,", 'tasks.reviews.reader.text="a,b"']
    read, ranges = read_search(job, plain)
    assert ranges == {}
    assert read.output.endswith("/a..b")
    assert (read.trainer.best_metric, read.trainer.learning_rate) == (["intent", "mood"], 1e-5)
    assert (read.tasks["travel"].reader.delimiter, read.tasks["reviews"].reader.text) == (
        ",",
        "a,b",
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("trainer.epochs", "is not KEY=RANGE"),
        *((f"trainer.epochs={t}", "LOW..HIGH") for t in ("2-8", "2:8", "2...8", "2..", "..8")),
        *((f"trainer.epochs={t}", "LOW..HIGH") for t in ("2..8..2", "[2,8]", "[2..8]", "log:2..8")),
        ("trainer.warmup=0,1..0,5", "Decimals have a point"),
        *((f"trainer.learning_rate={t}", "0.001 and") for t in ("0,001", "0,01,0,02", "1,05e-4")),
        ("trainer.steps=1,000,2,500", "0.001 and 1000"),
        ("learning_rate=1e-5..1e-3", "Write trainer.learning_rate"),
        ("tasks.travl.epochs=1..3", "no task 'travl'. Did you mean 'travel'"),
        ("tasks.travel.heads.slot.weight=1..3", "no head 'slot'. Did you mean 'slots'"),
        *(
            (f"trainer.optimizer.beta1={t} trainer.optimizer=adamw,sgd", "would replace .*beta1")
            for t in ("0.8", "0.8..0.9")
        ),
        ("trainer.threads=1,2", "changes no trial's score"),
        ("trainer.epochs=1..3,8", "LOW..HIGH"),
        ("trainer.warmup=0.1..100", "a share below 1 or a whole number"),
        ("trainer.epochs=8..2", "below the second"),
        ("trainer.epochs=1..1e999", "within 1e15"),
        ("trainer.epochs=2..8:exp", "log or linear, not 'exp'"),
        ("trainer.warmup=0..0.5:log", "above 0"),
        ("trainer.epochs=2,3,2", "2 is there twice"),
        ("trainer.epochs=2 trainer.epochs=3", "given twice"),
        ("trainer.epochs=2,3 trainer.steps=5,9", "only one of them"),
        ("trainer.learning_rte=1e-5..1e-3", "Did you mean 'learning_rate'"),
        ("trainer.batch_size=0..8", "greater than or equal to 1"),
        ("trainer.schedule=linear,cosin", "Did you mean 'cosine'"),
        ("tasks.travel.reader.text=1..3", "takes no number"),
        ("tasks.travel.dev=0.1..0.3", "judged alike"),
        ("trainer.best_metric=intent,mood", "judged alike"),
        ("trainer.log_every=1..9", "changes no trial's score"),
        ("tasks.travel.epochs=1 tasks.reviews.epochs=1 trainer.epochs=1..3", "has its own"),
    ],
)
def test_a_mistake_is_named(job, arguments, said):
    with pytest.raises(PalmError, match=said):
        read_search(job, arguments.split())


@pytest.mark.parametrize(
    "value", ["a b", "7", "null", "a,b", "标签", 1e-5, None, [1, "x"], {"a": 1}]
)
def test_a_value_is_spelt_as_an_override_reads_it(value):
    assert parse_value(spell(value)) == value
    choices = Choices([spell(value), "other"])
    assert value_of(choices, parameter_of(choices, value)) == value


def test_rounding_keeps_a_narrow_interval_apart():
    assert value_of(FloatDistribution(1e-5, 1e-3, log=True), 0.00012345) == 0.00012
    assert value_of(FloatDistribution(0.99, 0.9999), 0.994321) == 0.9943
    assert value_of(FloatDistribution(0.123, 0.9), 0.1231) == 0.123
