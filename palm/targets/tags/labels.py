"""Reading a tagger's labels: a tag for each word or character spans, and the scheme of the tags."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from palm.attrs import BATCH, IGNORE, TOKENS, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.data.row import Row, fold
from palm.errors import PalmError, suggest
from palm.targets.renaming import Renaming
from palm.targets.schemes import (
    OUTSIDE,
    SCHEMES,
    Entity,
    Grammar,
    parse_tag,
    read_entities,
    roles_of,
    spell_entities,
)
from palm.targets.spelling import shown
from palm.targets.tags.scoring import UNKNOWN, Tagging
from palm.targets.words.character_spans import Span, align_spans, read_spans
from palm.targets.words.target import WordLabels

_FEATURE_COLUMNS = ("feats", "misc")
"""In an annotated sentence of CoNLL-U, `_` in these says that the word has no features."""


class TagLabels(WordLabels):
    """Learns the tags and their scheme from the training rows, and gives each row's `Tagging`.

    The scheme stays "auto" where B and I tags come with no training rows to tell BIO from IOB1,
    as with a fine-tuned model. Then no sequence is forbidden.
    """

    def __init__(
        self,
        label: str = "label",
        labels: Sequence[Any] | None = None,
        scheme: str = "auto",
        *,
        unit: str | None = None,
        offsets: str | None = None,
        rename: Mapping[Any, Any] | None = None,
        empty: str | None = None,
    ) -> None:
        super().__init__(label, labels, unit=unit, offsets=offsets, rename=rename, empty=empty)
        if scheme not in SCHEMES:
            raise PalmError(f"`scheme` is {scheme!r}. {suggest(scheme, SCHEMES, noun='schemes')}")
        self.scheme = scheme
        self._grammar: Grammar | None = None
        self._ordinary: set[str] = set()
        self._settled = False
        self._openings: Counter[str] = Counter()
        self._forms: set[str] = set()
        self._partial_rows = self._whole_rows = 0

    def options(self) -> dict[str, Any]:
        return {**super().options(), "scheme": self.scheme}

    @property
    def learns_from_spans(self) -> bool:
        return "spans" in self._forms

    @property
    def needs_words(self) -> bool:
        return "tags" in self._forms

    def spans_of(self, row: Row) -> list[Span]:
        items = self._items(row) or ()
        spans = read_spans(items, row, self.column) if _are_spans(items) else []
        return [s._replace(kind=kind) for s in spans if (kind := self._renamed(s.kind, row))]

    def name_now(self, label: str) -> str:
        return Renaming(self.edits).tags([label])[0][0]

    def unused_renames(self) -> Iterator[str]:
        kinds = sorted({parse_tag(tag)[1] or tag for tag in self.labels})
        return self._renaming.warnings(kinds, self.retired)

    @property
    def label_attrs(self) -> Attrs:
        return {"labels": Attr((BATCH, TOKENS), "int64")}

    def observe(self, row: Row) -> None:
        items = self._items(row)
        if not items or _are_spans(items):
            self.empty_cells.observe(row, has_labels=bool(items))
            if items is not None:
                self._partial_rows += self._is_partial(row)
                self._whole_rows += not self._is_partial(row)
            if items:
                self._forms.add("spans")
                self._observe_spans(self.spans_of(row), row)
            return
        self._forms.add("tags")
        tags = self._spell_all(items, row)
        if not any(tags):
            return
        self.empty_cells.observe(row, has_labels=tags.count(OUTSIDE) < len(tags))
        self._partial_rows += UNKNOWN in tags
        self._whole_rows += OUTSIDE in tags
        self._learn(filter(None, tags), row)
        # A sample that runs through the whole file tells BIO from IOB1 well enough.
        if self.scheme == "auto" and (self.rows < 10_000 or self.rows % 16 == 0):
            for _, start, _ in read_entities(tags):
                self._openings[parse_tag(tags[start])[0]] += 1

    def settle(self) -> None:
        if self._settled:
            return
        are_entities = self.scheme != "plain" and spell_entities(self.counts)
        if are_entities and self._partial_rows and not self._whole_rows:
            raise PalmError(
                f"every row of {self.column!r} marks some entities and leaves its other words "
                "unknown, so the head would learn that all words are entities. If those words are "
                "no entities, set the head's `empty: negative`. Otherwise add rows in which every "
                "entity is marked."
            )
        super().settle()
        if self.scheme == "auto":
            self.scheme = self._guess_scheme()
        elif self.scheme != "plain":
            self._check_scheme()
        if self.scheme != "plain":
            self._grammar = Grammar(self.scheme, self.labels)
        self._ordinary = {
            t for t in self.ids.keys() - self._lookalikes if not self._lacks_prefix(t)
        }
        self._settled = True

    def gold(self, example: Example) -> Tagging | None:
        row, items = example.row, self._items(example.row)
        if items is None:
            return None
        # `[]` is a row with no entities, unless the training rows give tags word by word.
        if _are_spans(items) or not (items or self._forms == {"tags"} or self._grammar is None):
            return self._from_spans(self.spans_of(row), example)
        if not items and self.empty_cells.reading == "negative":
            items = [OUTSIDE] * len(example.words)
        tags = self._spell_all(items, row)
        if len(tags) != len(example.words):
            raise row.error(
                f"there are {len(example.words)} words but {len(tags)} tags in {self.column!r}. "
                f"Give each word one tag. The words are {shown(example.words)}."
            )
        if tags and not any(tags):
            return None
        if self.empty_cells.reading == "unlabelled" and set(tags) == {OUTSIDE}:
            return None
        if not self._ordinary.issuperset(tags):
            self._note_tags(tags, row)
        if self._grammar is None:
            return Tagging(tags, set(), tags, _known_words(tags, example))
        entities, taught = read_entities(tags), tags
        if self._grammar.may_be_broken_by(entities, tags):
            taught = tags.copy()
            self._grammar.write(entities, taught)
            if taught != tags:
                row.note(f"rows whose {self.column!r} breaks {self.scheme}, respelled for training")
        spans = set(in_characters(entities, example))
        return Tagging(tags, spans, taught, _known_words(tags, example))

    def encode(self, gold: Tagging, example: Example) -> list[Arrays]:
        ids, arrays = self.ids, []
        for window in example.windows:
            labels = [IGNORE] * len(window.ids)
            for word, position in enumerate(window.word_starts, window.first_word):
                labels[position] = ids.get(gold.taught[word], IGNORE)
            arrays.append({"labels": np.array(labels, np.int64)})
        return arrays

    def _spell_all(self, items: Sequence[Any], row: Row) -> list[str]:
        known = self.ids or self.counts
        tags = [i if type(i) is str and i in known else self._spell_tag(i, row) for i in items]
        # Among tags of entities, spaCy and others write these for a word that is not annotated.
        marks = {"-", "_"}.intersection(tags) - self.ids.keys()
        if marks and all(tag in (*marks, OUTSIDE) or parse_tag(tag)[1] for tag in tags):
            tags = [UNKNOWN if tag in marks else tag for tag in tags]
        if UNKNOWN in tags:
            has_features = fold(self.column) in _FEATURE_COLUMNS and any(tags)
            if has_features or self.empty_cells.reading == "negative":
                tags = [tag or OUTSIDE for tag in tags]
        if self._renaming.names:
            tags, dropped = self._renaming.tags(tags)
            for name in dropped:
                self._note_dropped(name, row)
        return tags

    def _spell_tag(self, item: Any, row: Row) -> str:
        return UNKNOWN if item in (None, row.source.no_value) else self._spell(item, row)

    def _is_partial(self, row: Row) -> bool:
        return row.coverage == "partial" and self.empty_cells.reading != "negative"

    def _observe_spans(self, spans: Sequence[Span], row: Row) -> None:
        if self.scheme == "plain":
            raise self._no_spans(row)
        if self.labels:
            known = {parse_tag(tag)[1]: tag for tag in self.labels}
            self._learn([known.get(kind, f"B-{kind}") for kind, *_ in spans], row)
        else:
            roles = "BIES" if self.scheme == "bioes" else "BI"
            self._learn([OUTSIDE, *(f"{r}-{kind}" for kind, *_ in spans for r in roles)], row)
        self._openings["B"] += len(spans)

    def _from_spans(self, spans: Sequence[Span], example: Example) -> Tagging:
        if self._grammar is None:
            raise self._no_spans(example.row)
        scored, entities = align_spans(self._place(spans, example), example)
        tags = [OUTSIDE] * len(example.words)
        if not self._grammar.write(entities, tags):
            for kind, start, end in entities:
                if tags[start] == OUTSIDE:
                    roles = roles_of(self.scheme, end - start, after_its_like=False)
                    tags[start:end] = [f"{role}-{kind}" for role in roles]
        if self._is_partial(example.row):
            tags = [UNKNOWN if tag == OUTSIDE else tag for tag in tags]
        self._note_tags(tags, example.row)
        return Tagging(tags, scored, tags, _known_words(tags, example))

    def _note_tags(self, tags: Sequence[str], row: Row) -> None:
        for tag in dict.fromkeys(tags):
            if tag == UNKNOWN:
                row.note(f"rows whose {self.column!r} leaves some words unknown and untaught")
                continue
            self._note_odd(tag, row)
            if self._lacks_prefix(tag):
                self._note_named(row, "a tag with no prefix, which is no part of an entity", tag)

    def _lacks_prefix(self, tag: str) -> bool:
        return self.scheme != "plain" and tag != OUTSIDE and parse_tag(tag)[0] == OUTSIDE

    def _no_spans(self, row: Row) -> PalmError:
        return row.error(
            f"{self.column!r} holds spans, which plain tags cannot spell. Leave out `scheme` and "
            "`labels`, or give the labels as tags, such as O, B-city and I-city."
        )

    def _guess_scheme(self) -> str:
        if not spell_entities(self.labels):
            return "plain"
        roles = {parse_tag(label)[0] for label in self.labels}
        seen = [(parse_tag(tag)[0], count) for tag, count in self.counts.items()]
        closing, opening = (sum(n for role, n in seen if role in kinds) for kinds in ("ES", "B"))
        # A stray E or S tag in BIO data is a slip, not the scheme.
        if roles & {"E", "S"} and (2 * closing >= opening or "tags" not in self._forms):
            return "bioes"
        if not self._openings:
            return "auto"
        return "iob1" if self._openings["I"] > self._openings["B"] else "bio"

    def _check_scheme(self) -> None:
        roles = {parse_tag(label)[0] for label in self.labels} - {OUTSIDE}
        if not roles or (self.scheme == "bioes" and not roles & {"E", "S"}):
            raise PalmError(
                f"`scheme` is {self.scheme}, but the tags of {self.column!r} are "
                f"{shown(self.labels)}. Leave out `scheme`, and it follows from the tags."
            )


def _are_spans(items: Sequence[Any]) -> bool:
    return (
        bool(items) and type(items[0]) is not str and isinstance(items[0], Mapping | list | tuple)
    )


def _known_words(tags: Sequence[str], example: Example) -> list[tuple[int, int]] | None:
    return list(compress(example.word_offsets, tags)) if UNKNOWN in tags else None


def in_characters(entities: Sequence[Entity], example: Example) -> list[Entity]:
    offsets = example.word_offsets
    return [(kind, offsets[start][0], offsets[end - 1][1]) for kind, start, end in entities]
