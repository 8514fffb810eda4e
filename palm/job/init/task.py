"""One task of a draft: its files, its reader and its heads, tried on every training row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from palm.data.row import Row, Source, fold
from palm.datasets.duplicates import text_key
from palm.errors import PalmError
from palm.job.init import metadata
from palm.job.init.columns import add_unsupervised_head, plan_task
from palm.job.init.heads import FURTHER_TEXT, Head, suit
from palm.job.init.label_names import (
    LabelList,
    labels_in,
    merge_spellings,
    names_beside,
    names_of_options,
)
from palm.job.init.layout import find_layout
from palm.job.init.profile import Profile, profile_columns, words
from palm.job.init.splits import TaskFiles
from palm.readers.cells import SECOND_COLUMNS
from palm.readers.formats import read_rows
from palm.readers.formats.marks import COLUMN as MARKED
from palm.readers.reader import single_label_columns
from palm.targets import make_target

_DEV_SHARE = 0.2
_FEWEST_TO_SPARE = 50
_FEWEST_GROUPS = 20
_GROUP_NAMES = (
    r"(conversation|dialog(ue)?|thread|session|chat|call|ticket|doc(ument)?|customer|patient)"
    r"(_(id|no|number))?"
)
_TRIED_TYPES = ("classify", "multilabel", "regress", "tag", "extract")


class TaskDraft:
    def __init__(
        self,
        name: str,
        files: TaskFiles,
        given: Mapping[str, Any],
        labels: LabelList | None = None,
        unlabelled: Path | None = None,
    ) -> None:
        """`given` are the user's keys for the reader."""
        self.name, self._splits = name, files.splits
        self._file = file = files.splits["train"][0]
        self.data: dict[str, list[Path] | float] = dict(files.splits)
        """The task's keys that name rows."""
        self.split_by: str | None = None
        texts = {key: given[key] for key in ("text", "text_pair") if key in given}
        others = [paths[0] for split, paths in files.splits.items() if split != "train"]
        layout = find_layout(file, others, {k: given[k] for k in given if k not in texts})
        self._keys = layout.keys

        sources = [Source(str(path)) for path in files.splits["train"]]
        self.columns = profile_columns(self._rows(sources))
        self.notes = [warning for source in sources for warning in source.warnings()]
        marks = [mark for mark in self._keys.get("marks", ()) if mark in self.columns]
        rest = {name: column for name, column in self.columns.items() if name not in marks}
        self.plan = plan_task(str(file), rest, layout.annotations, texts)
        self.plan.also_read |= dict.fromkeys(marks, f"the mark for one label of {MARKED!r}")
        if marks and (head := self.plan.heads.get(MARKED)):
            column = self.columns[MARKED]
            if not all(column.cells) or column.filled < column.table_rows:
                head.type = "multilabel"  # A classify head would skip the rows with no mark.
        if labels:
            self._use_labels(labels)
        elif not self.plan.heads:
            add_unsupervised_head(str(file), self.plan, self.columns)
        if unlabelled:
            self._add_unlabelled(unlabelled)
        if "train" in self.data:
            self._name_labels()
            self._try_heads()
            if "dev" not in self.data:
                self._hold_out()
        order = ("train", "unlabelled", "dev", "test")
        self.data = {key: self.data[key] for key in order if key in self.data}
        if "columns" in self._keys.keys() - given.keys():
            self.notes.append(f"{file} has no header, so `reader.columns` names its columns.")
        self.notes += self._advice()

    @property
    def reader(self) -> dict[str, Any]:
        plan = self.plan
        # Training stops at an unread column that looks as if it mattered, unless it is listed.
        telling = [*SECOND_COLUMNS, "relations"]
        ignore = [
            name
            for name, column in self.columns.items()
            if name in plan.left_out
            and any(column.cells)
            and (fold(name) in telling or ("embed" in plan.heads and metadata.is_label(column)))
        ]
        texts = {"text": plan.text, "text_pair": plan.text_pair, "ignore": ignore}
        return {key: value for key, value in texts.items() if value} | self._keys

    def _rows(self, sources: Sequence[Source], single: Sequence[str] = ()) -> Iterator[Row]:
        for source in sources:
            yield from read_rows(source, **self._keys, single=single)

    def _use_labels(self, labels: LabelList) -> None:
        """Give them to the column that has them or, if none does, draft a zero-shot task."""
        plan = self.plan
        if column := self._column_of(labels, self.columns):
            head = plan.heads.get(column.name) or plan.offers.get(column.name)
            if not head or head.type != "multilabel":
                head = Head("classify", "")
            labels.apply(head, column)
            plan.add(column.name, head)
            return
        head = Head("classify", f"the labels of {labels.file.name!r}", {"labels": labels.for_job()})
        for name, description in labels.descriptions.items():
            if not any(map(str.isalpha, name + description)):
                raise PalmError(
                    f"No row has a label from {labels.file}, so the names must say what each "
                    f"class is, and {name!r} does not. Write `{name}: what it means`."
                )
        for name in list(plan.heads):
            plan.leave_out(name, f"it has none of the labels of {labels.file.name!r}")
        plan.offers.clear()
        for split in self._splits.keys() - {"train"}:
            held_out = profile_columns(self._rows([Source(str(p)) for p in self._splits[split]]))
            if column := self._column_of(labels, held_out):
                head.keys["label"] = column.name
                labels.apply(head, column)
            else:
                del self.data[split]
                self.notes.append(f"{self._splits[split][0]} is left out, as it has no labels.")
        plan.heads = {"labels": head}
        self.data["unlabelled"] = self.data.pop("train")
        self.notes.append(
            f"No row of {self._file} has a label from {labels.file}, so task {self.name!r} learns "
            "from the names alone (zero-shot). `palm pick` chooses rows that are worth labelling."
        )

    def _column_of(self, labels: LabelList, columns: Mapping[str, Profile]) -> Profile | None:
        shares = {}
        for name, column in columns.items():
            is_text = name in (self.plan.text, self.plan.text_pair)
            if is_text or not column.cells or metadata.metadata(column) == metadata.MODEL_OUTPUT:
                continue
            head = suit(column, columns.get(self.plan.text, column))
            share = labels.share_in(column, head if isinstance(head, Head) else None)
            # Another question may share an answer such as "other" with the list.
            if share >= 0.5 or fold(name) in ("label", "labels"):
                shares[column] = share
        return max(shares, key=shares.__getitem__, default=None)

    def _add_unlabelled(self, file: Path) -> None:
        if not file.is_file():
            raise PalmError(f"{file}, of --unlabelled, is no file. Check the path.")
        if self.plan.heads.keys() & {"mlm", "embed"}:
            raise PalmError(
                f"{self._file} has no labels, so --unlabelled has nothing to help with. Add "
                "--labels with a file of the classes' names."
            )
        own = [] if "train" in self.data else self._splits["train"]
        self.data["unlabelled"] = list(dict.fromkeys([*own, file.absolute()]))

    def _name_labels(self) -> None:
        """One spelling for each; for numbers, the names in the rows or beside the file."""
        for name, head in self.plan.heads.items():
            if head.type not in ("classify", "multilabel", "tag") or "labels" in head.keys:
                continue
            column = self.columns[name]
            if head.type != "tag":
                merge_spellings(column, head)
            labels = labels_in(column, head).keys() - head.keys.get("rename", {}).keys()
            if head.type == "tag" and not column.is_nested:
                labels = {tag for cell in column.cells for tag in words(cell)}
            if labels == {"-1", "0", "1"}:
                head.caution = "-1 is a class. If it means no label, add --reader shape=huggingface"
            if not labels or not all(re.fullmatch(r"[0-9]{1,6}", label) for label in labels):
                continue
            by_number = names_of_options(column)
            # A list of the wrong length is another column's, or counts from 1.
            if len(names := names_beside(self._file, name)) == max(map(int, labels)) + 1:
                by_number = by_number or {str(at): label for at, label in enumerate(names)}
            if labels <= by_number.keys() and labels.isdisjoint(by_number.values()):
                head.keys["rename"], head.caution = by_number | head.keys.get("rename", {}), None
            elif head.type == "tag":
                head.caution = (
                    "The tags are numbers, so no entities can be found or scored. Give the head "
                    "their names, as in `rename: {0: O, 1: B-PER, 2: I-PER}`."
                )

    def _try_heads(self) -> None:
        """Show each head's target every row, as `palm check` will, to meet what would stop it.

        A column that is not surely labels is then left out. Else the user is told what to settle.
        """
        plan, problems = self.plan, {}
        targets = {
            name: make_target(head.type, head.keys)
            for name, head in plan.heads.items()
            if head.type in _TRIED_TYPES
        }
        sources = [Source(str(path)) for path in self._splits["train"]]
        for row in self._rows(sources if targets else [], single_label_columns(targets.values())):
            for name, target in targets.items():
                try:
                    if name not in problems:
                        target.observe(row)
                except PalmError as error:
                    problems[name] = str(error)
        for name in targets.keys() - problems.keys():
            try:
                targets[name].settle()
            except PalmError as error:
                problems[name] = str(error)
        has_sound_head = len(problems) < len(plan.heads)
        for name, problem in problems.items():
            column = self.columns[name]
            if has_sound_head and not (metadata.is_label(column) or column.items):
                plan.leave_out(name, "some of its cells cannot be read as they are")
            else:
                plan.heads[name].caution = f"Training will stop until this is settled: {problem}"

    def _hold_out(self) -> None:
        plan = self.plan
        labelled = [self.columns[name] for name in plan.heads if name in self.columns]
        texts = max(
            len({text_key(words(row.get(plan.text))) for row in column.rows})
            for column in labelled or [self.columns[plan.text]]
        )
        # With about a row for each class, those that stay would be taken for ids.
        is_thin = any(
            plan.heads[column.name].type == "classify" and len(column.values) > 0.7 * column.filled
            for column in labelled
        )
        if texts < _FEWEST_TO_SPARE or is_thin:
            self.notes.append(
                f"Task {self.name!r} has no dev file and no rows to spare, so no score."
            )
            return
        self.data["dev"] = _DEV_SHARE
        self.notes.append(f"Task {self.name!r} has no dev file, so {_DEV_SHARE:.0%} is held out.")
        for name, column in self.columns.items():
            sizes = column.values.values()
            if name not in plan.left_out or not column.is_named(_GROUP_NAMES):
                continue
            is_grouped = len(sizes) >= _FEWEST_GROUPS and column.unique_share < 0.5
            if is_grouped and max(sizes) <= _DEV_SHARE * column.filled / 2:
                self.split_by = name
                plan.also_read[name] = "for `split_by`: rows that share it are held out together"
                del plan.left_out[name]
                return

    def _advice(self) -> Iterator[str]:
        plan, task = self.plan, f"Task {self.name!r}"
        if unused := [name for name in self.columns if name and name in plan.left_out]:
            shown = ", ".join(map(repr, unused))
            yield f"{task} leaves out the columns {shown}. The draft says why."
        further = [self.columns[name] for name in unused if plan.left_out[name] == FURTHER_TEXT]
        for name in [c.name for c in further if not c.is_named(metadata.REMARK_NAMES)][:1]:
            yield (
                f"{task} reads {plan.text!r} alone. If new rows will have {name!r} too, and the "
                "labels are about both, name it as the reader's `text_pair`."
            )
        if lacking := self.columns[plan.text].table_rows - self.columns[plan.text].present:
            yield f"{task} has {lacking:,} rows with no {plan.text!r}. `palm check` names one."
        if self._keys.get("marks", [""])[0] == "0":
            yield f"{task} has labels without names. Put those in `reader.marks`."
        for name, head in plan.heads.items():
            if head.caution:
                yield f"{task}, column {name!r}: {head.caution}"
            if head.type == "mlm":
                _refuse_labels_apart(self._file)
                yield (
                    f"{self._file} has no labels, so task {self.name!r} only learns its language "
                    "(mlm). To classify it, list the classes' names in a file and add --labels. If "
                    "each line starts with its label, add --reader shape=label-first. If the name "
                    "of the file or its folder is the label, gather the texts in a table with a "
                    "`label` column."
                )
            elif head.type == "embed":
                yield (
                    f"{self._file} has pairs and no labels, so task {self.name!r} learns vectors "
                    "that bring each pair together (embed). If they do not belong together, add a "
                    "label."
                )
            elif head.type == "regress" and plan.text_pair:
                yield (
                    f"{task} answers a pair with one number. For a vector of each text, to "
                    "search or cluster by, give its head `type: embed`."
                )


def _refuse_labels_apart(file: Path) -> None:
    stem = re.sub(r"[_.-]?(texts?|sentences)$", "", file.stem)
    for name in (f"{stem}{mark}label{s}.txt" for mark in "_.-" for s in ("s", "")):
        if (labels := file.with_name(name)).is_file():
            raise PalmError(
                f"The labels of {file} seem to be in {labels.name}. Join each such pair, as with "
                f"`paste {file.name} {labels.name} > {stem}.tsv`, and name the joined files."
            )
