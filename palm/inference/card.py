"""A model card in the Hugging Face Hub's form: YAML for the Hub, then Markdown for people."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from palm.datasets.codec import Codec
from palm.inference.provenance import Provenance, Shrunk
from palm.plugins import name_class
from palm.targets import TARGETS, Target

_MOST_LABELS = 200


class Usage(NamedTuple):
    """How a folder is loaded."""

    library: str
    code: str
    notes: tuple[str, ...] = ()
    """Markdown."""
    labels_in: str = "palm.json"
    pipeline: str | None = None


def palm_usage(codecs: Mapping[str, Codec], *notes: str, plugins: bool) -> Usage:
    paired = any(codec.reader.joined_pair for codec in codecs.values())
    row = '{"text": "A text", "text_pair": "Its second text"}' if paired else '"A text"'
    allow = ", allow_plugins=True" * plugins
    if plugins:
        notes = (*notes, "Loading it runs plug-in code, so read that first.")
    code = f'import palm\nmodel = palm.load("path/to/folder"{allow})\nprint(model.predict([{row}]))'
    return Usage("palm", code, notes)


def make_card(codecs: Mapping[str, Codec], provenance: Provenance, usage: Usage) -> str:
    targets = {head: t for codec in codecs.values() for head, t in codec.targets.items()}
    answering = [head for codec in codecs.values() if not codec.auxiliary for head in codec.targets]
    blocks = [
        f"---\n{yaml.safe_dump(_metadata(targets, provenance, usage), sort_keys=False)}---",
        f"# A model for {listed(answering or targets)}",
        f"Trained with palm{_origin(provenance)}.",
        _ancestry(provenance.ancestors),
        _shrinking(provenance.shrunk),
        "## Use",
        f"```python\n{usage.code}\n```",
        "\n".join(f"- {note}" for note in usage.notes),
    ]
    for task, codec in codecs.items():
        blocks += _task(task, codec, provenance)
        for head, target in codec.targets.items():
            blocks += _head(head, target, usage)
            blocks.append(_renamings(provenance.renamed.get(head, {})))
            blocks += _score_table(provenance.scores.get(head, {}))
    return "\n\n".join(filter(None, blocks)) + "\n"


def literal(text: object) -> str:
    """Someone's text as a code span, where nothing is markup or a link. Not for a table's cell."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    margin = " " if not shown or {shown[0], shown[-1]} & {"`", " "} else ""
    return f"{fence}{margin}{shown}{margin}{fence}"


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(literal, names))


def _word(text: str) -> str:
    """A name where no code span can hold it: other viewers than the Hub show YAML as Markdown."""
    return "_".join(re.findall(r"[^\W_]+", text)) or "unnamed"


def hub_task(target: Target) -> str:
    """What the Hugging Face Hub calls the target's kind of task."""
    return getattr(target, "hub_task", "other")


def _metadata(targets: Mapping[str, Target], known: Provenance, usage: Usage) -> dict[str, Any]:
    results = [
        {
            "task": {"type": hub_task(target), "name": _word(head)},
            "dataset": {"type": "unknown", "name": f"{_word(head)} data", "split": split},
            "metrics": metrics,
        }
        for head, target in targets.items()
        for split, scores in known.scores.get(head, {}).items()
        if (metrics := [{"type": _word(k), "value": round(v, 4)} for k, v in _finite(scores)])
    ]
    metadata: dict[str, Any] = {
        "library_name": usage.library,
        "pipeline_tag": usage.pipeline,
        "base_model": known.base,
        "tags": ["palm", *sorted({hub_task(target) for target in targets.values()} - {"other"})],
        "model-index": results and [{"name": "-".join(map(_word, targets)), "results": results}],
    }
    return {key: value for key, value in metadata.items() if value}


def _finite(scores: Mapping[str, float | None]) -> Iterator[tuple[str, float]]:
    return ((metric, value) for metric, value in scores.items() if value is not None)


def _ancestry(checksums: Iterable[str]) -> str:
    names = listed(checksum[:12] for checksum in checksums)
    return f"It comes from the models with these checksums, oldest first: {names}." if names else ""


def _renamings(renamed: Mapping[str, str | None]) -> str:
    changes = [
        f"{literal(old)} is " + ("dropped" if new is None else f"now {literal(new)}")
        for old, new in renamed.items()
    ]
    return f"Of its earlier labels, {', '.join(changes)}." if changes else ""


def _origin(known: Provenance) -> str:
    if known.base:
        start = f", from the encoder {literal(known.base)} at revision {literal(known.revision)}"
    elif known.pretrained is None:
        start = ", from an encoder that was not recorded"
    else:
        start = ", from an encoder in a local folder" if known.pretrained else ", from scratch"
    return start + ", by way of an earlier model" * known.continued


def _shrinking(shrunk: Shrunk | None) -> str:
    if shrunk is None:
        return ""
    sizes = {"layers": shrunk.layers, "feed-forward units": shrunk.units, "words": shrunk.words}
    cuts = [f"from {was:,} {name} to {now:,}" for name, (was, now) in sizes.items() if was != now]
    text = f"Its encoder was shrunk {' and '.join(cuts)}"
    if shrunk.trained_since:
        text += ", and then trained further."
    elif shrunk.layers_are_cut:
        text += ". The dev rows chose that size, which flatters their scores."
    else:
        text += "."
    if shrunk.scripts is not None:
        text += f" It knows words of these scripts only: {listed(shrunk.scripts) or 'none'}."
    return text


def _task(name: str, codec: Codec, known: Provenance) -> Iterator[str]:
    yield f"## Task {literal(name)}"
    texts = "two texts" if codec.reader.joined_pair else "one text"
    sizes = ", ".join(f"{count:,} {_word(s)}" for s, count in known.rows.get(name, {}).items())
    yield (
        f"Reads {texts}, {codec.reader.max_length:,} tokens at a time."
        + f" Each gets the prefix {literal(codec.reader.prefix)}." * bool(codec.reader.prefix)
        + (f" Rows: {sizes}." if sizes else "")
        + " It only helped the others in training, and answers when named." * codec.auxiliary
    )


def _head(name: str, target: Target, usage: Usage) -> Iterator[str]:
    kind = name_class(type(target), TARGETS)[0].rpartition(":")[2]
    yield f"### Head {literal(name)} ({_word(kind)})"
    options = target.options()
    for key in target.label_sets:
        # A plug-in's option of that name may be a count, or a file.
        if isinstance(labels := options.get(key), list | tuple) and labels:
            more = len(labels) - _MOST_LABELS
            rest = f", and {more:,} more in `{usage.labels_in}`" if more > 0 else ""
            title = key.replace("_", " ").capitalize()
            yield f"{title} ({len(labels):,}): {listed(labels[:_MOST_LABELS])}{rest}."


def _score_table(splits: Mapping[str, Mapping[str, float | None]]) -> Iterator[str]:
    def cell(value: float | None) -> str:
        return "–" if value is None else f"{value:.4f}"

    metrics = dict.fromkeys(metric for scores in splits.values() for metric in scores)
    rows = [["Metric", *map(_word, splits)], ["---", *["---:"] * len(splits)]]
    rows += [[_word(m), *(cell(scores.get(m)) for scores in splits.values())] for m in metrics]
    if metrics:
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
