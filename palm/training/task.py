"""One data set, one reader, and the heads that read it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from palm.config.schema import TaskOptions
from palm.config.section import validate
from palm.datasets.codec import Codec
from palm.datasets.corpus import Corpus
from palm.datasets.rows import Rows
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.heads import Head
from palm.heads.shared import Shared
from palm.readers.reader import Reader
from palm.supervision.unlabelled import read_all
from palm.targets.options import check_number


class Task:
    """The backbone runs once for each of its batches, however many heads it has.

    Args:
        train: A file, a glob or a list of those; or rows, as a list of mappings, a pandas frame or
            a `datasets.Dataset`. So are `test`, `unlabelled` and `weak`.
        dev: The same, or the share of the training rows to hold out.
        options: The other keys of a task in a job, such as `mix_ratio` and `private_layers`.
    """

    def __init__(
        self,
        name: str,
        reader: Reader,
        heads: Mapping[str, Head],
        *,
        train: Any = None,
        dev: Any = None,
        test: Any = None,
        unlabelled: Any = None,
        weak: Any = None,
        **options: Any,
    ) -> None:
        if not heads:
            raise PalmError(f"Task {name!r} has no heads. Give it at least one.")
        self.name = name
        self.heads = dict(heads)
        self.options = validate(TaskOptions, options)
        """As the user has set them. The recipe has the rest."""
        self.written = {
            name: {key: value for key, value in head._keywords.items() if key != "target"}
            for name, head in heads.items()
        }
        """The keywords that the user has given each head."""
        share = dev if isinstance(dev, float) else None
        if share is not None:
            check_number("dev", share, "a file, or a share between 0 and 1", lambda s: 0 < s < 1)
        files = {"train": train, "dev": None if share else dev, "test": test}
        files |= {"unlabelled": unlabelled, "weak": weak}
        self.corpus = Corpus(
            reader,
            {name: head.target for name, head in heads.items()},
            {
                key: Split.of(data, f"{name}.{key}")
                for key, data in files.items()
                if data is not None
            },
            self.options.group_by,
            dev_share=share,
            stratify=self.options.stratify,
            split_by=self.options.split_by,
        )
        for head, keys in self.written.items():
            # A key such as `crf` is both the head's and its target's.
            self.corpus.written[head] |= keys.keys() & heads[head].target.options().keys()
        self.is_carried = False
        """Whether it comes from the earlier model without the user naming it."""

    @property
    def has_training_rows(self) -> bool:
        return bool(self.corpus.files.keys() & {"train", "weak", "unlabelled"})

    @property
    def window_lengths(self) -> np.ndarray:
        """The tokens of each window that it trains on."""
        rows = self._training_rows
        return rows.dataset.window_lengths if rows else np.ones(1, np.int64)

    @property
    def windows_a_row(self) -> float:
        """On average. The windows of a pair's two texts count as one."""
        if not (rows := self._training_rows):
            return 1.0
        return len(self.window_lengths) / len(rows) / self.corpus.reader.encoder.together

    @property
    def _training_rows(self) -> Rows | None:
        return self.corpus.labelled or self.corpus.weak or self.corpus.unlabelled

    def trains(self, head: Head) -> bool:
        """Whether it has that head, or another with the same parameters."""
        ours = (one.owner if isinstance(one, Shared) else one for one in self.heads.values())
        return (head.owner if isinstance(head, Shared) else head) in ours

    @property
    def codec(self) -> Codec:
        return Codec(self.corpus.reader, self.corpus.targets, self.options.auxiliary)


def read_tasks(tasks: Sequence[Task]) -> None:
    """Read the tasks' data, if that is still to do, and give each head its settled target."""
    heads: dict[str, Head] = {}
    for index, task in enumerate(tasks):
        for earlier in tasks[:index]:
            both = f"Tasks {earlier.name!r} and {task.name!r}"
            if earlier.name == task.name or earlier.corpus.reader is task.corpus.reader:
                raise PalmError(f"{both} each need a name and a reader of their own.")
            if same := sorted(earlier.heads.keys() & task.heads.keys()):
                raise PalmError(f"{both} both have a head {same[0]!r}. Rename one.")
            if len({one.corpus.reader.tokenizer.fingerprint for one in (earlier, task)}) > 1:
                raise PalmError(
                    f"{both} have different tokenizers, but one backbone has one vocabulary. "
                    "Give both readers the same."
                )
        heads |= task.heads
    shares = {
        name: owner
        for name, head in heads.items()
        for owner, candidate in heads.items()
        if isinstance(head, Shared) and head.owner is candidate
    }
    read_all([task.corpus for task in tasks], shares)
    for task in tasks:
        for name, head in task.heads.items():
            head.target = task.corpus.targets[name]
