"""A run's log as TensorBoard events."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from palm.datasets.scoring import Scores
from palm.errors import PalmError, require_extra
from palm.files.folders import unwritable
from palm.training.callbacks.callback import Callback, Training
from palm.training.learner import Update
from palm.training.run.folder import RunFolder


class TensorBoard(Callback):
    """Copies the lines of a run's `metrics.jsonl` into `tensorboard/` as they appear.

    It starts afresh from that file, which a resumed run has rewound, so no step is there twice.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        require_extra("tensorboard", "`trainer.tensorboard`", "tensorboardX")
        self._run = RunFolder(Path(folder).absolute())
        self._log = self._run.metrics
        self._events = Path(folder, "tensorboard").absolute()
        self._copied = 0
        self._writer: Any = None

    def on_start(self, trainer: Training) -> None:
        trainer.workers.lead(self._open)

    def after_update(self, trainer: Training, update: Update) -> None:
        self._catch_up()

    def after_evaluation(self, trainer: Training, scores: Scores) -> None:
        self._catch_up()

    def on_end(self, trainer: Training, results: dict[str, Any]) -> None:
        if self._writer:
            self._catch_up()
            self._write({"step": results["model_step"], "test": results["test"]})
            self._writer.close()
            self._writer = None

    def _open(self) -> None:
        # The writer beneath SummaryWriter: it has no thread whose queue an interruption would lose.
        from tensorboardX.event_file_writer import EventsWriter

        if not self._log.is_file():
            raise PalmError(f"{self._log.parent} is not this run's folder. Give TensorBoard that.")
        try:
            self._run.remove_events()
            self._events.mkdir(exist_ok=True)
            self._writer, self._copied = EventsWriter(str(self._events / "events")), 0
        except OSError as error:
            raise unwritable(self._events, error) from error
        self._catch_up()

    def _catch_up(self) -> None:
        if self._writer:
            with self._log.open("rb") as file:
                file.seek(self._copied)
                for line in file:
                    self._write(json.loads(line))
                self._copied = file.tell()

    def _write(self, record: Mapping[str, Any]) -> None:
        from tensorboardX.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=record["step"])
        for name, value in _scalars(record).items():
            event.summary.value.add(tag=name, simple_value=value)
        try:
            self._writer.write_event(event)
            self._writer.flush()
        except OSError as error:
            raise unwritable(self._events, error) from error


def _scalars(record: Mapping[str, Any]) -> dict[str, float]:
    scalars = {}
    if "task" in record:
        scalars["learning_rate"] = record["learning_rate"]
        scalars |= {f"{key}/{record['task']}": record[key] for key in ("loss", "gradient_norm")}
    for group in ("losses", "values"):
        scalars |= {f"{group}/{name}": value for name, value in record.get(group, {}).items()}
    for split in ("dev", "test"):
        for head, metrics in record.get(split, {}).items():
            scalars |= {f"{split}/{head}/{metric}": value for metric, value in metrics.items()}
    return {name: value for name, value in scalars.items() if value is not None}
