"""Which of a model's tasks a file's columns are meant for, and what to say if there is none."""

from collections.abc import Mapping, Sequence

from palm.data.row import Row
from palm.datasets.codec import Codec
from palm.datasets.scoring import Scored
from palm.errors import PalmError
from palm.targets.protocols import KnowsItsLabels, offers


def whose_columns(codecs: list[Codec], row: Row) -> list[Codec]:
    """The tasks that a labelled file is for: those that read the most of its very columns.

    Many tasks call their labels `label`, and one's labels mean nothing to another.
    """

    def columns_read(codec: Codec) -> int:
        if not any(t.label is None or row.column(t.label) for t in codec.targets.values()):
            return -1
        texts = (codec.reader.text, codec.reader.text_pair)
        return sum(bool(column and row.column(column)) for column in texts)

    def clashes(codec: Codec) -> bool:
        own = {target.label for target in codec.targets.values()}
        return any(
            columns_read(other) > columns_read(codec) >= 0
            and own & {target.label for target in other.targets.values()}
            for other in codecs
        )

    return [codec for codec in codecs if not clashes(codec)]


def with_other_heads_labels(scored: Mapping[str, Scored]) -> list[str]:
    """The heads that know none of a column's labels, where another head knows them."""
    unrelated = [
        head
        for head, one in scored.items()
        if offers(one.target, KnowsItsLabels) and not one.target.knows_any(one.golds)
    ]
    known = {one.target.label for head, one in scored.items() if head not in unrelated}
    return [head for head in unrelated if scored[head].target.label in known]


def unreadable(row: Row, codecs: Mapping[str, Codec], who: str) -> PalmError:
    needs = [
        f"{name!r} reads "
        + " and ".join(repr(c) for c in (r.reader.text or "text", r.reader.joined_pair) if c)
        for name, r in codecs.items()
    ]
    return row.error(
        f"{who} can read this row, whose columns are: {', '.join(map(str, row)) or 'none'}. "
        f"Task {'; task '.join(needs)}. Rename the column, or name it: in Python with "
        'text="COLUMN", and for a command with --reader text=COLUMN.'
    )


def unlabelled(row: Row, codecs: Sequence[Codec]) -> PalmError:
    labels = [t.label for codec in codecs for t in codec.targets.values() if t.label]
    return row.error(
        f"no head has labels to be scored on. They read {', '.join(map(repr, labels))}; "
        f"the columns are: {', '.join(map(str, row))}."
    )
