"""Refusing a model whose numbers have overflowed."""

from collections.abc import Sequence

import numpy as np

from palm.attrs import Arrays
from palm.errors import PalmError
from palm.inference.passes import of_window
from palm.model.model import Model
from palm.model.state import named_tensors


def check_weights(model: Model) -> None:
    """A buffer may hold infinities, as masks do."""
    parameters = {id(parameter) for parameter in model.parameters()}
    for name, tensor in named_tensors(model).items():
        if tensor.is_floating_point() and tensor._is_initialized():
            values = tensor.astype("float32").numpy()
            if (~np.isfinite(values) if id(tensor) in parameters else np.isnan(values)).any():
                raise _refusal(f"weight {name}")


def check_outputs(model: Model, inputs: Arrays, heads: Sequence[str]) -> None:
    """Padding may hold anything, and minus infinity may rule out some of a row's choices."""
    for head, outputs in model.predict(inputs, heads).items():
        for key, attr in model.heads[head].target.output_attrs.items():
            for row, length in enumerate(inputs["attention_mask"].sum(1)):
                values = of_window(outputs[key], attr, row, length)
                if values.size and not np.isfinite(values.max()):
                    raise _refusal(f"output {key!r} of head {head!r}")


def _refusal(what: str) -> PalmError:
    return PalmError(
        f"The model's {what} is not finite, so the model was not written. Its training has "
        "probably diverged: train again with a lower learning rate."
    )
