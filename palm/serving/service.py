"""What outlasts a request: the model that is being served, its workers and the metrics."""

import asyncio
from dataclasses import dataclass

from palm.inference.passes import Divisible
from palm.inference.predictor import Predictor
from palm.serving.batcher import Batcher, Reply
from palm.serving.messages import ModelInfo, PredictRequest, describe_predictor
from palm.serving.metrics import HeadMetrics, Metrics
from palm.serving.options import Limits


@dataclass(frozen=True)
class Served:
    """A request takes all of these at once, so that a swap cannot come between them."""

    predictor: Predictor
    on_one_thread: Predictor | None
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
        divided = _on_one_thread(predictor)
        self.current = Served(predictor, divided, info, self.metrics.for_model(info, targets))

    async def answer(self, served: Served, asked: PredictRequest) -> Reply:
        submitted = self.batcher.submit(served.predictor, asked, served.on_one_thread)
        return await asyncio.wrap_future(submitted)


def _on_one_thread(predictor: Predictor) -> Predictor | None:
    """It is loaded now, so that no request has to wait for it."""
    runtime = predictor.runtime
    if isinstance(runtime, Divisible) and runtime.threads > 1 and (one := runtime.on_one_thread()):
        return Predictor(predictor.codecs, one, batch_size=predictor.batch_size)
    return None
