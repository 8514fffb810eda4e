"""bfloat16 for tests on any x86 processor."""

import numpy as np
import pytest

from palm.kernels import bfloat16
from palm.kernels.native.processor import processor
from palm.runtime.startup import onednn


def widened(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def provide_bfloat16(monkeypatch: pytest.MonkeyPatch) -> None:
    """oneDNN imitates the instructions on AVX-512. Elsewhere it gets those values as float32."""
    if bfloat16.obstacle() is None:
        return
    if onednn() is None:
        pytest.skip("this build of Paddle has no oneDNN")
    monkeypatch.setattr(bfloat16, "obstacle", lambda: None)
    if "+avx512bw" not in processor()[2]:
        product = bfloat16._product
        monkeypatch.setattr(bfloat16, "_product", lambda *pair: product(*map(widened, pair)))
