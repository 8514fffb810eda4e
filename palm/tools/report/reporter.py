"""Keeping, as a run ends, what its report needs of the evaluated rows."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from palm.files.folders import write_json
from palm.tools.report.details import head_details
from palm.tools.report.files import DETAILS, FORMAT_VERSION
from palm.training.callbacks.callback import Callback

if TYPE_CHECKING:
    from palm.training.callbacks.callback import Training

log = logging.getLogger(__name__)


class Reporter(Callback):
    """Writes `details.json` into the run folder: confusions, scores per label and mistakes."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def on_end(self, trainer: "Training", results: dict[str, Any]) -> None:
        trainer.workers.lead(self._write, trainer)

    def _write(self, trainer: "Training") -> None:
        heads = {}
        for task in trainer.tasks.values():
            for head in task.heads:
                # Dev first: mistakes that have been studied no longer make a fair test.
                splits = [s for s in ("dev", "test") if head in trainer.scored.get(s, {})]
                for split in splits[:1]:
                    try:
                        details = head_details(trainer.scored[split][head], task.corpus.reader)
                    except (LookupError, TypeError, ValueError, AttributeError) as error:
                        # A plug-in may extend a built-in target and answer in another form.
                        log.warning(f"The report has no details of head {head!r}: {error!r}")
                    else:
                        heads[head] = {"split": split, **details}
        write_json(self.folder / DETAILS, {"format_version": FORMAT_VERSION, "heads": heads})
