"""What the five built-in heads share."""

from collections.abc import Iterable
from typing import Any

from paddlepalm.bridge.arguments import amount, is_training, whole
from paddlepalm.bridge.declarations import Arrays, Declared, floats
from paddlepalm.head.base_head import Head, write_lines
from palm.errors import PalmError
from palm.heads import Loss
from palm.runtime import Tensor, nn

PREDICTIONS = "predictions.json"


class BuiltInHead(Head):
    """Parameters are attributes with their old names, or are renamed in `stored_as`."""

    def __init__(self, input_dim: int, dropout_prob: float, phase: str) -> None:
        super().__init__(phase)
        self.for_training = is_training(phase)
        self.input_dim = whole("input_dim", input_dim)
        self.dropout = nn.Dropout(amount("dropout_prob", dropout_prob, below=1))

    @property
    def outputs_attr(self) -> Declared:
        return {"loss": floats(1)} if self.for_training else self._predicted()

    @property
    def outputs_attrs(self) -> Declared:
        return self.outputs_attr

    def batch_postprocess(self, rt_outputs: Arrays) -> None:
        if not self.for_training:
            self._results_buffer.extend(self._rows(rt_outputs))

    def epoch_postprocess(self, post_inputs: Any = None, output_dir: str | None = None) -> Any:
        write_lines(output_dir, PREDICTIONS, self._results_buffer)
        return list(self._results_buffer)

    def _predicted(self) -> Declared:
        raise NotImplementedError

    def _rows(self, outputs: Arrays) -> Iterable[Any]:
        raise NotImplementedError

    def _numbered(self, rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        return [{"index": n, **row} for n, row in enumerate(rows, len(self._results_buffer))]

    def _dense(self, vectors: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if vectors.shape[-1] != self.input_dim:
            raise PalmError(
                f"{type(self).__name__} has input_dim {self.input_dim}, but the backbone's vectors "
                f"are {vectors.shape[-1]} wide. Give it the backbone's hidden_size."
            )
        return nn.functional.linear(self.dropout(vectors), weight, bias)


def mean(loss: Loss) -> Tensor:
    return loss.sum / loss.count
