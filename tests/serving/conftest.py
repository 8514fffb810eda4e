import pytest

import palm
from tests.serving.running import STORED


@pytest.fixture(autouse=True)
def _no_key(monkeypatch):
    monkeypatch.delenv("PALM_API_KEY", raising=False)


@pytest.fixture
def stored():
    """A bundle of the heads intent (which abstains), slots, facts, meaning, tree, moods, same."""
    return palm.load(STORED / "v2" / "onnx")
