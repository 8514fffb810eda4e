"""What a user's type checker sees of `palm`."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import palm


def test_the_stub_exports_each_name_from_where_it_is_and_nothing_else():
    # A stub passes a name on only as `X as X`, and a `__getattr__` would accept any misspelling.
    declared = {}
    for statement in ast.parse(Path(palm.__file__).with_suffix(".pyi").read_text("utf-8")).body:
        assert isinstance(statement, ast.ImportFrom)
        if statement.module is None:
            continue  # `palm.sklearn`, which `from palm import *` leaves out.
        module = import_module(f"palm.{statement.module}")
        declared |= {alias.asname: getattr(module, alias.name) for alias in statement.names}
    assert declared == {name: getattr(palm, name) for name in palm.__all__}
    with pytest.raises(AttributeError, match="Trainr"):
        _ = palm.Trainr


def test_importing_palm_imports_none_of_them():
    code = "import sys, palm; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("palm.", "paddle", "numpy"))] == []


def test_the_estimator_is_reached_from_a_bare_import():
    code = "import sys, palm; print(palm.sklearn.TextClassifier.__name__, 'paddle' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "TextClassifier",
        "False",
    ]
    assert "sklearn" not in palm.__all__
