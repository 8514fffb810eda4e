"""Scoring a stream of labelled rows."""

from collections.abc import Mapping, Sequence

from palm.data.example import Example
from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.datasets.scoring import Scored, lacking_label
from palm.targets.protocols import RelatesRows, ShortensAnswers, offers
from palm.targets.target import Prediction


class Tally:
    """One task's golds and answers, gathered a chunk at a time.

    With `columns`, it keeps those of each row and what the metrics need, and nothing else.
    """

    def __init__(
        self, codec: Codec, columns: Sequence[str] | None, *, mistakes: bool = False
    ) -> None:
        self.codec = codec
        self._columns = columns
        self._mistakes = mistakes
        self._scored = {head: Scored(target) for head, target in codec.targets.items()}
        self._unlabelled = Source("")

    def read(self, rows: Sequence[Row]) -> list[tuple[Example, dict[str, object]]]:
        """Each example that has any gold, with its gold by head."""
        labelled = []
        for example in self.codec.reader.encode([row.reread() for row in rows]):
            golds = {}
            for head, target in self.codec.targets.items():
                example.row.reread()
                if (gold := target.gold(example)) is None:
                    self._unlabelled.note(head, example.row.line)
                else:
                    golds[head] = gold
            if golds:
                labelled.append((example, golds))
        return labelled

    def add(
        self, example: Example, golds: Mapping[str, object], answer: Mapping[str, Prediction]
    ) -> None:
        for head, gold in golds.items():
            scored = self._scored[head]
            deferred = self._mistakes and offers(scored.target, RelatesRows)
            if self._mistakes and not deferred:
                scored.add_mistakes(example, gold, answer[head], self.codec.reader)
            if self._columns is None:
                scored.add(example, gold, answer[head])
            else:
                # The first row stays whole, to say which columns there are if one is missing.
                whole = deferred or not scored.examples
                kept = example if whole else _only(self._columns, example.row)
                target, given = scored.target, answer[head]
                needed = target.for_scoring(given) if offers(target, ShortensAnswers) else given
                scored.add(kept, gold, needed)

    def close(self, source: Source) -> dict[str, Scored]:
        """The heads that had any gold. The rows that had none for them are noted."""
        scored = {head: one for head, one in self._scored.items() if one.golds}
        for one in scored.values():
            one.relate()
            if self._mistakes and offers(one.target, RelatesRows):
                for row in zip(one.examples, one.golds, one.predictions, strict=True):
                    one.add_mistakes(*row, self.codec.reader)
        for head, seen in self._unlabelled.notes.items():
            if head in scored:
                source.notes[lacking_label(head)] = seen
        return scored


def _only(columns: Sequence[str], row: Row) -> Example:
    values = {name: row.value(name) for name in columns if row.column(name)}
    return Example(Row(values, row.source, row.line), [], "")
