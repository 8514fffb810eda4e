"""A matrix product that autograd records together with the operation that reads it."""

from collections.abc import Sequence
from typing import NamedTuple

from palm.kernels.autograd import Backward, record
from palm.runtime import Tensor


class Product(NamedTuple):
    value: Tensor
    """Its reader may overwrite it."""
    inputs: Sequence[Tensor]
    backward: Backward

    @classmethod
    def of(cls, tensor: Tensor) -> "Product":
        """For one that Paddle has recorded itself."""
        return cls(tensor, (tensor,), lambda grad: (grad,))

    def recorded(self) -> Tensor:
        if self.inputs[0] is self.value:
            return self.value
        return record(self.value, self.inputs, self.backward)

    def feeds(self, output: Tensor, others: Sequence[Tensor], backward: Backward) -> Tensor:
        """`record` for an operation whose inputs are this value and the `others`."""
        onward = self.backward

        def through(grad: Tensor) -> Sequence[Tensor | None]:
            own, *rest = backward(grad)
            return *onward(own), *rest

        return record(output, (*self.inputs, *others), through)
