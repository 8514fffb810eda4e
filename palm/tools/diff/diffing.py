"""Running two models over the same rows, a chunk at a time."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from palm.data.example import Example
from palm.data.row import Row, Source
from palm.data.similar_warnings import warn
from palm.datasets.codec import Codec
from palm.errors import PalmError, suggest
from palm.inference.choosing import TEXT_KEYS, with_heads, with_texts
from palm.inference.differences import check_max_drop
from palm.inference.inputs import file_rows, labelled_rows, row_chunks
from palm.inference.manifest import Manifest
from palm.inference.predictor import Data, Predictor
from palm.model.opening import open_predictor
from palm.targets.target import Prediction
from palm.tools.diff.changed_rows import ChangedRows
from palm.tools.diff.heads import HeadDiff
from palm.tools.diff.output import Output, Report
from palm.tools.diff.renaming import Names, find_names
from palm.training.run.reopening import reopen

Model = str | os.PathLike[str] | Predictor


def diff(
    old: Model,
    new: Model,
    data: Data,
    *,
    heads: Sequence[str] | None = None,
    rename: Mapping[str, str | Names | None] | None = None,
    keep: Sequence[str] = (),
    max_drop: float | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    allow_plugins: bool = False,
    batch_size: int = 32,
    device: str | None = None,
    **file_options: Any,
) -> Report:
    """Compare two models' answers to a file or to rows, head by head. Labels are optional.

    Args:
        heads: By default, all that both models have and that are not auxiliary.
        rename: New names for the old model's labels, as {old: new} or {head: {old: new}}.
        keep: Columns to carry along with the rows that changed, or ["all"].
        max_drop: In points. With it, `failed` names each head that is not shown to be safe.
        output: A table for every changed row, or an .html page.
    """
    if max_drop is not None:
        check_max_drop(max_drop)
    options: dict[str, Any] = {"batch_size": batch_size, "device": device}
    models = [
        copy(model)
        if isinstance(model, Predictor)
        else open_predictor(model, allow_plugins=allow_plugins, **options)
        for model in (old, new)
    ]
    written = output and Output(Path(output), _inputs(models, data), overwrite=overwrite)
    report = Report(heads={}, only_old=[], only_new=[], not_compared={}, failed=None)
    common = _choose_heads(models, _listed(heads), report)
    names = find_names(models[0], models[1], common, rename or {})
    texts = {key: column for key in TEXT_KEYS if (column := file_options.pop(key, None))}
    for model in models:
        codecs = with_texts(with_heads(model.codecs, common), texts)
        model.codecs = {name: replace(codec, auxiliary=False) for name, codec in codecs.items()}
    source, rows = _open(data, [*models[1].codecs.values()], texts, file_options)
    with closing(ChangedRows(_listed(keep))) as changed:
        diffs = [HeadDiff(h, [_codecs(m)[h] for m in models], names[h], changed) for h in common]
        _run(models, rows, diffs, changed)
        report["heads"] = {one.name: one.report() for one in diffs if one.rows}
        scored = [head for head, found in report["heads"].items() if found["score"]]
        warn(
            *source.warnings(),
            *(warning for one in diffs for warning in one.warnings),
            *models[0].flattered(data, scored, "The old"),
            *models[1].flattered(data, scored, "The new"),
        )
        unread = [one.name for one in diffs if not one.rows]
        report["not_compared"] |= dict.fromkeys(unread, "no row has the texts that it reads")
        if not report["heads"]:
            raise PalmError(f"{source.name} has no rows that both models can answer.")
        if max_drop is not None:
            report["failed"] = dict(_failures(report, max_drop))
        if written:
            written.write(report, changed, [_name(old, "old"), _name(new, "new"), source.name])
    return report


def _choose_heads(models: Sequence[Predictor], named: Sequence[str], report: Report) -> list[str]:
    """Those that can be compared. The report gets the others."""
    old, new = map(_codecs, models)
    for head in [head for head in named if head not in old or head not in new]:
        whose, known = ("old", old) if head not in old else ("new", new)
        hint = suggest(head, known, noun="heads")
        raise PalmError(f"The {whose} model has no head {head!r}. {hint}")
    common = []
    for head in named or [head for head, codec in (new | old).items() if not codec.auxiliary]:
        if head not in old or head not in new:
            (report["only_old"] if head in old else report["only_new"]).append(head)
        elif len(kinds := {type(one[head].targets[head]).__name__ for one in (old, new)}) > 1:
            report["not_compared"][head] = f"it is of two kinds, {' and '.join(sorted(kinds))}"
        else:
            common.append(head)
    if not common:
        raise PalmError(
            "The models have no head of the same name and kind to compare. The old one has "
            f"{', '.join(old)}, and the new one {', '.join(new)}."
        )
    return common


def _open(
    data: Data, codecs: Sequence[Codec], texts: Mapping[str, str], options: Mapping[str, Any]
) -> tuple[Source, Iterator[Row]]:
    if isinstance(data, str | os.PathLike):
        source, rows = file_rows(data, codecs, options=options)
    else:
        rows = labelled_rows(data, source := Source("input", unit="row"), codecs, options)
    if (first := next(rows, None)) is None:
        raise PalmError(f"{source.name} has no rows to answer.")
    for key, column in texts.items():
        if not first.column(column):
            raise first.missing(column, f"--reader {key}=COLUMN")
    return source, chain([first], rows)


def _run(
    models: Sequence[Predictor], rows: Iterable[Row], diffs: Sequence[HeadDiff], kept: ChangedRows
) -> None:
    readers = Counter(one.target.label for one in diffs)
    for one in diffs:
        one.shares_column = readers[one.target.label] > 1
    for chunk in row_chunks(rows):
        kept.kept(chunk[0])  # A mistyped column is refused even if no answer changes.
        for old, new in zip(*(_answers(model, chunk) for model in models), strict=True):
            for one in [one for one in diffs if one.name in old and one.name in new]:
                one.add(*zip(old[one.name], new[one.name], strict=True))


def _answers(model: Predictor, rows: Sequence[Row]) -> list[dict[str, tuple[Example, Prediction]]]:
    encoded = model.encode(rows)
    return [
        {head: (example, answer[head]) for codec, example in views for head in codec.targets}
        for views, answer in zip(encoded, model.answer(encoded), strict=True)
    ]


def _failures(report: Report, max_drop: float) -> Iterator[tuple[str, str]]:
    """A head passes only if the rows show that it is safe."""
    leave_out = "Leave it out with --heads"
    for head in report["only_old"]:
        yield head, f"the new model lacks it. {leave_out} if that is meant."
    for head, why in report["not_compared"].items():
        yield head, f"{why}. {leave_out}."
    for head, found in report["heads"].items():
        if (score := found["score"]) is None and found["changed"]:
            yield head, f"its answers changed, and the rows have no labels for it. {leave_out}."
        elif score and score["drop"] > max_drop:
            yield head, f"it loses {score['drop']:.2f} points of {score['metric']}."


def _inputs(models: Sequence[Predictor], data: Data) -> Iterator[str]:
    """The file that is read, and those of the runs that the models or bundles lie in."""
    if isinstance(data, str | os.PathLike):
        yield os.fspath(data)
    for manifest in filter(None, (model.manifest for model in models)):
        if (of_run := Manifest.find(manifest.folder.parent)) and of_run.kind == "model":
            for task in reopen(of_run).values():
                yield from chain.from_iterable(task.files.values())


def _codecs(model: Predictor) -> dict[str, Codec]:
    """By head."""
    return {head: codec for codec in model.codecs.values() for head in codec.targets}


def _listed(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))


def _name(model: Model, default: str) -> str:
    return default if isinstance(model, Predictor) else os.fspath(model)
