"""The ways of laying a row's tokens out in windows, and the choice among them."""

from collections.abc import Mapping

from palm.errors import PalmError, suggest
from palm.readers.encodings.encoding import Client, Encoding
from palm.readers.encodings.masked import MaskedEncoding
from palm.readers.encodings.question import QuestionEncoding
from palm.readers.encodings.text import PairwiseEncoding, TextEncoding
from palm.readers.encodings.words import WordsEncoding

_BUILT_IN = (TextEncoding, WordsEncoding, QuestionEncoding, MaskedEncoding, PairwiseEncoding)
_NAMED: dict[str, type[Encoding]] = {kind.name: kind for kind in _BUILT_IN}


def encoding_of(target: Client) -> type[Encoding]:
    asked = target.encoding
    if isinstance(asked, type) and issubclass(asked, Encoding):
        return asked
    if asked not in _NAMED:
        hint = suggest(str(asked), _NAMED, noun="encodings")
        raise PalmError(f"{type(target).__name__} asks for the encoding {asked!r}. {hint}")
    return _NAMED[asked]


def choose_encoding(targets: Mapping[str, Client]) -> type[Encoding]:
    """The one encoding that serves all of a task's heads."""
    kinds = {head: encoding_of(target) for head, target in targets.items()}
    for head, kind in kinds.items():
        others = [name for name, other in kinds.items() if other is not kind]
        if kind.alone and others:
            raise PalmError(
                f"The head {head!r} needs a task of its own, as it {kind.alone}, and {others[0]!r} "
                "would read that input too. Put it in another task, which may use the same files."
            )
    asked = {kind: head for head, kind in kinds.items() if kind is not TextEncoding}
    if len(asked) > 1:
        (one, first), (other, second), *_ = asked.items()
        raise PalmError(
            f"The heads {first!r} and {second!r} cannot share a task: one {one.purpose}, the other "
            f"{other.purpose}. Give each a task of its own."
        )
    return next(iter(asked), TextEncoding)
