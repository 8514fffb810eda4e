import pytest

from palm import runtime
from palm.kernels.fused import FusedKernels
from palm.kernels.plain import PlainKernels


@pytest.fixture(scope="session")
def fused():
    return FusedKernels()


@pytest.fixture(scope="session")
def plain():
    return PlainKernels()


@pytest.fixture
def set_threads():
    before = runtime.threads()
    yield runtime.set_threads
    runtime.set_threads(before)
