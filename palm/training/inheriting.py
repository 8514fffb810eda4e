"""A head that is kept from an earlier model goes on reading its rows and labels as it did."""

from collections.abc import Collection, Mapping

from palm.data.row import Row
from palm.datasets.corpus import Corpus
from palm.errors import PalmError
from palm.inference.manifest import Manifest
from palm.targets import Tags, Vectors
from palm.targets.spelling import read_number


def inherit_reader(
    corpus: Corpus, earlier: Manifest, kept: Mapping[str, str], written: Collection[str]
) -> bool:
    """Take the keys that shape the text, but for those `written`. True if that changes any.

    How a file is written is its own matter, so those keys are left.
    """
    old = [kept[head] for head in corpus.targets if head in kept]
    task = next((t for t in earlier.tasks.values() if t["heads"].keys() & old), None)
    if task is None:
        return False
    reader, saved = corpus.reader, task["reader"]["options"]
    keys = {"max_length", *reader.encoder.takes}
    first = next((row for split in corpus.files for row in corpus.rows(split)), None)
    if first and saved.get("text") and first.column(saved["text"]):
        keys.add("text")
    taken = {key: saved[key] for key in keys - set(written) if saved.get(key) is not None}
    for head, target in corpus.targets.items():
        if head in kept and isinstance(target, Vectors):
            had_classes = earlier.heads()[kept[head]]["target"]["options"].get("labels")
            if had_classes and reader.text_pair:
                raise _other_kind(head, "texts with a class, but its task reads pairs")
            if first and (pair := taken.get("text_pair")) and not _is_pair(first, pair, target):
                raise _other_kind(
                    head,
                    f"pairs with a second text in {pair!r}, and these rows are not such pairs. If "
                    "they are pairs, name the column with `reader.text_pair`",
                )
    if all(reader.options().get(key) == value for key, value in taken.items()):
        return False
    own = {key: value for key, value in reader.options().items() if key in reader._keywords}
    corpus.reader = type(reader)(reader.tokenizer, **own | taken)
    corpus.reader.bind(corpus.targets)
    return True


def _is_pair(row: Row, second: str, target: Vectors) -> bool:
    """With a second text, and a label only if it is a score."""
    try:
        if row.column(target.column):
            read_number(row, target.column)
    except PalmError:
        return False
    return bool(row.column(second))


def _other_kind(head: str, learned: str) -> PalmError:
    return PalmError(
        f"The kept head {head!r} has learned from {learned}. For another kind of data, leave it "
        "out of `start_from.heads` (`heads: []` keeps none): what it has learned is in the encoder."
    )


def inherit_targets(corpus: Corpus, earlier: Manifest, kept: Mapping[str, str]) -> bool:
    """Take what a target had learned, such as a mean and a scale. True if that changes any."""
    changed = False
    for head in corpus.targets.keys() & kept.keys():
        target = corpus.targets[head]
        options, saved = target.options(), earlier.heads()[kept[head]]["target"]["options"]
        fixed = {"crf", *target.label_sets, *target.file_keys, *target._keywords}
        taken = {key: saved[key] for key in (saved.keys() & {*options, "unit"}) - fixed}
        for key in [key for key in target.label_sets if key in options]:
            if saved.get(key) and not target._keywords.get(key):
                taken[key] = list(dict.fromkeys([*saved[key], *(options[key] or ())]))
        if any(options.get(key) != value for key, value in taken.items()):
            corpus.targets[head], changed = type(target)(**options | taken), True
    return changed


def read_whole_words(corpus: Corpus) -> None:
    """Undo what the spans have settled, for a run that began in version 1."""
    for target in corpus.targets.values():
        if isinstance(target, Tags) and corpus.found and corpus.fits_spans:
            target.unit, target.offsets = map(target._keywords.get, ("unit", "offsets"))
            corpus.is_read = False
    corpus.fits_spans = False


def inherit_calibration(corpus: Corpus, earlier: Manifest, kept: Mapping[str, str]) -> None:
    """For a task that makes no update: its kept heads go on scoring as they did."""
    for head in corpus.targets.keys() & kept.keys():
        corpus.targets[head].calibration = earlier.calibration(kept[head])
