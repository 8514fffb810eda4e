"""What the server counts, for Prometheus. Labels come from the routes and the model alone."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram

from palm.inference.predictor import Answer
from palm.serving.messages import ModelInfo
from palm.targets.target import Prediction, Target

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
RECENT_ANSWERS = 1000

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_ROWS = tuple(2**power for power in range(9))
_SCORES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Metrics:
    def __init__(self, queue_depth: Callable[[], int]) -> None:
        prometheus.disable_created_metrics()
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"palm_{name}", about, labels, registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"palm_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(f"palm_{name}", about, labels, registry=registry, buckets=buckets)

        self._requests = counter("requests", "Requests that have ended.", "route", "status")
        self._seconds = histogram(
            "request_duration_seconds", "From a request's headers to its reply.", _SECONDS, "route"
        )
        self.batch_rows = histogram("batch_size", "Rows that were answered together.", _ROWS)
        gauge("queue_depth", "Requests accepted and not yet answered.").set_function(queue_depth)
        self._model = gauge("model_info", "The model being served.", "checksum", "version")
        reloads = counter("reloads", "Attempts to load the model again.", "outcome")
        self.swapped, self.refused = reloads.labels("swapped"), reloads.labels("refused")
        self._answers = counter("head_answers", "Rows answered, abstentions included.", "head")
        self._abstentions = counter("head_abstentions", "Rows abstained on.", "head")
        self._scores = histogram("head_score", "The scores in answers.", _SCORES, "head")
        recent = f"of the latest {RECENT_ANSWERS} answers."
        self._mean_score = gauge("head_mean_score", f"The mean score {recent}", "head")
        self._share = gauge("head_abstention_share", f"Abstentions as a share {recent}", "head")

    def for_model(self, info: ModelInfo, targets: Mapping[str, Target]) -> "dict[str, HeadMetrics]":
        """Turn to another model. The counters go on, and the recent answers start afresh."""
        for gauge in (self._model, self._mean_score, self._share):
            gauge.clear()
        self._model.labels(info.checksum or "", info.version).set(1)
        head_metrics = {}
        for head, target in targets.items():
            counters = self._answers.labels(head), self._abstentions.labels(head)
            head_metrics[head] = own = HeadMetrics(target, *counters, self._scores.labels(head))
            self._mean_score.labels(head).set_function(own.mean_score)
            self._share.labels(head).set_function(own.abstention_share)
        return head_metrics

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def exposition(self) -> bytes:
        return prometheus.generate_latest(self._registry)


def _score_field(answer: Prediction) -> list[float]:
    return [answer["score"]] if isinstance(answer.get("score"), int | float) else []


def _abstain_field(answer: Prediction) -> bool:
    return answer.get("abstain") is True


class HeadMetrics:
    """One head's scores and abstentions: in all, and over its latest answers."""

    def __init__(
        self, target: Target, answers: Counter, abstentions: Counter, scores: Histogram
    ) -> None:
        self._scores_of = getattr(target, "answer_scores", _score_field)
        self._abstains = getattr(target, "is_abstention", _abstain_field)
        self._answers, self._abstentions, self._scores = answers, abstentions, scores
        self._recent: deque[tuple[float, int, bool]] = deque(maxlen=RECENT_ANSWERS)
        """For each answer: the sum of its scores, their number, and whether it abstains."""

    def count(self, answer: Prediction) -> None:
        scores = list(self._scores_of(answer))
        abstains = self._abstains(answer)
        self._recent.append((sum(scores), len(scores), abstains))
        self._answers.inc()
        if abstains:
            self._abstentions.inc()
        for score in scores:
            self._scores.observe(score)

    def mean_score(self) -> float:
        count = sum(count for _, count, _ in self._recent)
        return sum(total for total, _, _ in self._recent) / count if count else math.nan

    def abstention_share(self) -> float:
        abstentions = sum(abstains for _, _, abstains in self._recent)
        return abstentions / len(self._recent) if self._recent else math.nan


def count_answers(head_metrics: Mapping[str, HeadMetrics], answers: Sequence[Answer]) -> None:
    for answer in answers:
        for head, prediction in answer.items():
            head_metrics[head].count(prediction)
