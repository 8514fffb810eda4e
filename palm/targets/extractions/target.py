"""Spans that may nest or overlap, and relations between them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from palm.attrs import BATCH, TOKENS, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.data.row import Row, fold
from palm.errors import PalmError, suggest
from palm.readers.reader import Reader
from palm.targets.confidence import UNCALIBRATED, DevRow, Judged, fit_sigmoid, spread
from palm.targets.extractions import findings
from palm.targets.extractions.findings import Extraction
from palm.targets.extractions.labels import Trainable, Triple, teachable_relations, teachable_spans
from palm.targets.extractions.overlaps import OVERLAPS, overlaps_among
from palm.targets.extractions.relations import Link, Relation, read_relations
from palm.targets.extractions.scorer import relation_attrs, span_attrs
from palm.targets.extractions.search import Found, SpanSearch, searches
from palm.targets.metrics import share, sigmoid
from palm.targets.mistakes import LabelPair, Mistake
from palm.targets.options import check_count, check_number
from palm.targets.schemes import Entity
from palm.targets.spelling import loosely, natural_order, shown, spell_label
from palm.targets.target import Prediction
from palm.targets.words.character_spans import Span, find_words, read_spans
from palm.targets.words.target import WordLabels

_CALIBRATION_ROWS = 2000
_SPANS, _RELATIONS = ("temperature", "bias"), ("relation_temperature", "relation_bias")
"""The keys of what is fitted for each."""


class Extractions(WordLabels):
    """Reads character spans and, if a column is named for them, relations between those.

    Args:
        relations: The column of the relations.
        relation_labels: Fixes their labels, as `labels` does the spans'.
        max_span_length: The most words in a span.
        threshold: The least score of a span or a relation in an answer.
        overlaps: How an answer's spans may overlap, besides as the training spans do.
    """

    label_unit = "spans and relations"
    mistake_size = "errors"
    baseline_rule = "finding nothing"
    boldness_of = "the texts have a span"
    gives_scores = True
    fewest_labels = 1
    file_keys = WordLabels.file_keys | {"relations"}
    label_sets = ("labels", "relation_labels")

    def __init__(
        self,
        label: str = "label",
        labels: Sequence[Any] | None = None,
        *,
        relations: str | None = None,
        relation_labels: Sequence[Any] | None = None,
        max_span_length: int = 32,
        threshold: float = 0.4,
        overlaps: Sequence[str] = (),
        unit: str | None = None,
        offsets: str | None = None,
        rename: Mapping[Any, Any] | None = None,
        empty: str | None = None,
    ) -> None:
        super().__init__(label, labels, unit=unit, offsets=offsets, rename=rename, empty=empty)
        self.relations = relations
        self.relation_labels = _check_relation_labels(relation_labels)
        self.max_span_length = check_count("max_span_length", max_span_length)
        wanted = "a number between 0 and 1"
        self.threshold = check_number("threshold", threshold, wanted, lambda value: 0 < value < 1)
        self.overlaps = {overlaps} if isinstance(overlaps, str) else set(overlaps)
        for name in self.overlaps - set(OVERLAPS):
            raise PalmError(f"`overlaps` has {shown(name)}. {suggest(str(name), OVERLAPS)}")
        self._signatures: Counter[tuple[str, str, str]] = Counter()
        """The types of head and tail, and the label, of the training relations."""
        self._loose_relations: dict[str, str] = {}

    def options(self) -> dict[str, Any]:
        return super().options() | {
            "relations": self.relations,
            "relation_labels": list(self.relation_labels) or None,
            "max_span_length": self.max_span_length,
            "threshold": self.threshold,
            "overlaps": sorted(self.overlaps),
        }

    @property
    def learns_from_spans(self) -> bool:
        return True

    def spans_of(self, row: Row) -> list[Span]:
        return (self._read(row) or ([], None))[0]

    @property
    def label_attrs(self) -> Attrs:
        listed = Attr((BATCH, -1, 3), "int64")
        relations = {"relations": listed, "related": Attr((BATCH,), "int64")}
        spans = {"shapes": Attr((BATCH, TOKENS), "int64"), "spans": listed}
        return spans | (relations if self.relation_labels else {})

    @property
    def output_attrs(self) -> Attrs:
        spans, relations = (len(self.outputs(key)) for key in ("labels", "relation_labels"))
        of_relations = relation_attrs(len(self.labels), relations) if relations else {}
        return {**span_attrs(spans), **of_relations}

    def key_to_read(self, column: str) -> str | None:
        return (
            "the head's `relations: {}`"
            if fold(column) == "relations" and not self.relations
            else None
        )

    def observe(self, row: Row) -> None:
        self.empty_cells.observe(row, has_labels=bool(self._items(row)))
        if (read := self._read(row)) is None:
            return
        spans, relations = read
        self._learn([span.kind for span in spans], row)
        self.overlaps |= overlaps_among(place[1:] for place in {span[:3] for span in spans})
        for head, tail, label in relations or ():
            if self.relation_labels and label not in self.relation_labels:
                raise row.error(
                    f"the label {shown(label)} in {self.relations!r} is not among the head's "
                    f"`relation_labels`. {suggest(label, self.relation_labels, noun='labels')} "
                    "Fix the row, or add it to them."
                )
            self._signatures[spans[head].kind, spans[tail].kind, label] += 1

    def settle(self) -> None:
        super().settle()
        if not self.relation_labels:
            earlier = self.earlier.get("relation_labels", [])
            seen = {label for *_, label in self._signatures} - set(earlier)
            self.relation_labels = [*earlier, *sorted(seen, key=natural_order)]
        if self.relations and not self.relation_labels:
            raise PalmError(
                f"no training row has a relation in {self.relations!r}. Name the right column as "
                "`relations`, or remove that key."
            )
        self._loose_relations = {loosely(name): name for name in reversed(self.relation_labels)}
        self.metric = "mean_f1" if self.relation_labels and self.relations else "f1"

    @property
    def all_counts(self) -> Mapping[str, int]:
        relations = (findings.as_relation(label) for *_, label in self._signatures.elements())
        return self.counts + Counter(relations)

    def seen_signatures(self) -> np.ndarray:
        """[head's type, tail's type, relation]: whether any training relation is of that kind."""
        relations = len(self.outputs("relation_labels"))
        seen = np.zeros((len(self.labels), len(self.labels), relations), bool)
        for head, tail, label in self._signatures:
            seen[self.ids[head], self.ids[tail], self.relation_labels.index(label)] = True
        return seen

    def gold(self, example: Example) -> Extraction | None:
        row, read = example.row, self._read(example.row)
        if read is None:
            return None
        found, relations = find_words(self._place(read[0], example), example), read[1]
        for kind in dict.fromkeys(span.kind for span in read[0]):
            self._note_odd(kind, row)
        spans, by_words = {pair[0] for pair in found}, [pair[1] for pair in found]
        taught = teachable_spans(by_words, example, self.ids, self.max_span_length)
        if relations is None:
            if self.relations:
                row.note(f"rows with spans but no {self.relations!r}, which count for spans alone")
            return Extraction(spans, None, Trainable(list(taught.values()), None))
        links: dict[Link, Link] = {}
        for head, tail, label in relations:
            if (link := (found[head][0], found[tail][0], label)) in links:
                row.note("relations given twice, counted once")
            elif label not in self.relation_labels:
                self._note_named(row, "a relation that the head lacks, counted as a miss", label)
            elif (other := self._loose_relations.get(loosely(label), label)) != label:
                trouble = "a relation kept apart from another by case or spacing alone"
                self._note_named(row, trouble, label, f" beside {shown(other)}")
            links[link] = by_words[head], by_words[tail], label
        related = teachable_relations(links.values(), taught, example, self.relation_labels)
        return Extraction(spans, set(links), Trainable(list(taught.values()), related))

    def encode(self, gold: Extraction, example: Example) -> list[Arrays]:
        return list(gold.trainable.arrays(example))

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        spans, scores, links = self._find(outputs, example)
        scored = zip(self._in_characters(spans, example), scores, strict=True)
        answer: Prediction = {
            "spans": [
                {"label": kind, "start": at, "end": end, "text": example.text[at:end], "score": one}
                for (kind, at, end), one in scored
            ]
        }
        if self.relation_labels:
            answer["relations"] = [
                {"head": head, "tail": tail, "label": self.relation_labels[label], "score": score}
                for head, tail, label, score in links
            ]
        return answer

    def calibrate(self, dev: Sequence[DevRow]) -> list[str]:
        """Spans first, as relations are sought among those that then pass the threshold."""
        self.calibration, rows = {}, spread(dev, _CALIBRATION_ROWS)
        if not self._fit(_SPANS, map(self._judge_spans, rows)):
            lack = "finds no span on dev, so its scores are uncalibrated."
            return [lack if dev else UNCALIBRATED]
        if self.relation_labels and not self.relations:
            return ["names no `relations` column, so its rows neither teach nor calibrate those."]
        related = [row for row in rows if row.gold.links is not None]
        if self.relations and not self._fit(_RELATIONS, map(self._judge_relations, related)):
            return ["finds no relation on dev, so its relations' scores are uncalibrated."]
        return []

    def baseline_answers(self, golds: Sequence[Extraction]) -> list[Prediction]:
        relations: Prediction = {"relations": []} if self.relation_labels else {}
        return [{"spans": [], **relations}] * len(golds)

    def score(
        self, golds: Sequence[Extraction], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        return findings.score(golds, predictions)

    def answer_scores(self, answer: Prediction) -> list[float]:
        found = [*answer.get("spans", ()), *answer.get("relations", ())]
        return [one["score"] for one in found if "score" in one]

    def pair_scores(self, gold: Extraction, answer: Prediction) -> Iterator[Judged]:
        return findings.pair_scores(gold, answer)

    def pair_labels(self, gold: Extraction, answer: Prediction) -> Iterator[LabelPair]:
        return findings.pair_labels(gold, answer)

    def find_mistakes(
        self, gold: Extraction, answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        return findings.find_mistakes(gold, answer, example.text)

    def boldness(self, answers: Sequence[Prediction]) -> float:
        return share(sum(bool(answer["spans"]) for answer in answers), len(answers))

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        kinds = self.labels or ["quality", "thing"]
        label = (self.relation_labels or ["of"])[0]

        def spans(text: str) -> list[Any]:
            last = [text.rindex(" ") + 1, len(text), kinds[-1]]
            return [[0, text.index(" "), kinds[0]], last, [0, len(text), kinds[-1]]]

        relations = {self.relations: [[0, 1, label]]} if self.relations else {}
        return [{"text": text, self.column: spans(text), **relations} for text in texts]

    def _read(self, row: Row) -> tuple[list[Span], list[Relation] | None] | None:
        """The spans and relations that `rename` leaves."""
        items = self._items(row)
        if items is None:
            return None
        if row.coverage == "partial" and self.empty_cells.reading != "negative":
            row.note("rows of which only some spans are known, which an extract head skips")
            return None
        spans, places = list[Span](), {}
        for at, span in enumerate(read_spans(items, row, self.column)):
            if kind := self._renamed(span.kind, row):
                places[at] = len(spans)
                spans.append(span._replace(kind=kind))
        if not self.relations or (listed := self._items(row, self.relations)) is None:
            return spans, None
        relations = []
        for head, tail, name in read_relations(listed, items, row, self.relations, self.column):
            if head not in places or tail not in places:
                row.note("relations of a span that `rename` drops, dropped with it")
            elif label := self._renamed(name, row):
                relations.append(Relation(places[head], places[tail], label))
        return spans, relations

    def _find(
        self, outputs: Sequence[Arrays], example: Example
    ) -> tuple[np.ndarray, list[float], list[tuple[int, int, int, float]]]:
        """The spans that pass the threshold, their scores, and the relations among them."""
        found: dict[Triple, float] = {}
        links: list[tuple[Triple, Triple, int, float]] = []
        for own, search in self._searches(outputs, example):
            spans, scores = self._passing(search.spans(self.max_span_length, self.overlaps), _SPANS)
            ends = [(first, last, label) for first, last, label in spans.tolist()]
            found |= {
                s: score for s, score in zip(ends, scores.tolist(), strict=True) if s[0] in own
            }
            if self.relation_labels:
                pairs, scores = self._passing(search.relations(spans, scores), _RELATIONS)
                for (head, tail, label), score in zip(pairs.tolist(), scores.tolist(), strict=True):
                    if ends[head][0] in own:
                        links.append((ends[head], ends[tail], label, score))
        places = {span: at for at, span in enumerate(found)}
        related = [(places[h], places[t], label, p) for h, t, label, p in links if t in places]
        return np.array(list(found), np.int64).reshape(-1, 3), list(found.values()), related

    def _searches(
        self, outputs: Sequence[Arrays], example: Example
    ) -> Iterator[tuple[range, SpanSearch]]:
        of_spans = partial(self.merge().apply, labels=self.labels)
        of_relations = partial(self.merge("relation_labels").apply, labels=self.relation_labels)
        return searches(outputs, example, self.output_attrs, (of_spans, of_relations))

    def _passing(self, found: Found, keys: tuple[str, str]) -> Found:
        """Those whose calibrated scores reach the threshold, with those scores."""
        temperature, bias = self.calibration.get(keys[0], 1), self.calibration.get(keys[1], 0)
        scores = sigmoid(found[1] / temperature + bias)
        return found[0][scores >= self.threshold], scores[scores >= self.threshold]

    def _fit(self, keys: tuple[str, str], rows: Iterable[Iterable[Judged]]) -> bool:
        """From candidates' logits, unless none of them is right."""
        logits, right = np.array(list(chain.from_iterable(rows))).reshape(-1, 2).T
        if right.any():
            fitted = zip(keys, fit_sigmoid(logits, right > 0), strict=True)
            self.calibration = {**self.calibration, **dict(fitted)}
        return bool(right.any())

    def _judge_spans(self, row: DevRow) -> Iterator[Judged]:
        for own, search in self._searches(row.outputs, row.example):
            spans, logits = search.spans(self.max_span_length, self.overlaps)
            ends = self._in_characters(spans, row.example)
            for first, span, logit in zip(spans[:, 0].tolist(), ends, logits, strict=True):
                if first in own:
                    yield logit, span in row.gold.spans

    def _judge_relations(self, row: DevRow) -> Iterator[Judged]:
        for own, search in self._searches(row.outputs, row.example):
            spans, scores = self._passing(search.spans(self.max_span_length, self.overlaps), _SPANS)
            ends = self._in_characters(spans, row.example)
            for (head, tail, label), logit in zip(*search.relations(spans, scores), strict=True):
                if int(spans[head, 0]) in own:
                    link = ends[head], ends[tail], self.relation_labels[label]
                    yield logit, link in row.gold.links

    def _in_characters(self, spans: np.ndarray, example: Example) -> list[Entity]:
        offsets = example.word_offsets
        return [(self.labels[k], offsets[first][0], offsets[last][1]) for first, last, k in spans]


def _check_relation_labels(given: Sequence[Any] | None) -> list[str]:
    names = [spell_label(value) for value in given] if isinstance(given, list | tuple) else [None]
    if given is not None and (None in names or len(set(names)) < len(names)):
        raise PalmError(f"`relation_labels` is {shown(given)}. Give a list with each label once.")
    return [name for name in names if name]
