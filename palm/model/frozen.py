"""The pooled vectors of an encoder as it is, through the cache that `pick` and `train` share."""

from collections.abc import Sequence

import numpy as np

from palm import runtime
from palm.attrs import Arrays
from palm.backbones.backbone import Backbone
from palm.data.example import Window
from palm.kernels import bfloat16
from palm.kernels.native.processor import processor
from palm.model.model import to_tensors
from palm.model.origins import checksum
from palm.model.splitting import encode_as_fits
from palm.model.state import named_tensors
from palm.readers.reader import Reader
from palm.runtime import paddle
from palm.supervision.vectors import sentence_vectors


def frozen_vectors(backbone: Backbone, reader: Reader, windows: Sequence[Window]) -> np.ndarray:
    """[N, H] for one or more windows, with no dropout."""

    def encode(inputs: Arrays) -> np.ndarray:
        read = to_tensors({name: inputs[name] for name in backbone.inputs})
        outputs = encode_as_fits(lambda some: {None: backbone(some)}, read, backbone.outputs)
        return outputs[None]["pooled"].numpy()

    was_training = backbone.training
    backbone.eval()
    try:
        with paddle.no_grad():
            return sentence_vectors(encode, _identity(backbone), reader, windows)
    finally:
        if was_training:
            backbone.train()


def _identity(backbone: Backbone) -> str:
    """The weights and the architecture, and whatever decides how their products are rounded."""
    options = sorted(item for item in backbone.options().items() if "dropout" not in item[0])
    kernels = getattr(backbone, "kernels", None)
    arithmetic = (
        paddle.__version__,
        paddle.get_device(),
        processor(),
        runtime.threads(),
        kernels and kernels.name,
        bfloat16.asked.get(),
    )
    return repr((type(backbone), options, checksum(named_tensors(backbone)), arithmetic))
