"""Beginning from an earlier model: some of its parts, or all of it with tasks added."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from palm.backbones.backbone import Backbone
from palm.datasets.corpus import Corpus
from palm.inference.manifest import Manifest
from palm.model.transfer import Transfer, private_counts, renamed_heads, start_from
from palm.training.extending import carry_tasks, renew_layers
from palm.training.inheriting import (
    inherit_calibration,
    inherit_reader,
    inherit_targets,
    read_whole_words,
)
from palm.training.likening import inherit_likeness
from palm.training.loop import Loop
from palm.training.provenance import following
from palm.training.task import Task, read_tasks


class GrowingLoop(Loop):
    """A loop that can take on a saved model's weights, labels and tasks before its first update."""

    def __init__(self, backbone: Backbone, tasks: Sequence[Task], **settings: Any) -> None:
        self._before_inheriting: dict[str, Corpus] = {}
        super().__init__(backbone, tasks, **settings)

    def configure(self, began: Mapping[str, Any] | None = None) -> None:
        if began and began["format_version"] == 1:
            self._undo_inheriting()
        super().configure(began)

    def start_from(
        self,
        model: str | Path,
        heads: Mapping[str, str] | Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
    ) -> Transfer:
        """Load an earlier model's backbone and chosen heads, and say what was left out."""
        # Only its weights and settings are read, so none of the code that it names is run.
        earlier = Manifest.open(model, allow_plugins=True)
        kept = earlier.match_heads(list(self.model.heads), heads)
        for task in self.tasks.values():
            corpus = task.corpus
            self._before_inheriting[task.name] = replace(corpus, targets=dict(corpus.targets))
            reads_otherwise = inherit_reader(corpus, earlier, kept, corpus.reader._keywords)
            corpus.is_read = not (inherit_targets(corpus, earlier, kept) or reads_otherwise)
        if not all(task.corpus.is_read for task in self.tasks.values()):
            shapes = {name: head.target.output_attrs for name, head in self.model.heads.items()}
            for name, head in read_tasks(list(self.tasks.values())).items():
                if head.target.output_attrs != shapes[name]:
                    head.build(self.model.backbone)
        return self.load_parts(model, kept, rename)

    def extend(
        self,
        model: str | Path,
        *,
        allow_plugins: bool = False,
        layers_from: str | Path | None = None,
    ) -> None:
        """Take on all of an earlier model, unchanged. The trainer's own tasks are added to it.

        Their private layers start as `layers_from`'s: by default, the hub model's that it began as.
        """
        earlier, new = Manifest.open(model, allow_plugins=allow_plugins), list(self.tasks)
        self.tasks = carry_tasks(earlier, self.model, self.tasks) | self.tasks
        self.load_parts(model, {head: head for head in earlier.heads()}, None)
        self.origins |= renew_layers(self.model, new, earlier, layers_from)

    def load_parts(
        self, model: str | Path, heads: Mapping[str, str], rename: Mapping[str, str] | None
    ) -> Transfer:
        """The weights of `start_from` alone, for tasks that already read as the kept heads did."""
        earlier = Manifest.open(model, allow_plugins=True)
        self._provenance = following(earlier)
        moved = renamed_heads(rename or {})
        self.kept = dict.fromkeys(moved.keys() & set(self.model.heads), 0)
        self.kept |= {new: private_counts(earlier)[old] for new, old in heads.items()}
        for new, old in (moved | dict(heads)).items():
            if new in self.kept and old in earlier.heads():
                inherit_likeness(new, self.model.heads[new], earlier, old)
        self.origins["start_from"] = json.dumps(
            [earlier.checksum, heads, rename or {}], sort_keys=True
        )
        if dropped := [
            head for head in earlier.heads() if head not in {*heads.values(), *moved.values()}
        ]:
            self._warn(
                f"The new model will not have {earlier.folder}'s heads {', '.join(dropped)}. "
                "To add tasks to a model and keep all that it has, use `extend`."
            )
        self.configure()
        for task in [task for name, task in self.tasks.items() if not self.plan.quotas[name]]:
            inherit_calibration(task.corpus, earlier, heads)
        return start_from(self.model, earlier, heads, rename)

    def _undo_inheriting(self) -> None:
        """In version 1 a kept head's task read its rows as a new one's would."""
        for name, corpus in self._before_inheriting.items():
            self.tasks[name].corpus = corpus
        for task in self.tasks.values():
            read_whole_words(task.corpus)
        read_tasks(list(self.tasks.values()))
