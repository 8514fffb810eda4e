"""One data set, one reader, and the heads that read it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from palm.config.schema import TaskOptions
from palm.config.section import validate
from palm.config.settings import Settings
from palm.datasets.codec import Codec
from palm.datasets.corpus import Corpus, read_corpora
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.heads import Head
from palm.heads.head import Losses
from palm.heads.shared import Shared
from palm.readers.reader import Reader
from palm.targets.options import check_number


class Task:
    """The backbone runs once for each of its batches, however many heads it has.

    Args:
        train: A file, a glob or a list of those; or rows, as a list of mappings, a pandas frame or
            a `datasets.Dataset`. So is `test`.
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
        **options: Any,
    ) -> None:
        if not heads:
            raise PalmError(f"Task {name!r} has no heads. Give it at least one.")
        self.name = name
        self.heads = dict(heads)
        self.given = self.options = validate(TaskOptions, options)
        """As the user has set them, and once a trainer has chosen the rest."""
        share = dev if isinstance(dev, float) else None
        if share is not None:
            check_number("dev", share, "a file, or a share between 0 and 1", lambda s: 0 < s < 1)
        files = {"train": train, "dev": None if isinstance(dev, float) else dev, "test": test}
        self.corpus = Corpus(
            reader,
            {name: head.target for name, head in heads.items()},
            {
                split: Split(data, f"{name}.{split}")
                for split, data in files.items()
                if data is not None
            },
            self.options.group_by,
            dev_share=share,
            stratify=self.options.stratify,
        )
        self.is_carried = False
        """Whether it comes from a model that is being extended, and must not change."""
        self.losses: dict[str, Callable[..., Losses]] = {n: head.loss for n, head in heads.items()}
        """What trains each head: its own loss, unless something such as a teacher wraps it."""

    @property
    def codec(self) -> Codec:
        return Codec(self.corpus.reader, self.corpus.targets, self.options.auxiliary)

    def batch_warnings(self, settings: Settings, workers: int) -> Iterator[str]:
        """Of heads that compare rows, which only meet those of their own pass."""
        rows = -(-(self.options.batch_size or settings.batch_size) // workers)
        for name in [name for name, head in self.heads.items() if head.compares_rows]:
            if rows == 1:
                raise PalmError(
                    f"Head {name!r} learns by comparing the rows of a batch, and each has one. "
                    f"Raise `batch_size` to at least {2 * workers}."
                )
            if settings.accumulate > 1 or workers > 1:
                yield (
                    f"Head {name!r} compares each row only with the {rows - 1} others of its pass, "
                    "and neither `accumulate` nor workers add any. For more, raise `batch_size`."
                )


def read_tasks(tasks: Sequence[Task]) -> dict[str, Head]:
    """Read the tasks' data, if that is still to do, and give all their heads by name."""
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
    read_corpora([task.corpus for task in tasks], shares)
    for task in tasks:
        for name, head in task.heads.items():
            head.target = task.corpus.targets[name]
    return heads
