"""How tags spell entities: reading them, writing them, and which tag may follow which."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

SCHEMES = ("auto", "bio", "iob1", "bioes", "plain")
OUTSIDE = "O"

Entity = tuple[str, int, int]
"""A type, a start, and an end that is exclusive."""

_TAG = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.DOTALL)
_SAME_ROLE = {"L": "E", "U": "S", "M": "I"}


@lru_cache(maxsize=1 << 14)
def parse_tag(tag: str) -> tuple[str, str]:
    """A tag's role, as B, I, O, E or S, and its entity type. BILOU and BMES are BIOES renamed."""
    found = _TAG.fullmatch(tag)
    return (_SAME_ROLE.get(found[1], found[1]), found[2] or "") if found else (OUTSIDE, "")


def read_entities(tags: Sequence[str]) -> list[Entity]:
    """The entities as the CoNLL script reads them, which suits every scheme and broken rows too."""
    entities: list[Entity] = []
    running = None
    for at, tag in enumerate(tags):
        if tag == OUTSIDE:
            running = None
            continue
        role, kind = parse_tag(tag)
        if role == OUTSIDE:
            running = None
            continue
        if kind == running and role in "IE":
            entities[-1] = (kind, entities[-1][1], at + 1)
        else:
            entities.append((kind, at, at + 1))
        running = kind if role in "BI" else None
    return entities


def spell_entities(labels: Collection[str]) -> bool:
    """Whether these are tags of entities. One stray label does not make them plain tags."""
    parsed = [parse_tag(label) for label in labels if label != OUTSIDE]
    typed = sum(bool(kind) for _, kind in parsed)
    roles = {role for role, _ in parsed}
    if typed:
        return 2 * typed >= len(parsed)
    return "B" in roles and OUTSIDE not in roles and ("I" in roles or "E" in roles)


def roles_of(scheme: str, length: int, *, after_its_like: bool) -> str:
    """The roles of an entity's words. IOB1 has B only where an entity touches one of its type."""
    if scheme == "bioes":
        return "S" if length == 1 else "B" + "I" * (length - 2) + "E"
    return ("I" if scheme == "iob1" and not after_its_like else "B") + "I" * (length - 1)


class Grammar:
    """One scheme over one label set.

    A rule holds only where the labels offer a way to keep it: if there is no B-x, I-x may open
    an entity, and if there is no E-x or no S tag at all, an entity need not be closed.
    """

    def __init__(self, scheme: str, labels: Sequence[str]) -> None:
        self.scheme = scheme
        parsed = [parse_tag(label) for label in labels]
        self._tags = dict(reversed(list(zip(parsed, labels, strict=True))))
        roles = np.array([role for role, _ in parsed])
        kinds = np.unique([kind for _, kind in parsed], return_inverse=True)[1]
        self._has_singles = "S" in roles

        def type_has(role: str) -> np.ndarray:
            return np.isin(kinds, kinds[roles == role])

        running, going_on = np.isin(roles, ["B", "I"]), np.isin(roles, ["I", "E"])
        follows = running[:, None] & (kinds[:, None] == kinds)
        needs_before = needs_after = np.zeros(len(labels), bool)
        if scheme == "iob1":
            needs_before = (roles == "B") & type_has("I")
        elif scheme in ("bio", "bioes"):
            needs_before = going_on & type_has("B")
        if scheme == "bioes" and self._has_singles:
            needs_after = running & type_has("E")
        allowed = (follows | ~needs_before) & ((follows & going_on) | ~needs_after[:, None])
        self.first, self.between, self.last = (
            np.where(mask, np.float32(0), np.float32(-np.inf))
            for mask in (~needs_before, allowed, ~needs_after)
        )
        """What a tag costs at the row's start, after another ([from, to]), and at its end."""
        self.allowed = allowed.astype(np.float64)
        self.continues = follows & going_on
        """Whether the second of two tags ([from, to]) goes on with the entity of the first."""
        self.of_kind = {
            kind: (kinds == kinds[at]) & (roles != OUTSIDE) for at, (_, kind) in enumerate(parsed)
        }
        """For each type of entity, which tags spell it."""

    def may_be_broken_by(self, entities: Sequence[Entity], tags: Sequence[str]) -> bool:
        """A quick test, which is false for most rows that keep the scheme and for no others."""
        if self.scheme == "bio":
            return any(
                tags[start][0] != "B" or tags[end - 1][0] in "EL" for _, start, end in entities
            )
        return self.scheme != "auto" and bool(entities)

    def write(self, entities: Sequence[Entity], tags: list[str]) -> bool:
        """Spell entities, given in order, into `tags`; False if the labels cannot spell some."""
        before: tuple[str, int] | None = None
        complete = True
        for kind, start, end in entities:
            roles = roles_of(self.scheme, end - start, after_its_like=before == (kind, start))
            if roles == "S" and not self._has_singles:
                roles = "B"
            try:
                tags[start:end] = [self._tags[role, kind] for role in roles]
            except KeyError:
                complete = False
            before = kind, end
        return complete
