"""The contenders, each in a process of its own so that their thread pools never meet."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tokenizers

import palm
from benchmarks.inference.peer import Classifier
from palm.config.machine import thread_count

BATCH_SIZE = 32

Item = TypeVar("Item")

_classify: Classifier


class Timing(NamedTuple):
    seconds: float
    labels: list[str]


def bundles(*folders: Path, head: str, task: str | None) -> Classifier:
    """Every bundle answers every text; the label is that of `head`."""
    predictors = [palm.load(folder, batch_size=BATCH_SIZE) for folder in folders]

    def classify(texts: Sequence[str]) -> list[str]:
        answers = [answer for one in predictors for answer in one.predict(texts, task)]
        return [answer[head]["label"] for answer in answers if head in answer]

    return classify


def side_by_side(make: Callable[..., Classifier]) -> Classifier:
    """A peer that gives each thread batches of its own, as palm does. It wants sorted texts."""
    classify, pool = make(threads=1), ThreadPoolExecutor(thread_count())

    def classify_all(texts: Sequence[str]) -> list[str]:
        longest_first = list(pool.map(classify, batched(texts, BATCH_SIZE)[::-1]))
        return [label for labels in longest_first[::-1] for label in labels]

    return classify_all


class Side(ProcessPoolExecutor):
    def __init__(self, make: Callable[[], Classifier]) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (make,))

    def time(self, batches: Sequence[Sequence[str]]) -> Timing:
        return self.submit(_time, batches).result()


def elsewhere(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def by_length(texts: Sequence[str], model: Path) -> list[str]:
    """Sorted by tokens before the clock starts, which favours the peers."""
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    return sorted(texts, key=lambda text: len(tokenizer.encode(text)))


def batched(texts: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [texts[start : start + size] for start in range(0, len(texts), size)]


def _start(make: Callable[[], Classifier]) -> None:
    global _classify
    _classify = make()


def _time(batches: Sequence[Sequence[str]]) -> Timing:
    started = time.perf_counter()
    labels = [label for batch in batches for label in _classify(batch)]
    seconds = time.perf_counter() - started
    # Idle threads spin for a while, and would take the next side's cores.
    time.sleep(0.1)
    return Timing(seconds, labels)
