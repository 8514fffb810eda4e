"""Which evaluation was the best, and when to stop waiting for a better one."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

from palm.config.settings import Settings
from palm.datasets.corpus import Corpus
from palm.datasets.scoring import Scores
from palm.errors import PalmError, suggest
from palm.targets import Classes, LabelSets, Matches, Target
from palm.targets.vocabulary import Vocabulary

_SKEW = 5
"""Labels are skewed if the commonest has so many times the training rows of the rarest."""
_MACRO_F1: dict[type[Target], str] = {Classes: "f1", Matches: "f1", LabelSets: "macro_f1"}


def selection_metric(corpus: Corpus, head: str) -> str:
    """The head's main metric, unless its labels are so skewed that it would miss the rare ones."""
    target = corpus.targets[head]
    counts = target.counts.values() if isinstance(target, Vocabulary) else ()
    is_skewed = max(counts, default=0) >= _SKEW * min(counts, default=1)
    if corpus.rules.sees_rare_labels and is_skewed and target.metric == type(target).metric:
        return _MACRO_F1.get(type(target), target.metric)
    return target.metric


class Selection:
    """Judges by the mean of the chosen metrics: by default, one of each non-auxiliary head."""

    def __init__(
        self, corpora: Sequence[Corpus], settings: Settings, unjudged: Collection[str] = ()
    ) -> None:
        """`corpora` are those of the tasks that are not auxiliary; `unjudged` is the recipe's."""
        judged = {
            head: target
            for corpus in corpora
            if "dev" in corpus.held_out
            for head, target in corpus.targets.items()
            if head not in corpus.held_out["dev"].unlabelled_heads()
        }
        usual = {head: selection_metric(one, head) for one in corpora for head in one.targets}
        # By its new labels alone, the best model would be the one that has forgotten most.
        passed_over = () if settings.patience else unjudged
        self.metrics: list[tuple[str, str]] = []
        for name in settings.best_metric or [head for head in judged if head not in passed_over]:
            head, _, metric = name.partition(".")
            if head not in judged:
                raise PalmError(
                    f"trainer.best_metric: {head!r} is no head of a non-auxiliary task with dev "
                    f"labels. {suggest(head, judged)}"
                )
            self.metrics.append((head, metric or usual[head]))
        self._targets = judged
        if settings.patience and not self.metrics:
            raise PalmError("trainer.patience needs a `dev` file in a task that is not auxiliary.")
        self.patience = settings.patience
        self.best: float | None = None
        self.best_step: int | None = None
        self.waited = 0

    def judge(self, scores: Scores, step: int) -> bool:
        """Whether these scores are the best so far. Of equals, the later has trained longer."""
        if not self.metrics:
            return False
        value = self.value(scores)
        if not math.isfinite(value):
            self.waited += 1
            return False
        self.waited = self.waited + 1 if self.best is not None and value <= self.best else 0
        if self.best is not None and value < self.best:
            return False
        self.best, self.best_step = value, step
        return True

    def value(self, scores: Scores) -> float:
        for head, metric in self.metrics:
            if metric not in scores[head]:
                hint = suggest(metric, scores[head], noun="metrics")
                raise PalmError(f"trainer.best_metric: head {head!r} has no {metric!r}. {hint}")
        return fmean(
            scores[head][metric] * (-1 if self._targets[head].lower_is_better(metric) else 1)
            for head, metric in self.metrics
        )

    @property
    def exhausted(self) -> bool:
        return self.patience is not None and self.waited >= self.patience

    def get_extra_state(self) -> dict[str, Any]:
        return {"best": self.best, "best_step": self.best_step, "waited": self.waited}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.best, self.best_step, self.waited = state["best"], state["best_step"], state["waited"]
