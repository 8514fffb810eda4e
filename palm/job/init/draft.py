"""A first job for some data files."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

from palm.config.loading import dump_yaml
from palm.data.row import fold
from palm.errors import PalmError
from palm.hub.recommended import ENGLISH, MULTILINGUAL, MULTILINGUAL_WORDS, looks_english
from palm.job.init.heads import Head
from palm.job.init.label_names import LabelList
from palm.job.init.splits import find_tasks
from palm.job.init.task import TaskDraft

_GENERIC = ("label", "labels", "tags", "answers", "score", "text_b_neg", "accept", "cats")
_MOST_COLUMNS_SHOWN = 100


class Draft(NamedTuple):
    job: dict[str, Any]
    notes: list[str]
    """What the user should know of the guesses."""
    text: str
    """The job as YAML, with the decision for each column in comments."""


def draft_job(
    data: Sequence[Path],
    folder: Path | None,
    reader: Mapping[str, Any] | None = None,
    *,
    labels: Path | None = None,
    unlabelled: Path | None = None,
) -> Draft:
    """Its paths are relative to `folder`, where it will be saved, or else absolute.

    `reader` holds keys that say how to read every file. `labels` is a file of the classes' names,
    and `unlabelled` one of more texts.
    """
    notes: list[str] = []
    found = find_tasks(data, notes, [path for path in (labels, unlabelled) if path])
    if labels and len(found) > 1:
        raise PalmError(f"--labels is for one task, and the files make {len(found)}. Name fewer.")
    label_list = LabelList(labels) if labels else None
    tasks, sections, drafts = {}, [], []
    task_names, head_names = _Names(), _Names()
    for files in found:
        name = task_names.take(files.name)
        draft = TaskDraft(name, files, reader or {}, label_list, unlabelled)
        heads = draft.plan.heads
        # A lone head takes its task's name, unless its column says what it answers.
        is_generic = len(heads) == 1 and fold(next(iter(heads))) in _GENERIC
        named = {column: head_names.take(name if is_generic else column) for column in heads}
        tasks[name] = {
            **{key: _paths(paths, folder) for key, paths in draft.data.items()},
            **({"split_by": draft.split_by} if draft.split_by else {}),
            "reader": draft.reader,
            "heads": {named[column]: _keys(head) for column, head in heads.items()},
        }
        comments = "".join(f"# {line}\n" for line in _comments(draft, named, head_names))
        sections.append(indent(dump_yaml({name: tasks[name]}) + indent(comments, "    "), "  "))
        notes += draft.notes
        drafts.append(draft)
    top = {"backbone": {"pretrained": _backbone(drafts)}, "output": f"runs/{next(iter(tasks))}"}
    opening = f"# A draft: the heads are guessed from the data.\n{dump_yaml(top)}tasks:\n"
    return Draft({**top, "tasks": tasks}, notes, opening + "".join(sections))


@dataclass
class _Names:
    taken: set[str] = field(default_factory=set)

    def take(self, wanted: str) -> str:
        name = base = re.sub(r"\W+", "_", wanted).strip("_") or "head"
        number = 1
        while name in self.taken:
            number += 1
            name = f"{base}_{number}"
        self.taken.add(name)
        return name


def _keys(head: Head) -> dict[str, Any]:
    return {"type": head.type, **head.keys}


def _comments(draft: TaskDraft, named: Mapping[str, str], head_names: _Names) -> Iterator[str]:
    """They follow the heads, so that an offered head is one of them once its `#` is gone."""
    plan = draft.plan
    yield "The columns:" + " to give one a head, take the # off the line under it." * bool(
        plan.offers
    )
    for name, column in list(draft.columns.items())[:_MOST_COLUMNS_SHOWN]:
        blank = f" ({1 - column.filled_share:.0%} blank)" * (0 < column.filled_share < 0.995)
        if name in (plan.text, plan.text_pair):
            which = "text" if name == plan.text else "second text"
            yield f"{name!r}{blank} is the {which}: {column.mean_words:.0f} words on average."
        elif head := plan.heads.get(name):
            yield f"{name!r}{blank} has the {head.type} head {named[name]!r}: {head.why}."
        elif name in plan.also_read:
            yield f"{name!r} is {plan.also_read[name]}."
        else:
            yield f"{name!r} is left out: {plan.left_out[name]}."
            if (head := plan.offers.get(name)) and name.isprintable():
                keys = (f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in head.keys.items())
                yield f"{head_names.take(name)}: {{type: {head.type}, {', '.join(keys)}}}"
    for name, head in plan.heads.items():
        if head.caution:
            yield f"Head {named[name]!r}: " + "".join(filter(str.isprintable, head.caution))


def _backbone(drafts: Sequence[TaskDraft]) -> str:
    if looks_english(str(cell) for d in drafts for cell in d.columns[d.plan.text].cells):
        return ENGLISH
    types = {head.type for draft in drafts for head in draft.plan.heads.values()}
    of_words = types & {"tag", "extract", "parse", "span", "mlm"}
    return MULTILINGUAL_WORDS if of_words else MULTILINGUAL


def _paths(files: list[Path] | float, folder: Path | None) -> str | list[str] | float:
    if isinstance(files, float):
        return files
    paths = [Path(os.path.relpath(file, folder) if folder else file).as_posix() for file in files]
    return paths if len(paths) > 1 else paths[0]
