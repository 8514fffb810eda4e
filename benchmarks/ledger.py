"""The results of a long benchmark, a file each, so that processes can stop or share it."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from palm.files.folders import write_json

Result = dict[str, Any]


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def fill(self, name: str, measure: Callable[[Path], Result]) -> None:
        """Measure in a scratch folder, unless that is done or another process is at it."""
        with suppress(Timeout), FileLock(self.folder / f".{name}.lock", timeout=0):
            if self.read(name) is None:
                with TemporaryDirectory() as scratch:
                    result = measure(Path(scratch))
                write_json(self.folder / f"{name}.json", result)
                print(name, result, flush=True)

    def read(self, name: str) -> Result | None:
        file = self.folder / f"{name}.json"
        return json.loads(file.read_text()) if file.exists() else None


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result and the processor's seconds, which other processes hardly change."""
    started = time.process_time()
    return work(*arguments), time.process_time() - started
