"""`palm.json`: what a saved model or a bundle holds, and how to make its readers and targets."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from palm.errors import PalmError, suggest
from palm.files.folders import damaged, inside, read_sealed, seal, verify
from palm.inference.route import Route
from palm.plugins import Component, construct, find_class, is_plugin, name_class, source_code
from palm.readers import READERS
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets import TARGETS, Target

FORMAT_VERSION = 1
MANIFEST = "palm.json"


@dataclass(frozen=True)
class Manifest:
    """A folder's verified `palm.json`. Its `kind` is "model" or "bundle"."""

    folder: Path
    data: dict[str, Any]

    @classmethod
    def open(cls, path: str | Path, *, allow_plugins: bool = False) -> "Manifest":
        """Open a run folder, a model folder or a bundle. No code that it names is run yet."""
        folder = Path(path)
        if not (folder / MANIFEST).is_file():
            folder /= "model"
        if not (folder / MANIFEST).is_file():
            found = f"holds no {MANIFEST}" if Path(path).exists() else "does not exist"
            raise PalmError(f"{path} {found}. Name a run folder, its model folder or a bundle.")
        manifest = cls(folder, read_sealed(folder / MANIFEST, version=FORMAT_VERSION))
        with manifest.reading():
            code = sorted({part["type"] for part in manifest._parts() if is_plugin(part["type"])})
        if code and not allow_plugins:
            raise PalmError(
                f"{folder} names plug-in code: {', '.join(code)}. If you trust it, pass "
                "--allow-plugins (in Python, allow_plugins=True)."
            )
        verify(folder / MANIFEST, manifest.data)
        return manifest

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn the errors of a malformed manifest into a refusal."""
        try:
            yield
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise damaged(self.folder / MANIFEST, f"it is malformed ({error!r})") from error

    def heads(self) -> dict[str, dict[str, Any]]:
        tasks = self.data["tasks"].values()
        return {name: head for task in tasks for name, head in task["heads"].items()}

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

    def make(
        self, part: Mapping[str, Any], kinds: Mapping[str, str], base: type, *args: Any
    ) -> Any:
        """The component that `describe` described."""
        file = part["type"].rpartition(":")[0]
        if file.endswith(".py"):
            self.file(file)
        return construct(
            find_class(part["type"], kinds, base, self.folder), *args, **part["options"]
        )

    def routes(self) -> dict[str, Route]:
        tokenizer = Tokenizer.load(self.file("tokenizer.json"))
        routes = {}
        with self.reading():
            for name, task in self.data["tasks"].items():
                reader = self.make(task["reader"], READERS, Reader, tokenizer)
                targets = {
                    head: self.make(parts["target"], TARGETS, Target)
                    for head, parts in task["heads"].items()
                }
                # Heads that a bundle left out may still decide how its rows are encoded.
                omitted = {
                    head: self.make(target, TARGETS, Target)
                    for head, target in task.get("omitted", {}).items()
                }
                for target in (omitted | targets).values():
                    target.settle()
                reader.bind(omitted | targets)
                routes[name] = Route(reader, targets, task["auxiliary"])
        return routes

    def _parts(self) -> Iterator[dict[str, Any]]:
        if "backbone" in self.data:
            yield self.data["backbone"]
        for task in self.data["tasks"].values():
            yield from (task["reader"], *task.get("omitted", {}).values())
        for head in self.heads().values():
            yield from (head[key] for key in ("target", "layer") if key in head)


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


def describe_routes(routes: Mapping[str, Route], folder: Path) -> dict[str, Any]:
    """The manifest's `tasks`. The tokenizer is written into `folder`."""
    next(iter(routes.values())).reader.tokenizer.save(folder)
    return {
        name: {
            "auxiliary": route.auxiliary,
            "reader": describe(route.reader, READERS, folder),
            "heads": {
                head: {"target": describe(target, TARGETS, folder)}
                for head, target in route.targets.items()
            },
        }
        for name, route in routes.items()
    }


def write_manifest(folder: Path, kind: str, **content: Any) -> None:
    """Seal a folder that is otherwise complete."""
    seal(folder, MANIFEST, {"format_version": FORMAT_VERSION, "kind": kind, **content})
