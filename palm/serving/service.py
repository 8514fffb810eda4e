"""What outlasts a request: the model that is being served, its worker and the metrics."""

from dataclasses import dataclass

from palm.inference.predictor import Predictor
from palm.serving.batcher import Batcher
from palm.serving.messages import ModelInfo, describe_predictor
from palm.serving.metrics import HeadMetrics, Metrics
from palm.serving.options import Limits


@dataclass(frozen=True)
class Served:
    """A request takes all of these at once, so that a swap cannot come between them."""

    predictor: Predictor
    info: ModelInfo
    head_metrics: dict[str, HeadMetrics]


class Service:
    def __init__(self, predictor: Predictor, limits: Limits) -> None:
        self.limits = limits
        self.metrics: Metrics = Metrics(lambda: self.batcher.unanswered)
        self.batcher = Batcher(limits, self.metrics.batch_rows.observe)
        self.serve(predictor)

    def serve(self, predictor: Predictor) -> None:
        """Answer with this model from now on. What was accepted before stays with its own."""
        info = describe_predictor(predictor, self.limits)
        targets = {h: t for codec in predictor.codecs.values() for h, t in codec.targets.items()}
        self.current = Served(predictor, info, self.metrics.for_model(info, targets))
