"""Giving Paddle's autograd an operation whose backward pass is a Python function.

`PyLayer` is meant for this, but it ends the process if a graph is differentiated twice, and fails
if `paddle.grad` asks for only some of its inputs. Gradient hooks have neither fault.
"""

import weakref
from collections.abc import Callable, Sequence

import numpy as np

from palm.errors import PalmError
from palm.runtime import Tensor, paddle
from palm.runtime.transfers import tensor_of

Backward = Callable[[Tensor], Sequence[Tensor | None]]
"""From the output's gradient, which is contiguous, to each input's, or None if it is frozen."""

_ops = paddle._C_ops
_CPU = paddle.CPUPlace()
_SCALAR = paddle.to_tensor([0.0], "float32", _CPU)


class _Keeper(np.ndarray):
    """Memory that Paddle saves for the backward pass, and so frees at just the right time."""

    backward: Backward


def as_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the array's own memory."""
    return tensor_of(array, _CPU, copy=False)


def record(output: Tensor, inputs: Sequence[Tensor], backward: Backward) -> Tensor:
    """`output`, as a differentiable function of `inputs`.

    Paddle records a sum of scalars, one in place of each input. Hooks at both ends of that sum
    then exchange its gradients for the real ones.
    """
    trained = [index for index, tensor in enumerate(inputs) if not tensor.stop_gradient]
    if not trained or not paddle.is_grad_enabled() or 0 in output.shape:
        return output
    grads: dict[int, Tensor | None] = {}

    def stand_in(index: int) -> Tensor:
        scalar = _ops.view_shape(inputs[index], inputs[index].shape)
        _SCALAR._share_underline_tensor_to(scalar)
        scalar._register_grad_hook(lambda _: grads.pop(index))
        return scalar

    def differentiate(grad: Tensor) -> Tensor:
        if (saved := kept()) is None:
            raise RuntimeError("To run a backward pass twice, give the first retain_graph=True.")
        if not grad.is_leaf:  # The backward pass is itself being recorded.
            raise PalmError("The fused kernels have no second derivative. Use the plain kernels.")
        computed = saved.backward(grad.contiguous())
        grads.update({index: computed[index] for index in trained})
        return _SCALAR

    keeper = _Keeper(1, np.float32)
    keeper[0], keeper.backward, kept = 0.0, backward, weakref.ref(keeper)
    total = _ops.add_n([stand_in(index) for index in trained])
    joined = _ops.multiply(total, as_tensor(keeper))
    output._share_underline_tensor_to(joined)
    joined._register_grad_hook(differentiate)
    # The caller's own hooks go on this view, where they see the real gradient.
    return _ops.view_shape(joined, output.shape)


def check_recording() -> None:
    """`record` leans on Paddle's internals, so each process first sees that they still serve."""
    source = as_tensor(np.ones(2, np.float32))
    source.stop_gradient = False
    with paddle.enable_grad():
        record(source.detach() * 2, [source], lambda grad: [grad * 2]).sum().backward()
    if source.grad is None or source.grad.tolist() != [2, 2]:
        raise RuntimeError(f"Paddle {paddle.__version__} did not run their backward pass")
