"""A reader's batches as a network wants them."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from paddlepalm.bridge.arguments import whole
from paddlepalm.bridge.declarations import Arrays, conform, to_attrs
from paddlepalm.bridge.network import MASK, Network
from palm.errors import PalmError, suggest

log = logging.getLogger(__name__)


class Feed(Iterator[Arrays]):
    """Knows how far it has come, so that a resumed run goes on with the right batch."""

    def __init__(self, reader: Any, network: Network, *, endless: bool = False) -> None:
        self.reader, self.network, self.endless = reader, network, endless
        self._who = f"The reader of task {network.task!r}"
        if getattr(reader, "_batch_size", None) is None:
            raise PalmError(f"{self._who} has no data. Call its load_data before fitting it.")
        self.batch_size = whole("batch_size", reader._batch_size)
        self._given = to_attrs(reader.outputs_attr, reader)
        self._keys = {name: name for name in network.backbone_inputs}
        self._keys |= {f"{network.task}.{name}": name for name in network.head_inputs}
        if MASK in self._given:
            self._keys[MASK] = MASK
        self._check()
        self._batches: Iterator[Mapping[str, Any]] | None = None
        self._read = self.position = 0

    def seek(self, position: int) -> None:
        if position < self._read:
            self._batches, self._read = None, 0
        self.position = position

    def __next__(self) -> Arrays:
        batch = self._read_one()
        while self._read <= self.position:
            batch = self._read_one()
        self.position += 1
        arrays = {}
        for key, name in self._keys.items():
            if name not in batch:
                raise PalmError(f"{self._who} declares {name!r}, but a batch lacks it.")
            arrays[key] = conform(batch[name], self._given[name], f"{self._who}: {name!r}")
        return arrays

    def _read_one(self) -> Mapping[str, Any]:
        batch = None if self._batches is None else next(self._batches, None)
        if batch is None:
            if self._batches is not None and not self.endless:
                raise StopIteration
            self._batches = iter(self.reader._iterator())
            batch = next(self._batches, None)
        if batch is None and not self.network.training:
            raise StopIteration
        if not isinstance(batch, Mapping):
            raise PalmError(f"{self._who} must yield batches as dicts, and at least one.")
        self._read += 1
        return batch

    def _check(self) -> None:
        network = self.network
        needs = (
            ("backbone", network.backbone_inputs, "reader.register_with(backbone)"),
            ("head", network.head_inputs, "reader.require_attr(name), and check its phase"),
        )
        for user, attrs, fix in needs:
            for name, attr in attrs.items():
                if name not in self._given:
                    raise PalmError(
                        f"{self._who} does not give {name!r}, which the {user} needs. Call {fix}. "
                        + suggest(name, self._given, noun="given names")
                    )
                if not attr.fits(self._given[name]):
                    log.warning(
                        f"{self._who} gives {name!r} as {self._given[name]}, "
                        f"but the {user} declares {attr}."
                    )
        if hasattr(self.reader, "check_fit"):
            self.reader.check_fit(network.backbone, network.head)
