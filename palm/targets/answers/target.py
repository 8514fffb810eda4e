"""A stretch of a passage that answers a question."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from palm.attrs import BATCH, TOKENS, Arrays, Attr, Attrs
from palm.data.example import Example, Window
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.encodings.question import QuestionEncoding
from palm.readers.reader import Reader
from palm.targets.answers.forms import locate, read_answers
from palm.targets.answers.overlap import overlap
from palm.targets.confidence import (
    UNCALIBRATED,
    DevRow,
    Judged,
    fit_temperature,
    fitted_temperature,
    spread,
)
from palm.targets.metrics import softmax
from palm.targets.mistakes import Mistake, cell_of, passages
from palm.targets.options import check_count, check_flag, check_number
from palm.targets.readout import Readout
from palm.targets.target import Prediction, Target

NO_ANSWER = 0
"""The position that a window points at when it holds no answer: its opening special token."""
_CALIBRATION_ROWS = 1000


class Answered(NamedTuple):
    """A row's gold."""

    texts: tuple[str, ...]
    """Every accepted answer; none if the question is unanswerable."""
    span: tuple[int, int] | None
    """The characters of the first one that could be found."""


class Answers(Target):
    """Abstains only if `unanswerable`, which by default says whether any training question is."""

    encoding = QuestionEncoding
    hub_task = "question-answering"
    baseline_rule = "never answering"
    mistake_size = "confidence"
    metric = "f1"
    gives_scores = True

    def __init__(
        self,
        label: str = "answers",
        max_answer_length: int = 30,
        n_best: int = 5,
        null_threshold: float = 0.0,
        unanswerable: bool | None = None,
    ) -> None:
        super().__init__(label)
        self.column = label
        self.max_answer_length = check_count("max_answer_length", max_answer_length)
        self.n_best = check_count("n_best", n_best)
        self.null_threshold = check_number("null_threshold", null_threshold)
        self.unanswerable = (
            None if unanswerable is None else check_flag("unanswerable", unanswerable)
        )

    def options(self) -> dict[str, Any]:
        keys = ("max_answer_length", "n_best", "null_threshold", "unanswerable")
        return super().options() | {key: getattr(self, key) for key in keys}

    @property
    def label_attrs(self) -> Attrs:
        return dict.fromkeys(("starts", "ends"), Attr((BATCH,), "int64"))

    @property
    def output_attrs(self) -> Attrs:
        return dict.fromkeys(("start_logits", "end_logits"), Attr((BATCH, TOKENS)))

    def observe(self, row: Row) -> None:
        if self.unanswerable is None and read_answers(row, self.column) == []:
            self.unanswerable = True

    def settle(self) -> None:
        self.unanswerable = bool(self.unanswerable)
        if self.null_threshold and not self.unanswerable:
            raise PalmError(
                "`null_threshold` does nothing for a head that never abstains. "
                "Remove it, or set `unanswerable: true`."
            )

    def gold(self, example: Example) -> Answered | None:
        answers = read_answers(example.row, self.column)
        if answers is None:
            return None
        if not answers and not self.unanswerable:
            example.row.note("unanswerable questions, though `unanswerable` is off for the head")
        spans = [locate(answer, example.text, example.row) for answer in answers]
        return Answered(tuple(answer.text for answer in answers), next(filter(None, spans), None))

    def encode(self, gold: Answered, example: Example) -> list[Arrays]:
        if gold.texts and gold.span is None:
            return []
        found = [gold.span and _tokens_of(gold.span, w) for w in example.windows]
        if gold.span and not any(found):
            example.row.note("answers that no window holds whole, not trained on")
            return []
        if any(last - first >= self.max_answer_length for first, last in filter(None, found)):
            example.row.note(f"answers over `max_answer_length`, {self.max_answer_length} tokens")
        return [
            {"starts": np.array(first, np.int64), "ends": np.array(last, np.int64)}
            for first, last in (tokens or (NO_ANSWER, NO_ANSWER) for tokens in found)
        ]

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        starts, ends, logits, chosen = self._choose(outputs, example)
        scores = softmax(logits, fitted_temperature(self.calibration))
        best = [
            {"text": example.text[start:end], "start": start, "end": end, "score": float(score)}
            for start, end, score in zip(
                starts[: self.n_best].tolist(), ends[: self.n_best].tolist(), scores, strict=False
            )
        ]
        if chosen == len(starts):
            return {"text": "", "start": 0, "end": 0, "score": float(scores[-1]), "n_best": best}
        return {**best[0], "n_best": best}

    def readout(self) -> Readout:
        scale = 1 / fitted_temperature(self.calibration)
        rules: dict[str, float] = {"max_answer_length": self.max_answer_length}
        note = (
            "The library gives `start_logits` and `end_logits` for a question and a passage. "
            f"palm's answer is the stretch of the passage, of up to {self.max_answer_length} "
            "tokens, with the highest sum of the two."
        )
        if self.unanswerable:
            rules["null_threshold"] = margin = self.null_threshold * scale
            note += f" It gives none if the first token's sum is higher by over {margin:.4g}."
        return Readout(scale=scale, rules=rules, notes=[note])

    def calibrate(self, dev: Sequence[DevRow]) -> list[str]:
        self.calibration = {}
        if not dev:
            return [UNCALIBRATED]
        choices, right = [], []
        for gold, outputs, example in spread(dev, _CALIBRATION_ROWS):
            starts, ends, logits, at = self._choose(outputs, example)
            text = example.text[starts[at] : ends[at]] if at < len(starts) else ""
            choices.append((logits, at))
            right.append(bool(overlap(gold.texts, text)[0]))
        temperature = fit_temperature(lambda t: [softmax(of, t)[at] for of, at in choices], right)
        self.calibration = {"temperature": temperature}
        return []

    def is_abstention(self, answer: Prediction) -> bool:
        return answer.get("text") == ""

    def pair_scores(self, gold: Answered, answer: Prediction) -> Iterator[Judged]:
        if "score" in answer:
            yield answer["score"], bool(overlap(gold.texts, answer["text"])[0])

    def baseline_answers(self, golds: Sequence[Answered]) -> list[Prediction]:
        return [{"text": ""}] * len(golds)

    def score(
        self, golds: Sequence[Answered], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        rows = [overlap(g.texts, p["text"]) for g, p in zip(golds, predictions, strict=True)]
        exact, f1 = (sum(column) / len(rows) for column in zip(*rows, strict=True))
        return {"exact_match": exact, "f1": f1}

    def find_mistakes(
        self, gold: Answered, answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        if not overlap(gold.texts, answer["text"])[0]:
            places = [gold.span, (answer["start"], answer["end"]) if answer["text"] else None]
            quoted = passages(example.text, [place for place in places if place] or [(0, 0)])
            texts = [*cell_of(example, reader.text or "question"), *quoted]
            given = [answer["text"]] if answer["text"] else []
            yield Mistake(answer["score"], texts, list(dict.fromkeys(gold.texts)), given)

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        rows = []
        for text in texts:
            first, *_, last = text.split()
            answer = {"text": last, "answer_start": text.rindex(last)}
            rows.append({"question": first, "context": text, self.column: [answer]})
        return rows

    def _choose(
        self, outputs: Sequence[Arrays], example: Example
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """The candidates, with a last logit for no answer if that is one, and which is given."""
        starts, ends, logits = self._candidates(outputs, example)
        if len(logits) and not self.unanswerable:
            return starts, ends, logits, 0
        # The window that is surest of an answer speaks: the others need not hold it.
        null = min(
            float(o["start_logits"][NO_ANSWER] + o["end_logits"][NO_ANSWER]) for o in outputs
        )
        abstains = not len(logits) or null - logits[0] > self.null_threshold
        return starts, ends, np.append(logits, null), len(logits) if abstains else 0

    def _candidates(self, outputs: Sequence[Arrays], example: Example) -> tuple[np.ndarray, ...]:
        """Start, end and logit of each distinct stretch, the best first, over all windows."""
        parts = []
        for window, output in zip(example.windows, outputs, strict=True):
            starts, ends = np.array(window.offsets).T
            real, width = starts < ends, min(self.max_answer_length, len(starts))
            reach = np.flatnonzero(real)[:, None] + np.arange(width)
            allowed = np.append(real, np.zeros(width, bool))[reach]
            first, last = np.broadcast_to(reach[:, :1], reach.shape)[allowed], reach[allowed]
            logits = output["start_logits"][first] + output["end_logits"][last]
            parts.append((starts[first], ends[last], logits))
        starts, ends, logits = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(-logits, kind="stable")
        stretches = (starts * (len(example.text) + 1) + ends)[order]
        order = order[np.sort(np.unique(stretches, return_index=True)[1])]
        return starts[order], ends[order], logits[order]


def _tokens_of(span: tuple[int, int], window: Window) -> tuple[int, int] | None:
    """The first and last token of a span, if the window holds all of it."""
    starts, ends = np.array(window.offsets).T
    real = starts < ends
    inside = np.flatnonzero(real & (ends > span[0]) & (starts < span[1]))
    if not len(inside) or starts[real][0] > span[0] or ends[real][-1] < span[1]:
        return None
    return int(inside[0]), int(inside[-1])
