"""What a head may see in order to choose its first weights: the untrained encoder's vectors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.backbones.backbone import Tensors
from palm.data.example import Example, Window
from palm.data.row import Row, Source
from palm.datasets.dataset import Batch, later_batches
from palm.datasets.key_tokens import key_scores, label_matrix
from palm.datasets.reader_defaults import sample_examples
from palm.datasets.rows import Rows, sample
from palm.datasets.scoring import chunks
from palm.model.frozen import frozen_vectors
from palm.model.model import Model, to_tensors
from palm.runtime import Tensor, paddle
from palm.supervision.feed import Feed
from palm.supervision.linear import Form, one_hot
from palm.supervision.probe import MOST_ROWS, Labelled, Probe, fit_probe
from palm.supervision.sources import Supervision
from palm.supervision.vectors import text_means
from palm.supervision.window_probe import fit_window_probe
from palm.targets import Classes, Values
from palm.targets.pairs import pair_cosines
from palm.training.callbacks.callback import Training
from palm.training.labelling import as_teacher, label_stage
from palm.training.recipe import Recipe
from palm.training.task import Task

_BATCH = 32


def initialize_heads(trainer: Training) -> None:
    model, recipe = trainer.model, trainer.recipe
    for name, task in trainer.tasks.items():
        for head, start in recipe.to_initialize(name).items():
            sample = FrozenSample(model, recipe, task, head, trainer.notes)
            with trainer.learner.precision.frozen():
                task.heads[head].initialize(start, sample)
            trainer.workers.align(task.heads[head])


@dataclass
class FrozenSample:
    """The `Sample` of one head. Every worker draws the same rows; `notes` gets what it finds."""

    model: Model
    recipe: Recipe
    task: Task
    head: str
    notes: list[str] = field(default_factory=list)

    def labelled(
        self, most: int, read: Callable[[Tensors], Tensor] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        vectors, labels = [], []
        for batch, found in self._by_text(self._batches(most), read):
            given = batch.labels[self.head]["labels"]
            known = given != IGNORE if given.dtype.kind == "i" else ~np.isnan(given)
            known = known.reshape(*found.shape[:-1], -1).all(axis=-1)
            vectors.append(found[known])
            labels.append(given[known])
        return np.concatenate(vectors), np.concatenate(labels)

    def _batches(self, most: int) -> list[Batch]:
        """A bi-encoder with no labelled rows has its teacher's answers as their labels."""
        main, name, seed = self.recipe.main, self.task.name, self.recipe.settings.seed
        feed, corpus = main.feeds[name], self.task.corpus
        teacher = feed.supervisions[0].teachers.get(self.head)
        if corpus.train or corpus.weak or not (teacher and corpus.reader.bi_encoder):
            rows = np.random.default_rng(seed).permutation(len(feed.dataset))[:most]
            return feed.dataset.batches(rows, limit=_BATCH, seed=0, epoch=0)
        [some] = sample([feed.supervisions[0].rows], most, seed)
        feed = Feed([Supervision(some, {self.head: teacher})])
        stage = replace(main, feeds={name: feed})
        answers = label_stage(stage, {}, lambda *_: as_teacher(self.model, self.recipe.tasks))[name]
        batches = feed.batches(np.arange(len(feed)), limit=_BATCH, seed=0, epoch=0, answers=answers)
        for labels in (batch.labels[self.head] for batch in batches):
            said, is_taught = labels["teacher"], labels["teacher_share"] > 0
            labels["labels"][is_taught] = (said.argmax(axis=1) if said.ndim > 1 else said)[
                is_taught
            ]
        return batches

    def _by_text(
        self, batches: Sequence[Batch], read: Callable[[Tensors], Tensor] | None
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """Each batch with its vectors. A head that pools gets the mean over a text's windows."""
        target = self.task.heads[self.head].target
        pools = target.window_pooling is not None
        for at, batch in enumerate(batches):
            if pools and len(batch.continues):
                continue
            found = vectors_of(self.model, batch.inputs, self.head, read)
            if target.bi_encoder:
                texts = [[vector] for vector in found]
                for more in later_batches(batches, at):
                    vectors = vectors_of(self.model, more.inputs, self.head)
                    for text, vector in zip(more.continues, vectors, strict=True):
                        texts[text].append(vector)
                found = pair_cosines(map(np.stack, texts)).repeat(2, axis=0)
            elif pools and found.ndim == 2 and (later := later_batches(batches, at)):
                found, counts = found.copy(), np.ones((len(found), 1), np.float32)
                for more in later:
                    np.add.at(
                        found, more.continues, vectors_of(self.model, more.inputs, self.head, read)
                    )
                    np.add.at(counts, more.continues, 1)
                found /= counts
            yield batch, found

    def window_probe(self) -> tuple[np.ndarray, np.ndarray]:
        corpus, target = self.task.corpus, self.task.heads[self.head].target
        assert corpus.train and target.pooling
        examples = sample_examples(corpus.reader, corpus.rows("train"), len(corpus.train))
        examples, wanted = label_matrix(target, examples)
        vectors = self._frozen([window for example in examples for window in example.windows])
        texts = np.split(vectors, np.cumsum([len(example.windows) for example in examples])[:-1])
        keys = key_scores(examples, wanted)
        form: Form = "value" if isinstance(target, Values) else "sigmoid"
        if isinstance(target, Classes):
            form = "softmax"
            wanted = one_hot(wanted.argmax(axis=1), len(target.labels), target.label_weights)
        return fit_window_probe(texts, keys, wanted, form, target.pooling)

    def of_texts(self, texts: Sequence[str]) -> np.ndarray:
        return self._of_windows(self._first_windows(texts))

    def of_names(self, names: Sequence[str]) -> np.ndarray:
        means = []
        for batch in map(self.task.corpus.reader.pad, chunks(self._first_windows(names), _BATCH)):
            vectors, real = vectors_of(self.model, batch, self.head), batch["attention_mask"] == 1
            means.append(
                vectors.mean(axis=1, where=real[..., None]) if vectors.ndim > 2 else vectors
            )
        return np.concatenate(means)

    def _first_windows(self, texts: Sequence[str]) -> list[Window]:
        reader, source = self.task.corpus.reader, Source("labels")
        rows = [Row({reader.text or "text": text}, source, 0) for text in texts]
        return [example.windows[0] for example in reader.encode(rows)]

    def probe(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        material, seed = self.recipe.materials[self.task.name], self.recipe.settings.seed
        dev = self.task.corpus.held_out.get("dev")
        name_vectors = self.of_texts(names)
        none = Labelled(name_vectors[:0], np.zeros(0, np.int64))

        def drawn(parts: list[Rows | None]) -> list[Example]:
            some = sample([rows for rows in parts if rows], MOST_ROWS, seed)
            return [example for rows in some for chunk in rows.examples() for example in chunk]

        target: Any = self.task.heads[self.head].target
        texts = [one for one in drawn([*material.texts]) if target.gold(one) is None]
        probe = fit_probe(
            self._classified(drawn([material.gold])) or none,
            classes=len(names),
            names=name_vectors,
            unlabelled=self._vectors(texts) if texts else None,
            weak=self._classified(drawn([material.weak])),
            dev=self._classified(dev.examples[:MOST_ROWS] if dev else []),
            seed=seed,
        )
        self.notes += _describe(probe, self.head, len(texts))
        return probe.weight, probe.bias

    def _classified(self, examples: Iterable[Example]) -> Labelled | None:
        """Those that have one of the head's labels."""
        target: Any = self.task.heads[self.head].target
        known = [(one, target.ids[g]) for one in examples if (g := target.gold(one)) in target.ids]
        if not known:
            return None
        return Labelled(self._vectors([one for one, _ in known]), np.array([at for _, at in known]))

    def _vectors(self, examples: Sequence[Example]) -> np.ndarray:
        texts = [example.text_windows for example in examples]
        return text_means(self._frozen(list(chain(*texts))), list(map(len, texts)))

    def _frozen(self, windows: Sequence[Window]) -> np.ndarray:
        if self.recipe.earlier and self.head in self.model.task_of:
            # Its private layers may not be copies of the encoder's, whose vectors are cached.
            return self._of_windows(windows)
        return frozen_vectors(self.model.backbone, self.task.corpus.reader, windows)

    def _of_windows(self, windows: Sequence[Window]) -> np.ndarray:
        batches = map(self.task.corpus.reader.pad, chunks(windows, _BATCH))
        return np.concatenate([vectors_of(self.model, batch, self.head) for batch in batches])


def _describe(probe: Probe, head: str, texts: int) -> list[str]:
    if (trial := probe.trial) is None:
        return []
    used = [f"{texts:,} unlabelled texts"] * probe.uses_unlabelled
    used += ["the weak labels"] * probe.uses_weak
    judges = trial.dev_rows + trial.cross_validated_rows
    if not used:
        why = "similar texts often get different classes from the labels' names"
        why = f"they bring no gain on {judges:,} held-out rows" if judges else why
        return [
            f"The probe that head {head!r} starts from uses no unlabelled or weak rows, as {why}."
        ]
    done = f"Head {head!r} starts from a probe that learned from {' and '.join(used)}"
    if not judges:
        return [f"{done}. With labelled rows, palm would check what that gave."]
    change = f"from {trial.accuracy_without:.3f} to {trial.accuracy_with:.3f}"
    return [f"{done}: its accuracy on {judges:,} held-out rows went {change}."]


def vectors_of(
    model: Model, inputs: Arrays, head: str, read: Callable[[Tensors], Tensor] | None = None
) -> np.ndarray:
    """A head's first input, or what `read` makes of its inputs."""
    with model.mode(training=False), paddle.no_grad():
        features = model.features(to_tensors(inputs), [head])[head]
        return (read(features) if read else next(iter(features.values()))).numpy()
