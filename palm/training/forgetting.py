"""Learning without forgetting: the rows on which the earlier model teaches a task's kept heads.

The numbers come from `benchmarks.updating`.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from palm.datasets.corpus import Corpus
from palm.datasets.rows import Rows
from palm.model.transfer import gained_labels
from palm.supervision.made_up import made_up_count, make_up_rows
from palm.supervision.sources import Supervision, Teacher
from palm.targets import Classes, Extractions, Trees
from palm.targets.extractions.findings import as_relation
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.targets.spelling import shown
from palm.targets.vocabulary import Vocabulary
from palm.training.inheriting import Earlier
from palm.training.replay import earlier_rows, leave_out_earlier_rows
from palm.training.task import Task

_ROWS_TO_REMEMBER = 100
"""With so many rows of each old label, a head needs no other rows."""
_NEARLY_ALL = 0.9
_EARLIER_MODELS_SHARE = 0.5
_SOFTENING = 4.0
"""On rows that it has memorised, a classifier only repeats the labels. At this temperature it also
shows how it ranks the other classes, and that is what keeps its answers to unseen texts."""
_MOST_GROWTH = 3
"""With more than so many times its rows, the earlier model is too weak to be followed closely."""
_LEAST_GOLD_SHARE = 0.2
"""The labelled rows are repeated until they are so many for each row that is rehearsed."""


class Rehearsal:
    """For one task. The heads in `taught` have a teacher that the user has named."""

    def __init__(self, task: Task, earlier: Earlier, taught: Collection[str]) -> None:
        self._task, self._corpus, self._earlier = task, task.corpus, earlier
        self.teachers: dict[str, Teacher] = {}
        """By head, for the labelled rows."""
        self.at_risk: set[str] = set()
        """The heads whose labelled rows are too few to keep their old labels."""
        self.unjudged: set[str] = set()
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self.made_up: list[Rows] = []
        self._replayed: Rows | None = None
        for head in [head for head in task.heads if head in earlier.kept]:
            self._add(head, is_taught=head in taught)

    def supervisions(self, gold: Rows, named: Mapping[str, Teacher]) -> list[Supervision]:
        """The main stage's, where `named` are the user's teachers."""
        corpus, teachers = self._corpus, {**named, **self.teachers}
        texts = corpus.unlabelled if named or self.at_risk else None
        if not corpus.rules.updates_earlier:
            return [Supervision(rows, teachers) for rows in (gold, texts, *self.made_up) if rows]
        # A text that had one class has no new one, but words that had no tag may be a new entity.
        of_replayed = self._unsure([h for h in self.teachers if not self._has_classes(h)])
        real = [
            Supervision(rows, teachers | unsure)
            for rows, unsure in (
                (self._replayed, of_replayed),
                (texts, self._unsure(self.teachers)),
            )
            if rows
        ]
        others = [*real, *(Supervision(rows, teachers) for rows in self.made_up)]
        count = sum(len(one.rows) for one in others) if self._replayed or self.at_risk else 0
        repeats = max(round(_LEAST_GOLD_SHARE * count / len(gold)), 1)
        return [Supervision(gold, teachers, repeats), *others]

    def _has_classes(self, head: str) -> bool:
        return isinstance(self._corpus.targets[head], Classes)

    def _unsure(self, heads: Collection[str]) -> dict[str, Teacher]:
        return {head: replace(self.teachers[head], may_miss_new=True) for head in heads}

    def _add(self, head: str, *, is_taught: bool) -> None:
        corpus, manifest, old = self._corpus, self._earlier.manifest, self._earlier.kept[head]
        target, updates = corpus.targets[head], corpus.rules.updates_earlier
        for was, now in getattr(target, "edits", {}).items():
            self.notes.append(f"Head {head!r}: {was!r} is {f'now {now!r}' if now else 'dropped'}.")
        if gained := gained_labels(target, manifest, old):
            self.warnings.append(f"Head {head!r} gains the labels {shown(gained)}.")
        if updates and self._earlier.replay:
            leave_out_earlier_rows(manifest, old, corpus)
        if is_taught or not corpus.train or not isinstance(target, Vocabulary):
            return
        counts = _old_label_counts(target, gained)
        if not updates:
            counts = {label: counts[label] for label in target.labels if label in counts}
        has_plenty = all(count >= _ROWS_TO_REMEMBER for count in counts.values())
        if not updates and (has_plenty or not gained):
            return
        is_at_risk = not has_plenty and not (updates and self._is_all_the_data(old, counts))
        if why := self._why_no_teacher(head):
            if gained and is_at_risk:
                self.warnings.append(f"Head {head!r} may forget its old labels{why}")
            return
        if updates and self._earlier.replay and not has_plenty and not self._replayed:
            self._replayed = earlier_rows(manifest, old, corpus)
            if self._replayed:
                self.notes.append(
                    f"Task {self._task.name!r} also trains on {len(self._replayed):,} of its "
                    "earlier texts, as the earlier model labels them. `replay: false` stops that."
                )
        if is_at_risk or self._replayed or offers(target, LearnsSoftLabels):
            share = _EARLIER_MODELS_SHARE
            follows = updates and not is_at_risk and self._has_classes(head)
            follows = follows and len(corpus.train) <= _MOST_GROWTH * self._rows_before(old)
            temperature = _SOFTENING if follows else 1.0
            self.teachers[head] = Teacher(
                manifest,
                old,
                share,
                share,
                temperature,
                new_labels=tuple(gained),
                is_earlier=updates,
            )
        if is_at_risk:
            self._rehearse(head, list(counts))

    def _is_all_the_data(self, old: str, counts: Mapping[str, int]) -> bool:
        """Whether the rows look like the earlier ones with changes, and not like a supplement."""
        has_labels = sum(map(bool, counts.values())) >= _NEARLY_ALL * len(counts)
        return has_labels and len(self._corpus.train or ()) >= _NEARLY_ALL * self._rows_before(old)

    def _rows_before(self, old: str) -> int:
        manifest = self._earlier.manifest
        task = next(name for name, saved in manifest.tasks.items() if old in saved.heads)
        return manifest.provenance.rows.get(task, {}).get("train", 0)

    def _why_no_teacher(self, head: str) -> str | None:
        """The end of a warning."""
        corpus, earlier = self._corpus, self._earlier
        target, updates = corpus.targets[head], corpus.rules.updates_earlier
        task = next(t for t in earlier.manifest.tasks.values() if earlier.kept[head] in t.heads)
        reads_alike = bool(task.reader.options.get("text_pair")) == bool(corpus.reader.text_pair)
        has_hard_labels = updates and isinstance(target, Extractions | Trees)
        if not reads_alike or not (offers(target, LearnsSoftLabels) or has_hard_labels):
            return ". Add some rows that have them."
        if earlier.manifest.plugins and not (updates and earlier.allow_plugins):
            return (
                ", as a model with plug-ins is not run unasked. Set `start_from.allow_plugins: "
                "true`, or add rows of the old labels."
            )
        return None

    def _rehearse(self, head: str, old_labels: list[str]) -> None:
        """Rows are made up only if there are fewer real texts than would be made."""
        corpus = self._corpus
        self.at_risk.add(head)
        real = len(self._replayed or ()) + len(corpus.unlabelled or ())
        # Strings of words have no spans or trees to speak of, so there any real text is better.
        enough = made_up_count(old_labels) if offers(corpus.targets[head], LearnsSoftLabels) else 1
        if not corpus.rules.updates_earlier or real < enough:
            self.made_up.append(make_up_rows(corpus, old_labels))
            if not real:
                self.warnings.append(
                    f"Head {head!r} has too few rows of its old labels, and only made-up text to "
                    "rehearse them on. To keep them better, give its task `unlabelled` text."
                )
        judged = {*old_labels} - {"O"}
        if 2 * len(_labels_in_dev(corpus, head) & judged) < len(judged):
            self.unjudged.add(head)
            some = (
                "dev rows for under half of its old labels"
                if corpus.has_dev(head)
                else "no dev rows"
            )
            self.warnings.append(
                f"Head {head!r} has {some}, so it keeps its earlier calibration, and no score "
                "shows what it forgets. Add rows of the old labels to `dev`."
            )


def _old_label_counts(target: Vocabulary, gained: Collection[str]) -> dict[str, int]:
    """How often the training rows have each label that the earlier model has too."""
    counts = target.all_counts
    return {
        label: counts.get(label if key == "labels" else as_relation(label), 0)
        for key in target.label_sets
        for label in getattr(target, key)
        if label not in gained
    }


def _labels_in_dev(corpus: Corpus, head: str) -> set[str]:
    target = corpus.targets[head]
    counter: Any = type(target)(**target.options() | dict.fromkeys(target.label_sets))
    for example in corpus.held_out["dev"].examples if corpus.has_dev(head) else ():
        counter.observe(example.row)
    return {label.removeprefix(as_relation("")) for label in counter.all_counts}
