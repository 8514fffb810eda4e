from contextlib import contextmanager

import numpy as np

from palm.heads.crf import crf_loss
from palm.runtime import paddle


def test_half_precision_around_it_leaves_its_gradients_alone(monkeypatch):
    """A CPU ignores `auto_cast`, so its rounding of matrix products is imitated."""
    casting, multiply = [False], paddle.matmul

    @contextmanager
    def auto_cast(enable=True):
        casting.append(enable)
        yield
        casting.pop()

    def rounded(*tensors, **options):
        product = multiply(*tensors, **options)
        return product.astype("bfloat16").astype("float32") if casting[-1] else product

    def gradient(half):
        draw = np.random.default_rng(0)
        labels = draw.integers(4, size=(3, 9))
        sure = 8 * np.eye(4)[labels] + draw.normal(size=(3, 9, 4))
        logits = paddle.to_tensor(sure, "float32", stop_gradient=False)
        with auto_cast(half):
            loss = crf_loss(
                logits, paddle.to_tensor(draw.normal(size=(4, 4))), paddle.to_tensor(labels)
            )
        loss.sum.backward()
        return logits.grad.numpy()

    monkeypatch.setattr(paddle.amp, "auto_cast", auto_cast)
    monkeypatch.setattr(paddle, "matmul", rounded)
    np.testing.assert_array_equal(gradient(half=True), gradient(half=False))
