"""Where an answer starts and ends."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlepalm.bridge.arguments import whole
from paddlepalm.bridge.declarations import Arrays, Declared, floats, integers
from paddlepalm.bridge.initial import matrix, vector
from paddlepalm.bridge.notices import no_effect
from paddlepalm.head.base_head import Inputs
from paddlepalm.head.built_in import PREDICTIONS, BuiltInHead, mean
from paddlepalm.reader.questions import Feature
from palm.errors import PalmError
from palm.files.folders import write_json
from palm.heads import cross_entropy
from palm.heads.span import PADDING_LOGIT
from palm.runtime import Tensor, paddle
from palm.targets.metrics import softmax


class RawResult(NamedTuple):
    unique_id: int
    start_logits: list[float]
    end_logits: list[float]


class _Answer(NamedTuple):
    text: str
    start_logit: float
    end_logit: float

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


_Windows = list[tuple[Feature, RawResult]]


class MRC(BuiltInHead):
    """Answers are cut from the passage as it was written, so `do_lower_case` is not needed."""

    def __init__(
        self,
        max_query_len: int,
        input_dim: int,
        pred_output_path: str | None = None,
        verbose: bool = False,
        with_negative: bool = False,
        do_lower_case: bool = False,
        max_ans_len: int | None = None,
        null_score_diff_threshold: float = 0.0,
        n_best_size: int = 20,
        phase: str = "train",
    ) -> None:
        super().__init__(input_dim, 0.0, phase)
        if pred_output_path is not None:
            no_effect("MRC's `pred_output_path`", "Give the folder to predict.")
        if verbose:
            no_effect("MRC's `verbose`")
        self.with_negative, self.threshold = with_negative, float(null_score_diff_threshold)
        self.max_ans_len = None if max_ans_len is None else whole("max_ans_len", max_ans_len)
        self.n_best_size = whole("n_best_size", n_best_size)
        self.cls_squad_out_w = matrix(self.input_dim, 2, 0.02)
        self.cls_squad_out_b = vector(2)

    @property
    def inputs_attrs(self) -> dict[str, Declared]:
        names = ("start_positions", "end_positions") if self.for_training else ("unique_ids",)
        backbone = {"encoder_outputs": floats(-1, -1, self.input_dim)}
        return {"reader": {name: integers(1) for name in names}, "backbone": backbone}

    @property
    def epoch_inputs_attrs(self) -> dict[str, Any]:
        return {} if self.for_training else {"reader": {"examples": None, "features": None}}

    def build(self, inputs: Inputs, scope_name: str = "") -> dict[str, Tensor]:
        given, tokens = inputs["reader"], inputs["backbone"]["encoder_outputs"]
        logits = self._dense(tokens, self.cls_squad_out_w, self.cls_squad_out_b)
        if "input_mask" in given:
            logits = logits * given["input_mask"] + (1 - given["input_mask"]) * PADDING_LOGIT
        starts, ends = paddle.unbind(logits, axis=2)
        if not self.for_training:
            return {"start_logits": starts, "end_logits": ends, "unique_ids": given["unique_ids"]}
        start_loss = mean(cross_entropy(starts, given["start_positions"]))
        return {"loss": (start_loss + mean(cross_entropy(ends, given["end_positions"]))) / 2}

    def epoch_postprocess(self, post_inputs: Any = None, output_dir: str | None = None) -> Any:
        if output_dir is not None:
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            for name, content in self._files((post_inputs or {}).get("reader")).items():
                write_json(Path(output_dir, name), content)
        return list(self._results_buffer)

    def _predicted(self) -> Declared:
        logits = floats(-1, -1)
        return {"start_logits": logits, "end_logits": logits, "unique_ids": integers(1)}

    def _rows(self, outputs: Arrays) -> Iterator[RawResult]:
        columns = (outputs[name] for name in ("unique_ids", "start_logits", "end_logits"))
        for unique_id, starts, ends in zip(*columns, strict=True):
            real = starts != PADDING_LOGIT
            yield RawResult(int(unique_id), starts[real].tolist(), ends[real].tolist())

    def _files(self, read: Any) -> dict[str, dict[Any, Any]]:
        if not read or not all(isinstance(feature, Feature) for feature in read["features"]):
            raise PalmError("MRC writes answers from the `get_epoch_outputs()` of an MRCReader.")
        results = {result.unique_id: result for result in self._results_buffer}
        windows: dict[int, _Windows] = defaultdict(list)
        for feature in read["features"]:
            if feature.unique_id in results:
                windows[feature.example_index].append((feature, results[feature.unique_id]))
        answers, lists, odds = {}, {}, {}
        for index, own in windows.items():
            key, _, context = read["examples"][index]
            kept = self._best(own, context)
            best = next(answer for answer in kept if answer.text)
            answers[key] = best.text
            if self.with_negative:
                odds[key] = _null(own).score - best.score
                answers[key] = "" if odds[key] > self.threshold else best.text
            shares = softmax(np.array([answer.score for answer in kept])).tolist()
            lists[key] = [
                {"text": answer.text, "probability": share, **answer._asdict()}
                for answer, share in zip(kept, shares, strict=True)
            ]
        files: dict[str, Any] = {PREDICTIONS: answers, "nbest_predictions.json": lists}
        return files | ({"null_odds.json": odds} if self.with_negative else {})

    def _best(self, windows: _Windows, context: str) -> list[_Answer]:
        null = [_null(windows)] if self.with_negative else []
        distinct: dict[str, _Answer] = {}
        for answer in sorted([*self._candidates(windows, context), *null], key=lambda a: -a.score):
            distinct.setdefault(answer.text, answer)
        kept = list(distinct.values())[: self.n_best_size]
        kept += [answer for answer in null if answer not in kept]
        return kept if any(answer.text for answer in kept) else [_Answer("empty", 0.0, 0.0), *kept]

    def _candidates(self, windows: _Windows, context: str) -> Iterator[_Answer]:
        passages = [feature.passage for feature, _ in windows]
        spans = [(f.doc_start, len(p)) for (f, _), p in zip(windows, passages, strict=True)]
        for number, ((feature, result), passage) in enumerate(zip(windows, passages, strict=True)):
            offsets, inside = feature.window.offsets, set(passage)
            ends = [end for end in self._top(result.end_logits) if end in inside]
            for start in [start for start in self._top(result.start_logits) if start in inside]:
                if _most_central(spans, feature.doc_start + start - passage[0]) != number:
                    continue
                for end in ends:
                    text = context[offsets[start][0] : offsets[end][1]]
                    if text and 0 <= end - start < (self.max_ans_len or len(offsets)):
                        yield _Answer(text, result.start_logits[start], result.end_logits[end])

    def _top(self, logits: list[float]) -> list[int]:
        return np.argsort(-np.array(logits), kind="stable")[: self.n_best_size].tolist()


def _null(windows: _Windows) -> _Answer:
    nulls = (_Answer("", result.start_logits[0], result.end_logits[0]) for _, result in windows)
    return min(nulls, key=lambda answer: answer.score)


def _most_central(spans: list[tuple[int, int]], token: int) -> int:
    """The window with most context on the token's shorter side; of two alike, the longer."""
    scores = [
        min(token - start, start + size - 1 - token) + size / 100
        if start <= token < start + size
        else -1.0
        for start, size in spans
    ]
    return scores.index(max(scores))
