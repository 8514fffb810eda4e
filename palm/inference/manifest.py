"""`palm.json`: what a saved model or a bundle holds, and how to make its readers and targets."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from palm.datasets.codec import Codec
from palm.errors import PalmError, suggest
from palm.files.checksums import damaged, inside, read_versioned, verify, write_with_checksums
from palm.hub import MANIFEST as MANIFEST
from palm.hub import EncoderInput
from palm.inference.provenance import Provenance
from palm.migrations.models import MODEL_VERSION, upgrade_provenance, upgrade_task
from palm.plugins import Component, construct, find_class, is_plugin, name_class, source_code
from palm.readers import READERS
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets import TARGETS, Classes, Target
from palm.targets.classes.weights import ClassWeights
from palm.targets.merging import Merge

T = TypeVar("T")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Part(_Record):
    """A backbone, reader, target or head: its registered name or plug-in, and its keywords."""

    type: str
    options: dict[str, Any] = {}


class SavedHead(_Record):
    target: Part
    calibration: dict[str, Any] = {}
    """What was fitted for its scores on dev rows."""
    layer: Part | None = None
    """None in a bundle, and for a head that shares another's."""
    share: str | None = None
    merges: dict[str, Merge] = {}
    """By label set."""
    class_weights: ClassWeights | None = None
    """What a classifier's rows count for in its main metric."""

    def outputs(self, key: str) -> list[str]:
        """The label of each of its outputs for one label set."""
        return [*(self.target.options.get(key) or ()), *self.merges.get(key, Merge()).further]


class SavedTask(_Record):
    auxiliary: bool
    reader: Part
    heads: dict[str, SavedHead]
    private_layers: int = 0
    omitted: dict[str, Part] = {}
    """The targets of heads that were left out, but that decide how its rows are encoded."""


@dataclass(frozen=True)
class Manifest:
    """A folder's `palm.json`."""

    folder: Path
    data: dict[str, Any]

    @classmethod
    def find(cls, path: str | Path) -> "Manifest | None":
        """What a run, a model or a bundle says of itself, unverified; None for any other path."""
        for folder in (Path(path), Path(path, "model")):
            if (folder / MANIFEST).is_file():
                return cls(folder, read_versioned(folder / MANIFEST, version=MODEL_VERSION))
        return None

    @classmethod
    def open(cls, path: str | Path, *, allow_plugins: bool = False) -> "Manifest":
        """Find and verify a manifest, to make its parts. No code that it names is run yet."""
        if (manifest := cls.find(path)) is None:
            found = f"holds no {MANIFEST}" if Path(path).exists() else "does not exist"
            raise PalmError(
                f"{path} {found}. Name a run folder or its model folder. "
                "A bundle will do if you only need answers."
            )
        if manifest.is_unfinished and manifest.folder != Path(path):
            raise PalmError(
                f"The run in {path} has not finished, so its model is not calibrated and may not "
                "be its best. Finish it with `palm train JOB --resume`, or name "
                f"{manifest.folder} to use the model as it is."
            )
        if (code := manifest.plugins) and not allow_plugins:
            raise PalmError(
                f"{manifest.folder} names plug-in code: {', '.join(code)}. If you trust it, pass "
                "--allow-plugins (in a job, set `allow_plugins: true` beside `model`; in Python, "
                "allow_plugins=True)."
            )
        manifest.verify()
        return manifest

    def verify(self) -> None:
        verify(self.folder / MANIFEST, self.data)

    @property
    def plugins(self) -> list[str]:
        """The code that making its parts would run."""
        return sorted({part.type for part in self._parts() if is_plugin(part.type)})

    @property
    def files(self) -> list[str]:
        """Those that palm wrote, this one included."""
        return [*self._field("files", dict), MANIFEST]

    @property
    def kind(self) -> str:
        """Either "model" or "bundle"."""
        return self._field("kind", str)

    @property
    def checksum(self) -> str:
        """Stands for the manifest and all the files that it lists."""
        return self._field("checksum", str)

    @property
    def step(self) -> int:
        """The updates behind the model that a run kept."""
        return self._field("step", int)

    @property
    def is_unfinished(self) -> bool:
        """Whether the model was saved in mid-run."""
        return bool(self.data.get("unfinished"))

    @property
    def exported_from(self) -> str | None:
        """The checksum of a bundle's model, if it was recorded."""
        return self.data.get("exported_from")

    @cached_property
    def provenance(self) -> Provenance:
        """Empty for a model that recorded none."""
        with self.reading():
            return Provenance.model_validate(upgrade_provenance(self.data, self.folder))

    def dev_scores(self) -> dict[str, dict[str, float | None]]:
        """By head and metric."""
        scores = self.provenance.scores
        return {head: splits["dev"] for head, splits in scores.items() if splits.get("dev")}

    @cached_property
    def tasks(self) -> dict[str, SavedTask]:
        with self.reading():
            version, tasks = (
                self.data.get("format_version", MODEL_VERSION),
                self._field("tasks", dict),
            )
            return {n: SavedTask.model_validate(upgrade_task(t, version)) for n, t in tasks.items()}

    @property
    def graph(self) -> dict[str, Any]:
        """A bundle's signature."""
        return self._field("graph", dict)

    @property
    def backbone(self) -> Part:
        if self.kind == "bundle":
            raise PalmError(f"{self.folder} is a bundle. Name the run or the model it came from.")
        with self.reading():
            return Part.model_validate(self._field("backbone", dict))

    @property
    def max_length(self) -> int | None:
        """The most tokens that the backbone takes, if it is palm's own."""
        with self.reading():
            if self.kind == "bundle" or self.backbone.type != "transformer":
                return None
            options = self.backbone.options
            return int(options.get("max_positions", 512) - options.get("position_offset", 0))

    @property
    def encoder_input(self) -> EncoderInput:
        """For a new task on its encoder, which gets the prefix that its own tasks have."""
        readers = (
            [task.reader.options for task in self.tasks.values()] if "tasks" in self.data else []
        )
        prefix = next(filter(None, (reader.get("prefix") for reader in readers)), "")
        return EncoderInput(self.max_length, prefix=prefix)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn the errors of a malformed manifest into a refusal."""
        try:
            yield
        except ValidationError as error:
            first = error.errors()[0]
            why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise damaged(self.folder / MANIFEST, f"it is malformed ({why})") from error
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise damaged(self.folder / MANIFEST, f"it is malformed ({error!r})") from error

    def heads(self) -> dict[str, SavedHead]:
        return {name: head for task in self.tasks.values() for name, head in task.heads.items()}

    def owner(self, head: str) -> str:
        """The head that has this one's layers: itself, or the one that it shares."""
        return self.heads()[head].share or head

    def layer(self, head: str) -> Part:
        if (layer := self.heads()[self.owner(head)].layer) is None:
            raise damaged(self.folder / MANIFEST, f"it is malformed (head {head!r} has no layer)")
        return layer

    def calibration(self, head: str) -> dict[str, Any]:
        """What was fitted for a head's scores; nothing, if it was not calibrated."""
        return dict(self.heads()[head].calibration)

    def match_heads(
        self, new: Sequence[str], chosen: Mapping[str, str] | Sequence[str] | None
    ) -> dict[str, str]:
        """Which of this model's heads each of the `new` ones starts from; by default, by name."""
        if chosen is None:
            chosen = [name for name in new if name in self.heads()]
        pairs = dict(chosen) if isinstance(chosen, Mapping) else {name: name for name in chosen}
        sides = (("The new model", new, pairs), (self.folder, self.heads(), pairs.values()))
        for whose, known, names in sides:
            for name in names:
                if name not in known:
                    hint = suggest(name, known, noun="heads")
                    raise PalmError(f"{whose} has no head {name!r} to keep. {hint}")
        return pairs

    def file(self, name: str) -> Path:
        """A file of the folder, which must be among those that have a checksum."""
        path = inside(self.folder, name)
        if name not in self.data["files"]:
            raise damaged(self.folder / MANIFEST, f"it does not list {name!r}")
        return path

    def make(self, part: Part, kinds: Mapping[str, str], base: type, *args: Any) -> Any:
        """The component that `describe` described."""
        file = part.type.rpartition(":")[0]
        if file.endswith(".py"):
            self.file(file)
        cls = find_class(part.type, kinds, base, self.folder)
        return construct(cls, *args, **part.options)

    def codecs(self, tokenizer: Tokenizer | None = None) -> dict[str, Codec]:
        """With its own tokenizer, unless another is given."""
        tokenizer = tokenizer or Tokenizer.load(self.file("tokenizer.json"))
        codecs = {}
        with self.reading():
            for name, task in self.tasks.items():
                reader = self.make(task.reader, READERS, Reader, tokenizer)
                targets = {h: self.make(of.target, TARGETS, Target) for h, of in task.heads.items()}
                omitted = {h: self.make(part, TARGETS, Target) for h, part in task.omitted.items()}
                for head, target in targets.items():
                    target.calibration = self.calibration(head)
                    target.merges = task.heads[head].merges
                    if (weights := task.heads[head].class_weights) and isinstance(target, Classes):
                        target.weigh(weights)
                for target in (omitted | targets).values():
                    target.settle()
                reader.bind(omitted | targets)
                codecs[name] = Codec(reader, targets, task.auxiliary)
        return codecs

    def _field(self, name: str, kind: type[T]) -> T:
        if not isinstance(value := self.data.get(name), kind):
            raise damaged(self.folder / MANIFEST, f"it is malformed (it has no valid {name!r})")
        return value

    def _parts(self) -> Iterator[Part]:
        if "backbone" in self.data:
            with self.reading():
                yield Part.model_validate(self.data["backbone"])
        for task in self.tasks.values():
            yield from (task.reader, *task.omitted.values())
        for head in self.heads().values():
            yield from filter(None, (head.target, head.layer))


def describe(component: Component, kinds: Mapping[str, str], folder: Path) -> dict[str, Any]:
    """A component's type and options. A plug-in's file is copied into `folder`."""
    name, file = name_class(type(component), kinds)
    if file:
        code = source_code(type(component), file)
        kept = f"plugins/{hashlib.sha256(code).hexdigest()[:8]}"
        (folder / kept).mkdir(parents=True, exist_ok=True)
        (folder / kept / file.name).write_bytes(code)
        name = f"{kept}/{name}"
    try:
        return {"type": name, "options": json.loads(json.dumps(component.options()))}
    except (TypeError, ValueError) as error:
        raise PalmError(
            f"{type(component).__name__} cannot be saved: {error}. Its keyword arguments must be "
            "JSON values, or its options() must turn them into such."
        ) from error


def describe_codecs(codecs: Mapping[str, Codec], folder: Path) -> dict[str, Any]:
    """The manifest's `tasks`. The tokenizer is written into `folder`."""
    (first, tokenizer), *others = ((name, codec.reader.tokenizer) for name, codec in codecs.items())
    for name, other in others:
        if other is not tokenizer and other.fingerprint != tokenizer.fingerprint:
            raise PalmError(
                f"Tasks {first!r} and {name!r} have different tokenizers, but a model has one. "
                "Give every reader the backbone's tokenizer."
            )
    tokenizer.save(folder)
    return {
        name: {
            "auxiliary": codec.auxiliary,
            "reader": describe(codec.reader, READERS, folder),
            "heads": {
                head: {"target": describe(target, TARGETS, folder)}
                | ({"calibration": dict(target.calibration)} if target.calibration else {})
                | ({"merges": dict(target.merges)} if target.merges else {})
                | ({"class_weights": weights} if (weights := _class_weights(target)) else {})
                for head, target in codec.targets.items()
            },
        }
        for name, codec in codecs.items()
    }


def _class_weights(target: Target) -> ClassWeights | None:
    return target.class_weights if isinstance(target, Classes) else None


def write_manifest(folder: Path, kind: str, **content: Any) -> None:
    """The last file of a folder that is otherwise complete, with the checksums of the others."""
    write_with_checksums(
        folder, MANIFEST, {"format_version": MODEL_VERSION, "kind": kind, **content}
    )
