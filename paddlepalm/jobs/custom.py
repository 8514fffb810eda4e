"""A job's own readers, backbones and paradigms: finding them, and fitting them to a trainer."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from paddlepalm.bridge.declarations import Arrays, Declared
from paddlepalm.head.base_head import Head, Inputs
from paddlepalm.reader.base_reader import Reader
from palm.errors import PalmError, suggest
from palm.runtime import Tensor

_CLASSES = {"reader": "Reader", "backbone": "Model", "task_paradigm": "TaskParadigm"}


def find_class(kind: str, name: str, built_in: tuple[str, ...], place: str) -> Any:
    """From `<kind>/<name>.py` in the working folder or, as of old, in the package."""
    path, inside = Path(kind, f"{name}.py"), f"paddlepalm.{kind}.{name}"
    module = None
    if name.isidentifier() and path.is_file():
        spec: Any = importlib.util.spec_from_file_location(f"{kind}_{name}", path.resolve())
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    elif name.isidentifier() and (inside in sys.modules or importlib.util.find_spec(inside)):
        module = importlib.import_module(inside)
    if not hasattr(module, _CLASSES[kind]):
        raise PalmError(
            f"{place} is {name!r}, but there is no {path} with a class {_CLASSES[kind]}. "
            + suggest(name, built_in, noun="built-in ones")
        )
    return getattr(module, _CLASSES[kind])


class JobReader(Reader):
    def __init__(self, reader: Any, batch_size: int) -> None:
        self._reader, self._batch_size = reader, batch_size
        reader.load_data()

    @property
    def outputs_attr(self) -> Declared:
        return self._reader.outputs_attr

    @property
    def num_examples(self) -> int:
        return self._reader.num_examples

    def get_epoch_outputs(self) -> Any:
        return self._reader.get_epoch_outputs()

    def _iterator(self) -> Iterator[Mapping[str, Any]]:
        return self._reader.iterator()


class JobHead(Head):
    stored_as = {"_paradigm": ""}

    def __init__(self, paradigm: Any) -> None:
        self._paradigm = paradigm

    @property
    def inputs_attrs(self) -> dict[str, Declared]:
        return self._paradigm.inputs_attrs

    @property
    def epoch_inputs_attrs(self) -> dict[str, Any]:
        return getattr(self._paradigm, "epoch_inputs_attrs", {})

    def build(self, inputs: Inputs, scope_name: str = "") -> dict[str, Tensor]:
        return self._paradigm.build(inputs, scope_name=scope_name)

    def batch_postprocess(self, rt_outputs: Arrays) -> Any:
        return self._paradigm.postprocess(rt_outputs)

    def epoch_postprocess(self, post_inputs: Any = None, output_dir: str | None = None) -> Any:
        return self._paradigm.epoch_postprocess(post_inputs)
