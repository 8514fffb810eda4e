"""Components, and finding one's class by the name that a job or a saved model gives it."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from palm.errors import PalmError, suggest

_FILE_MODULE = "palm_plugin_"
_SOURCES: dict[str, bytes] = {}
"""By module name, what each plug-in's file held when it was imported."""


class Component:
    """Remembers the keyword arguments it was made with, so that plug-ins need no saving code."""

    _keywords: dict[str, Any]
    _unsaved: tuple[str, ...] = ()
    """Keywords that a loaded component does without, or is given anew."""

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        component = super().__new__(cls)
        # Straight into __dict__: a Paddle layer refuses attributes before its __init__.
        component.__dict__["_keywords"] = keywords
        return component

    def options(self) -> dict[str, Any]:
        """The keyword arguments, as JSON values, that make this component as it is now."""
        return {key: value for key, value in self._keywords.items() if key not in self._unsaved}


def is_plugin(name: str) -> bool:
    return ":" in name


def find_class(name: str, built_in: Mapping[str, str], base: type, folder: Path = Path()) -> Any:
    """The class for a built-in name, `file.py:Class` (relative to `folder`) or `module:Class`."""
    kind = base.__name__.lower()
    if not is_plugin(name) and name not in built_in:
        raise PalmError(f"There is no {kind} type {name!r}. {suggest(name, built_in)}")
    where, _, class_name = built_in.get(name, name).rpartition(":")
    try:
        module = _import_file(folder / where) if where.endswith(".py") else _import_module(where)
    except (ImportError, SyntaxError) as error:
        raise PalmError(f"The {kind} {name!r} cannot be imported: {error}") from error
    classes = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and base in value.__mro__  # In 3.10, `dict[str, int]` is a class.
    }
    if class_name not in classes and where == "__main__":
        raise PalmError(
            f"The {kind} {class_name} was defined in the script that trained the model, which is "
            "not saved. Define it in this script too, or train with it in a file of its own."
        )
    if class_name not in classes:
        hint = suggest(class_name, classes, noun=f"{kind}s there")
        raise PalmError(f"{where} has no subclass of palm.{base.__name__} {class_name!r}. {hint}")
    return classes[class_name]


def construct(cls: type, /, *args: Any, **options: Any) -> Any:
    """`cls(*args, **options)`, where a key that it does not take is the user's mistake."""
    keys = keywords_of(cls)
    for key in options.keys() - set(keys):
        raise PalmError(f"{cls.__name__} has no key {key!r}. {suggest(key, keys, noun='keys')}")
    if keys:
        try:
            inspect.signature(cls.__init__).bind(None, *args, **options)  # type: ignore[misc]
        except TypeError as error:
            raise PalmError(f"{cls.__name__} cannot be made: {error}.") from error
    return cls(*args, **options)


def parameters_of(cls: type) -> dict[str, inspect.Parameter]:
    """A constructor's keywords, with those that it passes on to its ancestors."""
    found: dict[str, inspect.Parameter] = {}
    for ancestor in [ancestor for ancestor in cls.__mro__[:-1] if "__init__" in vars(ancestor)]:
        parameters = list(inspect.signature(vars(ancestor)["__init__"]).parameters.values())[1:]
        for p in [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]:
            found.setdefault(p.name, p)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def keywords_of(cls: type) -> dict[str, Any]:
    """Each keyword's default, or None."""
    return {n: None if p.default is p.empty else p.default for n, p in parameters_of(cls).items()}


def name_class(cls: type, built_in: Mapping[str, str]) -> tuple[str, Path | None]:
    """The name that finds `cls` again, and the file to keep with it unless a package holds it."""
    dotted = f"{cls.__module__}:{cls.__name__}"
    for name, target in built_in.items():
        if target == dotted:
            return name, None
    file = source_file(cls)
    # A script is never kept: importing it would run it again.
    if file is None or cls.__module__ == "__main__" or _is_in_a_package(cls.__module__):
        return dotted, None
    return f"{file.name}:{cls.__name__}", file


def replaced_parts(component: object) -> set[str]:
    """The methods and declarations of palm's classes that a plug-in's class has its own of."""
    lineage = type(component).__mro__
    own = [cls for cls in lineage if cls.__module__.startswith("palm.")]
    return {
        name
        for cls in lineage[: lineage.index(own[0])]
        for name, value in vars(cls).items()
        if any(name in vars(base) for base in own)
        and name not in ("__dict__", "__weakref__")
        and (hasattr(value, "__get__") or name in ("inputs", "encoding"))
    }


def source_code(cls: type, file: Path) -> bytes:
    """The code of a class's file as it is running, even if the file was edited or removed since."""
    return _SOURCES.get(cls.__module__) or file.read_bytes()


def source_file(cls: type) -> Path | None:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return Path(file) if file else None


def _is_in_a_package(module: str) -> bool:
    """A folder with no `__init__.py`, such as a project's `heads/`, does not count as one."""
    parts = module.split(".")
    lineage = [sys.modules.get(".".join(parts[: depth + 1])) for depth in range(len(parts))]
    return any(hasattr(m, "__path__") and getattr(m, "__file__", None) for m in lineage)


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ImportError("write `file.py:Class` or `package.module:Class`")
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise PalmError(f"There is no plug-in file {path}. Paths in a job are relative to the job.")
    # Named by path and content, so that two models' files of one name never stand for each other.
    source = path.read_bytes()
    name = _FILE_MODULE + hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path.resolve())
        if spec is None:
            raise ImportError(f"{path} is not a Python file")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            # Compiled here, as the usual loader would write __pycache__ into a saved model.
            exec(compile(source, str(path.resolve()), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        _SOURCES[name] = source
    return sys.modules[name]
