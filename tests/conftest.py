import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "palm",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("palm")

# Tiny models gain nothing from threads, and the tests run in several processes.
os.environ.setdefault("PALM_THREADS", "1")
# Equivalences hold to float32's rounding, so `precision: auto` must mean that on any processor.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE")
# Some tests import ONNX Runtime themselves.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def pytest_collection_finish():
    # Or each full garbage collection would walk every imported module and collected test.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_data_cache(tmp_path_factory):
    os.environ["PALM_DATA_CACHE"] = str(tmp_path_factory.mktemp("data-cache"))


def _folder_from(setting, what):
    folder = os.environ.get(setting)
    if not folder or not Path(folder).is_dir():
        pytest.skip(f"set {setting} to the folder of {what}")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def public_data():
    return _folder_from("PALM_DATA", "the public data sets")


@pytest.fixture(scope="session")
def golden():
    return _folder_from("PALM_GOLDEN", "PaddlePALM's saved weights and outputs")


@pytest.fixture
def small_jobs(monkeypatch):
    """Gives the defaults of small jobs to the tiny encoder too."""
    monkeypatch.setattr("palm.training.small_jobs._MOST_RATE", 1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The run folder of `tiny.job`, trained until it is right, with its data files beside it."""
    import palm
    from tests import tiny

    folder = tmp_path_factory.mktemp("trained")
    # Too many rows to learn by heart, so that it learns the rules.
    tiny.write_rows(folder / "train.jsonl", tiny.rows(640, seed=0))
    tiny.write_rows(folder / "moods.jsonl", tiny.rows(320, seed=3))
    job = tiny.job(
        folder, epochs=2, batch_size=16, learning_rate=5e-3, average={"type": "ema", "decay": 0.8}
    )
    job["backbone"] |= {"dropout": 0.0}
    palm.train(job)
    return folder / "run"
