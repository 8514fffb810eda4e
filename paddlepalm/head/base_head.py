"""The old contract for a head."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from paddlepalm.bridge.declarations import Arrays, Declared
from palm.files.folders import write_text
from palm.files.strict_json import strict_json
from palm.runtime import Tensor

Inputs = Mapping[str, Mapping[str, Tensor]]


class Head:
    """Makes its layers in `__init__`. `build` runs for every batch."""

    _phase = "predict"
    _results_buffer: list[Any]

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        # Here, as subclasses often skip the base constructor.
        head = super().__new__(cls)
        vars(head)["_results_buffer"] = []
        return head

    def __init__(self, phase: str = "train") -> None:
        super().__init__()
        self._phase = phase

    @property
    def inputs_attrs(self) -> dict[str, Declared]:
        """What `build` reads of the "reader" and of the "backbone"."""
        raise NotImplementedError(f"{type(self).__name__} must define inputs_attrs")

    @property
    def outputs_attr(self) -> Declared:
        raise NotImplementedError(f"{type(self).__name__} does not define outputs_attr")

    @property
    def epoch_inputs_attrs(self) -> dict[str, Any]:
        """If not empty, `epoch_postprocess` gets the reader's `get_epoch_outputs()`."""
        return {}

    def build(self, inputs: Inputs, scope_name: str = "") -> dict[str, Tensor]:
        """The outputs for a batch; in training, `loss` is one of them."""
        raise NotImplementedError(f"{type(self).__name__} must define build(inputs, scope_name)")

    def batch_postprocess(self, rt_outputs: Arrays) -> Any:
        """Keep a dict for each row or, if the outputs have no rows in common, one for the batch."""
        rows = [rt_outputs]
        if len({len(values) for values in rt_outputs.values()}) == 1:
            columns = zip(*rt_outputs.values(), strict=True)
            rows = [dict(zip(rt_outputs, row, strict=True)) for row in columns]
        self._results_buffer.extend(rows)
        return rows

    def epoch_postprocess(self, post_inputs: Any = None, output_dir: str | None = None) -> Any:
        write_lines(output_dir, self._phase, self._results_buffer)
        return list(self._results_buffer)

    def reset(self) -> None:
        self._results_buffer = []

    def get_results(self) -> list[Any]:
        return copy.deepcopy(self._results_buffer)


def write_lines(folder: str | None, name: str, rows: Iterable[Any]) -> None:
    """JSON lines, if there is a folder to write them to."""
    if folder is not None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        lines = (strict_json(row, ensure_ascii=False, default=lambda v: v.tolist()) for row in rows)
        write_text(Path(folder, name), "".join(f"{line}\n" for line in lines))
