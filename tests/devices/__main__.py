"""Build the stand-in device and run the tests that need it: python -m tests.devices [pytest flags].

Paddle finds a device only as it is imported, so these tests have a process of their own.
"""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).parent


def build(folder):
    """The variables with which Paddle loads the device. Without g++, none, and the tests skip."""
    if not shutil.which("g++"):
        return {}
    paddle = Path(find_spec("paddle").origin).parent
    command = ["g++", "-O1", "-std=c++17", "-shared", "-fPIC", f"-I{paddle / 'include'}"]
    command += ["-DPADDLE_WITH_CUSTOM_DEVICE", HERE / "stand_in.cc", paddle / "libs/libphi_core.so"]
    subprocess.run([*command, "-o", folder / "stand_in.so"], check=True)
    # Strided views would need a `contiguous` kernel on the device.
    return {"CUSTOM_DEVICE_ROOT": str(folder), "FLAGS_use_stride_kernel": "0"}


with TemporaryDirectory() as scratch:
    command = [sys.executable, "-m", "pytest", "-m", "device", HERE, *sys.argv[1:]]
    sys.exit(subprocess.run(command, env=os.environ | build(Path(scratch))).returncode)
