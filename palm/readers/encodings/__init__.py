"""The ways of laying a row's tokens out in windows, and the choice among them."""

from collections.abc import Mapping

from palm.errors import PalmError, suggest
from palm.readers.encodings.encoding import Encoding
from palm.readers.encodings.masked import MaskedEncoding
from palm.readers.encodings.question import QuestionEncoding
from palm.readers.encodings.text import PairwiseEncoding, TextEncoding
from palm.readers.encodings.words import WordsEncoding
from palm.targets.target import Target

ENCODINGS: dict[str, type[Encoding]] = {
    "text": TextEncoding,
    "words": WordsEncoding,
    "question": QuestionEncoding,
    "masked": MaskedEncoding,
    "pairwise": PairwiseEncoding,
}


def choose_encoding(targets: Mapping[str, Target]) -> type[Encoding]:
    """The one encoding that serves all of a task's heads."""
    for head, target in targets.items():
        if target.encoding not in ENCODINGS:
            hint = suggest(target.encoding, ENCODINGS, noun="encodings")
            raise PalmError(f"The head {head!r} asks for the encoding {target.encoding!r}. {hint}")
    for head, target in targets.items():
        why = ENCODINGS[target.encoding].alone
        others = [name for name, other in targets.items() if other.encoding != target.encoding]
        if why and others:
            raise PalmError(
                f"The head {head!r} needs a task of its own, as it {why}, and {others[0]!r} would "
                "read that input too. Put it in another task, which may use the same files."
            )
    asked = {t.encoding: head for head, t in targets.items() if t.encoding != "text"}
    if len(asked) > 1:
        raise PalmError(
            f"The heads {asked['words']!r} and {asked['question']!r} cannot share a task: one "
            "reads words, the other a question and its passage. Give each a task of its own."
        )
    return ENCODINGS[next(iter(asked), "text")]
