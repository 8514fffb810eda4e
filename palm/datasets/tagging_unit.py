"""Settling, from a task's training spans, how its heads count offsets and split texts."""

from collections.abc import Iterable, Mapping

from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.cells import as_string, read_text
from palm.readers.reader import Reader
from palm.targets import Target
from palm.targets.words.offsets import Ruler
from palm.targets.words.survey import SpanSurvey
from palm.targets.words.target import WordLabels


def fit_to_spans(rows: Iterable[Row], reader: Reader, targets: Mapping[str, Target]) -> list[str]:
    """Set each `unit` and `offsets` that is unset and should not be the usual one, and say so."""
    taggers = {head: target for head, target in targets.items() if isinstance(target, WordLabels)}
    surveys = {head: SpanSurvey() for head, tags in taggers.items() if tags.learns_from_spans}
    for row in rows if surveys else ():
        if column := row.column(reader.text or "text"):
            text = read_text(row, column)
            ruler = Ruler(as_string(text), row)
            for head, survey in surveys.items():
                survey.add(taggers[head].spans_of(row), ruler, splittable=isinstance(text, str))
    # A task's heads share one split, and tags that are given word by word fix it.
    may_split = not any(tags.needs_words for tags in taggers.values())
    said = []
    for head, survey in surveys.items():
        tags = taggers[head]
        try:
            count = tags.offsets or survey.count()
        except PalmError as error:
            raise PalmError(f"Head {head!r}: {error}") from None
        if tags.offsets is None and count != "characters":
            tags.offsets = count
            said.append(
                f"Head {head!r} reads the offsets in {tags.column!r} as {count}, which fits the "
                "texts better. If they count characters, set its `offsets: characters`."
            )
        unit, reason = survey.unit(tags.offsets or "characters")
        if tags.unit is None and unit != "words" and may_split:
            tags.unit = unit
            said.append(
                f"Head {head!r} tags the {unit} of words, as {reason}. If those are slips, set its "
                "`unit: words`."
            )
    return said
