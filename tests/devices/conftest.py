import ctypes
import os
import shutil
from pathlib import Path

import pytest

PLENTY = 1 << 40


@pytest.fixture(scope="session")
def library():
    if not shutil.which("g++"):
        pytest.skip("the stand-in device is built with g++, which is not on PATH")
    path = Path(os.environ.get("CUSTOM_DEVICE_ROOT", ""), "stand_in.so")
    if not path.is_file():
        pytest.skip("run these with `python -m tests.devices`, which builds the stand-in device")
    return ctypes.CDLL(str(path))


@pytest.fixture
def stand_in(library):
    """Its first card is in use when a test starts."""
    from palm import runtime

    return runtime.set_device("standin:0")


@pytest.fixture
def allow(library, stand_in):
    """Caps the device at so many more bytes, and gives the most added since the last call."""
    from palm.runtime.devices import release_memory

    library.stand_in_allow.argtypes = [ctypes.c_size_t]
    library.stand_in_allow.restype = ctypes.c_size_t

    def cap(size=PLENTY):
        release_memory()
        return library.stand_in_allow(size)

    yield cap
    cap()
