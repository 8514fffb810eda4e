"""A model that was fine-tuned with transformers, as a teacher: its type, labels and reader."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from palm import hub
from palm.config.paths import is_hub_teacher
from palm.datasets.codec import Codec
from palm.errors import PalmError
from palm.files.checksums import file_checksum
from palm.inference.manifest import Manifest, Part
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets import Target, make_target
from palm.targets.spelling import loosely, shown

OUTPUT = "classifier"
"""The name of its one head."""

_TYPES = {
    "single_label_classification": "classify",
    "multi_label_classification": "multilabel",
    "regression": "regress",
}


@dataclass(frozen=True)
class FineTuned:
    """It has a `Manifest`'s `folder`, `codecs` and `checksum`, but its files say less of it.

    They do not say whether it reads pairs, so in that it follows its student.
    """

    folder: Path
    codec: Codec

    @classmethod
    def open(
        cls, source: str, student: Target, reader: Reader, *, has_listed_labels: bool
    ) -> "FineTuned":
        saved = fine_tuned_target(source, student)
        theirs, ours = saved.options.get("labels"), getattr(student, "labels", ())
        options = {"labels": _as_spelled(theirs, ours, has_listed_labels)} if theirs else {}
        target = make_target(saved.type, options)
        target.settle()
        own = Reader(
            Tokenizer.load(source),
            text="text",
            text_pair="text_pair" if reader.text_pair else None,
            max_length=hub.max_length(source) or reader.max_length,
            # A classifier has learned from the beginnings of long texts, not from their windows.
            truncate=True,
        )
        own.bind({OUTPUT: target})
        return cls(hub.locate(source), Codec(own, {OUTPUT: target}))

    def codecs(self) -> dict[str, Codec]:
        return {OUTPUT: self.codec}

    @property
    def checksum(self) -> str:
        """Of its settings, weights and tokenizer, and of nothing else that lies in its folder."""
        weights = sorted([*self.folder.glob("*.safetensors"), *self.folder.glob(hub.PDPARAMS)])
        parts = [*map(file_checksum, [hub.config_path(self.folder), *weights])]
        parts.append(self.codec.reader.tokenizer.fingerprint)
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def is_fine_tuned(source: str) -> bool:
    """Whether a teacher is another library's model, and not palm's own or a missing folder."""
    if Path(source).exists():
        return not Manifest.find(source) and any(Path(source, n).is_file() for n in hub.CONFIGS)
    return is_hub_teacher(source, Path())


def fine_tuned_target(source: str, student: Target) -> Part:
    """The type and the labels of its head, which must be of the student's type."""
    config = hub.read_config(hub.locate(source, weights=False))
    architecture = str(config.get("architectures"))
    if "TokenClassification" in architecture:
        labels, types = hub.read_labels(source), ["tag"]
    elif "SequenceClassification" in architecture:
        labels, problem = hub.read_labels(source), str(config.get("problem_type"))
        # Many models do not say what their outputs mean. The student's type then does.
        possible = ["regress" if len(labels) == 1 else "classify", "multilabel"]
        types = [_TYPES[problem]] if problem in _TYPES else possible
    else:
        raise PalmError(
            f"{source} was not fine-tuned for sequence or token classification. To fit it on this "
            f"task's labels first, write `teacher: {{backbone: {source}}}`."
        )
    kind = getattr(getattr(student, "teaching", None), "kind", None)
    if kind not in types:
        raise PalmError(f"{source} has a {types[0]} head. Give this head `type: {types[0]}`.")
    if kind == "regress" and len(labels) > 1:
        raise PalmError(f"{source} gives {len(labels)} numbers, and a regress head learns one.")
    return Part(type=kind, options={} if kind == "regress" else {"labels": labels})


def _as_spelled(theirs: list[str], ours: Sequence[str], are_listed: bool) -> list[str]:
    """The teacher's labels, in the student's spelling wherever they differ only by case."""
    is_unnamed = theirs == [f"LABEL_{index}" for index in range(len(theirs))]
    if is_unnamed and not {*theirs} & {*ours}:
        if not are_listed or len(ours) != len(theirs):
            raise PalmError(
                f"The teacher's labels have no names: they are {shown(theirs)}. List this head's "
                f"`labels`, all {len(theirs)} of them, in that order."
            )
        return list(ours)
    spellings = {loosely(label): label for label in ours if label not in theirs}
    return [name if name in ours else spellings.pop(loosely(name), name) for name in theirs]
