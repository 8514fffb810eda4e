import pytest

import palm
from tests import tiny


@pytest.mark.parametrize(
    ("schedule", "warmup", "shares"),
    [
        ("linear", 2, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("linear", 0.5, [1 / 3, 2 / 3, 1, 1, 2 / 3, 1 / 3]),
        ("linear", 0, [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("cosine", 2, [0.5, 1, 1, 0.853553, 0.5, 0.146447]),
        ("constant", 4, [0.25, 0.5, 0.75, 1, 1, 1]),
        ("noam", 2, [0.5, 1, 0.816497, 0.707107, 0.632456, 0.577350]),
    ],
)
def test_the_weights_move_at_the_rates_calculated_by_hand(tmp_path, schedule, warmup, shares):
    class Ones(palm.Callback):
        def before_update(self, trainer, task, gradients):
            gradients.update({name: gradient * 0 + 1 for name, gradient in gradients.items()})

    trainer = palm.Trainer(
        tiny.backbone(),
        tiny.task(tmp_path),
        steps=6,
        schedule=schedule,
        warmup=warmup,
        learning_rate=0.1,
        optimizer={"type": "sgd", "momentum": 0},
        clip_norm=None,
        callbacks=[Ones()],
    )
    bias, before = trainer.model.backbone.embeddings.norm.bias, 0.0
    for update, share in zip(trainer.updates(), shares, strict=True):
        assert update.learning_rate == pytest.approx(0.1 * share, abs=1e-6)
        assert before - bias[0].item() == pytest.approx(0.1 * share, abs=1e-6)
        before = bias[0].item()
