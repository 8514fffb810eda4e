"""Which task each update belongs to, and which rows it takes. No Paddle."""

import math
import zlib
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from palm.config.schema import TaskOptions
from palm.config.settings import Settings
from palm.errors import PalmError

MAX_UPDATES = 100_000_000
_MOST_ROUNDS_BY_STEPS = 10


class Plan:
    """A seeded shuffle of exact quotas. Any update can be looked up, so resuming replays nothing.

    The run is cut into rounds, one to an epoch, each with its share of every quota.
    """

    def __init__(
        self, rows: Mapping[str, int], options: Mapping[str, TaskOptions], settings: Settings
    ) -> None:
        self.rows = dict(rows)
        self._settings = settings
        self.update_rows = {
            task: settings.batch_size_of(options[task].batch_size) * settings.accumulate
            for task in rows
        }
        self.epoch_updates = {task: math.ceil(rows[task] / self.update_rows[task]) for task in rows}
        per_epoch = _per_epoch(self.epoch_updates, options, settings.temperature)
        self.quotas = _quotas(per_epoch, options, settings)
        self.steps = sum(self.quotas.values())
        if not self.steps and settings.steps != 0:
            raise PalmError("The run would have no updates. Raise `epochs` or a `mix_ratio`.")
        if self.steps > MAX_UPDATES:
            raise PalmError(f"The run would have over {MAX_UPDATES:,} updates. Shorten it.")

        if settings.steps is None:
            rounds = math.ceil(settings.epochs or 1)
        else:
            epochs = self.steps / (sum(per_epoch.values()) or 1)
            rounds = min(max(round(epochs), 1), _MOST_ROUNDS_BY_STEPS)
        done = np.outer(np.arange(rounds + 1), list(self.quotas.values())) // rounds
        self.round_ends = set(done.sum(axis=1)[1:].tolist())
        shuffle = np.random.default_rng(settings.seed).permutation
        tasks = np.arange(len(rows), dtype=np.int16)
        self._order = np.concatenate([shuffle(tasks.repeat(n)) for n in np.diff(done, axis=0)])

    def task_at(self, step: int) -> str:
        """The task of the update that follows `step` finished ones."""
        return list(self.rows)[self._order[step]]

    def updates_until(self, step: int) -> dict[str, int]:
        counts = np.bincount(self._order[:step], minlength=len(self.rows))
        return dict(zip(self.rows, counts.tolist(), strict=True))

    def rows_at(self, task: str, update: int) -> tuple[np.ndarray, int]:
        """The rows of a task's own nth update, and which pass over its data that is in."""
        epoch, index = divmod(update, self.epoch_updates[task])
        size = self.update_rows[task]
        order = _shuffled(self.rows[task], self._settings.seed, task, epoch)
        return order[index * size : (index + 1) * size], epoch

    def warnings(self) -> list[str]:
        return self._settings.warnings(self.steps) + [
            f"Task {task!r} gets no updates. Train for longer, or raise its mix_ratio."
            for task, quota in self.quotas.items()
            if self.steps and self.rows[task] and not quota
        ]


def counts_epochs(options: Mapping[str, TaskOptions], settings: Settings) -> bool:
    """Whether each task's share of the updates is simply a number of passes over its rows."""
    ratios = any(task.mix_ratio for task in options.values())
    return settings.steps is None and settings.temperature == 1 and not ratios


def _per_epoch(
    sizes: Mapping[str, int], options: Mapping[str, TaskOptions], temperature: float
) -> dict[str, float]:
    judged = [task for task in sizes if not options[task].auxiliary]
    main = next((task for task in judged if sizes[task]), next(iter(judged), None))
    if main is None:
        raise PalmError("All tasks are auxiliary. At least one must not be.")
    if any(task.mix_ratio for task in options.values()):
        if temperature != 1:
            raise PalmError("temperature has no effect once a task has a mix_ratio. Remove one.")
        return {
            task: (options[task].mix_ratio or 1) * sizes[main] * bool(n)
            for task, n in sizes.items()
        }
    largest = max(sizes.values()) or 1
    weights = {task: (size / largest) ** (1 / temperature) for task, size in sizes.items()}
    scale = sum(sizes.values()) / (sum(weights.values()) or 1)
    return {task: weight * scale for task, weight in weights.items()}


def _quotas(
    per_epoch: Mapping[str, float], options: Mapping[str, TaskOptions], settings: Settings
) -> dict[str, int]:
    own = {task: options[task].epochs for task in per_epoch if options[task].epochs}
    if own and not counts_epochs(options, settings):
        raise PalmError(
            f"The `epochs` of task {min(own)!r} have no effect beside `steps`, `temperature` or a "
            "`mix_ratio`. Remove one."
        )
    if settings.steps is not None:
        return _divide(settings.steps, per_epoch)
    exact = {task: n * (own.get(task) or settings.epochs or 1) for task, n in per_epoch.items()}
    if own:
        return {task: math.ceil(round(updates, 6)) for task, updates in exact.items()}
    if any(task.mix_ratio for task in options.values()):
        # Rounded first, as 0.29 * 100 is a little under 29.
        return {task: int(round(updates, 6)) for task, updates in exact.items()}
    return _divide(max(round(sum(exact.values())), 1), exact)


def _divide(total: int, weights: Mapping[str, float]) -> dict[str, int]:
    """Whole shares that add up to `total`, by largest remainder."""
    scale = total / (sum(weights.values()) or 1)
    exact = {task: round(weight * scale, 6) for task, weight in weights.items()}
    shares = {task: int(share) for task, share in exact.items()}
    by_remainder = sorted(exact, key=lambda task: shares[task] - exact[task])
    for task in by_remainder[: total - sum(shares.values())]:
        shares[task] += 1
    return shares


@lru_cache(maxsize=32)
def _shuffled(rows: int, seed: int, task: str, epoch: int) -> np.ndarray:
    # Seeded by name, so that a task sees the same batches alone as among others.
    generator = np.random.default_rng([seed, zlib.crc32(task.encode()), epoch])
    return generator.permutation(np.arange(rows, dtype=np.int32))
