"""A head's `rename`: other names for some of the data's labels, or none to drop them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from palm.errors import PalmError, suggest
from palm.targets.schemes import OUTSIDE, parse_tag, read_entities
from palm.targets.spelling import shown, spell_label


class Renaming:
    """Each label is renamed once, so two can swap."""

    def __init__(self, given: Mapping[Any, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise PalmError(f"`rename` is {shown(given)}. Write {{old: new}}, or null to drop one.")
        self.names: dict[str, str | None] = {}
        for key, value in (given or {}).items():
            old, new = spell_label(key), spell_label(value)
            if old is None or old in self.names or (new is None and value is not None):
                raise PalmError(
                    f"In `rename`, {shown(key)} cannot become {shown(value)}. Name each label "
                    "once, with one new name or with null to drop it."
                )
            self.names[old] = new
        self._met: set[str] = set()

    def label(self, name: str) -> str | None:
        if name not in self.names:
            return name
        self._met.add(name)
        return self.names[name]

    def tags(self, tags: Sequence[str]) -> tuple[list[str], list[str]]:
        """The tags with their entity types renamed, and what was dropped, which becomes O."""
        renamed, dropped = list(tags), []
        for at, tag in enumerate(tags):
            role, kind = parse_tag(tag)
            if role == OUTSIDE:
                renamed[at] = (new := self.label(tag)) or OUTSIDE
                dropped += [tag] * (new is None)
            elif kind in self.names:
                new = self.label(kind)
                renamed[at] = tag.removesuffix(kind) + new if new else OUTSIDE
        for kind, start, _ in read_entities(tags):
            dropped += [kind] * (self.label(kind) is None)
            # In IOB1, only their types may have kept two entities apart.
            if start and read_entities(renamed[start - 1 : start + 1])[:1] == [
                (self.label(kind), 0, 2)
            ]:
                renamed[start] = "B" + renamed[start][1:]
        return renamed, dropped

    def warnings(self, labels: Collection[str], retired: Collection[str]) -> Iterator[str]:
        """Each finishes a sentence that begins with the head."""
        for old in [old for old in self.names if old not in {*self._met, *retired}]:
            hint = suggest(old, labels, noun="labels")
            yield f"is to rename {shown(old)}, which no row has. {hint}"
        for old in [old for old in retired if old in self._met]:
            what = f"reads it as {shown(new)}" if (new := self.names.get(old)) else "drops it"
            yield (
                f"has retired the label {shown(old)}, and {what}. To bring it back, give it its "
                "own name in `rename`."
            )
