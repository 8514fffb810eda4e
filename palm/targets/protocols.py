"""The optional parts of a target. It has one when it defines all of that part's members."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Protocol, TypeGuard, TypeVar

from palm.attrs import Arrays
from palm.data.example import Example
from palm.readers.reader import Reader
from palm.targets.confidence import DevRow, Judged
from palm.targets.mistakes import LabelPair, Mistake
from palm.targets.readout import Readout
from palm.targets.target import Prediction, Target
from palm.targets.teaching import Teaching

PartT = TypeVar("PartT")


def offers(target: Target, part: Callable[..., PartT]) -> TypeGuard[PartT]:
    """Whether a target has a part. A member that is None or False turns the part off."""
    return all(getattr(target, member, None) for member in _members(part))


@cache
def _members(part: type) -> tuple[str, ...]:
    return tuple(name for name in (*part.__annotations__, *vars(part)) if not name.startswith("_"))


class GivesScores(Protocol):
    """Its answers have probabilities, whose calibration error is reported."""

    gives_scores: bool

    def pair_scores(self, gold: Any, answer: Prediction) -> Iterable[Judged]:
        """Each of an answer's scores beside whether what it stands for is right."""


class Calibrates(Protocol):
    gives_scores: bool

    def calibrate(self, dev: Sequence[DevRow]) -> list[str]:
        """Set `calibration` anew from these rows, which may be none, and give any warnings.

        Each warning finishes a sentence that begins with the head.
        """


class NeedsDevRows(Protocol):
    unfitted: str
    """An option that can do nothing until it is fitted on dev rows."""


class Ranks(Protocol):
    def rank(self, outputs: Sequence[Arrays], example: Example) -> list[Prediction]:
        """Every `label` with its `score`, the best first."""


class RelatesRows(Protocol):
    """A row is judged beside all the others of its file, as in a search."""

    relates_rows: bool

    def relate(self, golds: Sequence[Any], answers: Sequence[Prediction]) -> list[Prediction]:
        """What stands for each of a whole file's answers in `score` and in a report."""


class ShortensAnswers(Protocol):
    def for_scoring(self, prediction: Prediction) -> Prediction:
        """The part of an answer that its metrics need, which is kept for every row."""


class KnowsItsLabels(Protocol):
    def knows_any(self, golds: Sequence[Any]) -> bool:
        """False if these annotations must be another head's, under the same column name."""


class HasBaseline(Protocol):
    """What a rule that never reads the text would score, which a head must beat."""

    baseline_rule: str
    """Such as "always answering the mean"."""

    def baseline_answers(self, golds: Sequence[Any]) -> list[Prediction]:
        """The best such rule's answer for each row, as `score` takes it."""


class PairsLabels(Protocol):
    """It is scored label by label, with confusions unless `exclusive_labels` is false."""

    label_unit: str
    """What the pairs count, such as "rows"."""

    def pair_labels(self, gold: Any, answer: Prediction) -> Iterable[LabelPair]:
        """Each of a row's gold labels beside the predicted one."""


class PairsValues(Protocol):
    def pair_values(self, gold: Any, answer: Prediction) -> Iterable[tuple[float, float]]:
        """Each of a row's gold numbers beside the predicted one."""


class FindsMistakes(Protocol):
    mistake_size: str
    """What a mistake's size measures, such as "confidence"."""

    def find_mistakes(
        self, gold: Any, answer: Prediction, example: Example, reader: Reader
    ) -> Iterable[Mistake]:
        """What is wrong in a row's answer."""


class LearnsSoftLabels(Protocol):
    teaching: type[Teaching]
    """What turns a teacher's outputs into its soft labels."""


class MeasuresFiringRate(Protocol):
    """How readily a head answers. It needs no labels, so it is measured on out-of-domain text."""

    boldness_of: str
    """What the rate is a share of, such as "the words are tagged"."""

    def boldness(self, answers: Sequence[Prediction]) -> float:
        """The rate over these answers."""


class ReadsOut(Protocol):
    def readout(self) -> Readout:
        """What `decode` does, for another library."""


class MakesSamples(Protocol):
    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """Rows for `check_head` to learn by heart, made up from texts of two words or more."""
