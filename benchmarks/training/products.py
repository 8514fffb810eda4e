"""The time that the dense layers' matrix products take with nothing around them."""

import time
from collections.abc import Iterable

from palm.kernels import bfloat16
from palm.kernels.sizes import LANES, parts
from palm.runtime import paddle
from palm.training.trainer import MultiHeadTrainer


def product_seconds(trainer: MultiHeadTrainer, tokens: Iterable[int]) -> float:
    """Of updates with so many tokens each, in the trainer's precision."""
    layers, is_narrow = trainer.model.backbone.layers, trainer.settings.precision == "bf16"
    weights = [parameter.detach() for parameter in layers.parameters() if parameter.ndim == 2]
    if is_narrow:
        weights = [bfloat16.narrowed(weight, len(weight)) for weight in weights]
    seconds, widths = 0.0, {width for weight in weights for width in weight.shape}
    for count in tokens:
        rows = {width: paddle.ones([count, width]) for width in widths}
        if is_narrow:
            padded = parts(count, LANES) * LANES
            rows = {width: bfloat16.narrowed(rows[width], padded) for width in widths}
        started = time.perf_counter()
        for weight in weights:
            inputs, grad = (rows[width] for width in weight.shape)
            if is_narrow:
                for pair in ((inputs, weight), (grad, weight.T), (inputs.T, grad)):
                    bfloat16._product(*pair)
            else:
                paddle.matmul(inputs, weight)
                paddle.matmul(grad, weight, transpose_y=True)
                paddle.matmul(inputs, grad, transpose_x=True)
        seconds += time.perf_counter() - started
    return seconds
