"""Cut weights against the uncut model, in which the part that goes is made to do nothing."""

import numpy as np
import pytest

import palm
from palm.model.model import Model, to_tensors
from palm.model.state import load_state
from palm.runtime import paddle
from palm.tools.shrink.cutting import Weights
from palm.tools.shrink.units import best_units
from tests import tiny
from tests.export.bundles import scramble

FAMILIES = {
    "bert": {"pooling": "pooler"},
    "roberta": {"position_offset": 2, "token_types": 1},
    "distilbert": {"token_types": 0},
    "ernie": {"task_types": 3},
    "mpnet": tiny.FAMILIES["mpnet"],
    "modernbert": {
        "family": "modernbert",
        "family_options": {"reaches": [0, 2, 1, 0], "rotary_bases": [1000.0, 100.0, 10.0, 50.0]},
    },
}
UNITS = 48


def made(options, private):
    heads = {name: palm.Classify(palm.Classes("y", labels=["a", "b"])) for name in ("one", "two")}
    model = Model(palm.Transformer(**options), heads)
    model.branch("own", ["two"], private.get("own", 0))
    model.eval()
    return model


def scrambled(family, private=0):
    options = tiny.backbone(layers=4, intermediate_size=UNITS, **FAMILIES[family]).options()
    model = made(options, {"own": private})
    scramble(model)
    return model


def rebuilt(weights):
    model = made(weights.options, weights.private)
    load_state(model, weights.state, "the cut")
    return model


def batch(seed, rows=40):
    draw = np.random.default_rng(seed)
    ids = draw.integers(2, len(tiny.VOCABULARY), (rows, 12))
    mask = (np.arange(12) < draw.integers(4, 13, (rows, 1))).astype(np.int64)
    return {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": mask}


def vectors(model):
    with paddle.no_grad():
        features = model.features(to_tensors(batch(1)), ["one", "two"])
    return np.stack([of_head["pooled"].numpy() for of_head in features.values()])


def blocks(model):
    own = model.private["own"].layers.values() if model.private else ()
    return [*model.backbone.layers, *own]


def edit(parameter, change):
    values = parameter.numpy()
    change(values)
    parameter.set_value(values)


def with_fewer_units(model, count, *, backward=True):
    def run():
        features = model.features(to_tensors(batch(0)), ["one", "two"])
        if backward:
            sum(of_head["pooled"][:, 0].sum() for of_head in features.values()).backward()

    return rebuilt(Weights.of(model).with_units(best_units(model, [run], count)))


@pytest.mark.parametrize("family", FAMILIES)
def test_cutting_units_whose_weights_are_zero_changes_nothing(family):
    model, draw = scrambled(family, private=2), np.random.default_rng(0)
    for block in blocks(model):
        idle = draw.permutation(UNITS)[:16]
        edit(block.contract.weight, lambda weight, idle=idle: weight.__setitem__(idle, 0))
    smaller = with_fewer_units(model, UNITS - 16)
    assert {block.contract.weight.shape[0] for block in blocks(smaller)} == {UNITS - 16}
    assert vectors(smaller) == pytest.approx(vectors(model), abs=1e-4)
    assert vectors(with_fewer_units(model, 16)) != pytest.approx(vectors(model), abs=1e-2)


def test_the_units_stay_that_the_loss_depends_on():
    model = scrambled("distilbert")
    guided, blind = (
        np.abs(vectors(with_fewer_units(model, 16, backward=known)) - vectors(model))[..., 0].mean()
        for known in (True, False)
    )
    assert guided < 0.8 * blind


def test_a_unit_takes_over_the_work_of_its_twin():
    model, half = scrambled("bert"), UNITS // 2
    for block in blocks(model):
        for parameter in (block.expand.weight, block.expand.bias):
            parameter.set_value(np.tile(parameter.numpy()[..., :half], 2))
    whole, refitted = vectors(model), vectors(with_fewer_units(model, half, backward=False))
    for block in blocks(model):
        edit(block.contract.weight, lambda weight: weight[half:].fill(0))
    assert np.abs(refitted - whole).mean() < np.abs(vectors(model) - whole).mean() / 10


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("private", "left"), [(0, 0), (1, 1), (3, 2), (4, 3)])
def test_cutting_a_layer_is_as_skipping_it(family, private, left):
    model = scrambled(family, private)
    smaller = rebuilt(Weights.of(model).with_layers([0, 2, 3]))
    assert (len(smaller.backbone.layers), smaller.private_count("own")) == (3, left)
    assert vectors(smaller) != pytest.approx(vectors(model), abs=1e-2)
    for name, layer in model.named_sublayers():
        if name.endswith(".layers.1"):
            layer.forward = lambda tokens, *_: tokens
    assert vectors(smaller) == pytest.approx(vectors(model), abs=1e-5)


def test_modernberts_last_norm_outlives_its_layer():
    model = scrambled("modernbert")
    for block in blocks(model)[1:]:
        for dense in (block.attention_output, block.contract):
            edit(dense.weight, lambda weight: weight.fill(0))
    smaller = rebuilt(Weights.of(model).with_layers([0]))
    assert vectors(smaller) == pytest.approx(vectors(model), abs=1e-5)


def test_a_task_whose_private_layers_all_go_reads_the_shared_ones():
    smaller = rebuilt(Weights.of(scrambled("bert", private=2)).with_layers([0, 1]))
    shared, own = vectors(smaller)
    assert not smaller.private
    assert (shared == own).all()
