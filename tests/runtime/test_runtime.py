import json
import os
import subprocess
import sys
from unittest.mock import Mock, call

import pytest

from palm import runtime
from palm.config import machine
from palm.errors import PalmError
from palm.kernels import choose_kernels
from palm.runtime import paddle
from palm.runtime.startup import openmp


def python(code, **settings):
    tuned = ("MKL_DEBUG_CPU_TYPE", "KMP_BLOCKTIME", "OMP_WAIT_POLICY")
    environment = {name: value for name, value in os.environ.items() if name not in tuned}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment | settings, capture_output=True, text=True)


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


SIBLINGS = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"sys/fs/cgroup/cpu.max": "6400000 100000"}, 8),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "300000 100000"}, 3),
        ({f"sys/fs/cgroup/cpu/cpu.cfs_{k}_us": v for k, v in (("quota", "4"), ("period", "1"))}, 4),
        (
            {f"sys/fs/cgroup/cpu/cpu.cfs_{k}_us": v for k, v in (("quota", "-1"), ("period", "1"))},
            8,
        ),
        ({SIBLINGS.format(n): f"{n % 4},{n % 4 + 4}\n" for n in range(8)}, 4),
    ],
)
def test_cores_follow_affinity_and_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert machine.usable_cores(tree(tmp_path, files)) == cores


AVX512 = "avx512f avx512cd avx512bw avx512dq avx512vl"


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        ("vendor_id : AuthenticAMD\nflags : sse fma avx2\n", 5),
        ("vendor_id : AuthenticAMD\nflags : fma avx2 avx512f avx512cd\n", 5),
        (f"vendor_id : AuthenticAMD\nflags : fma avx2 {AVX512}\n", 7),
        ("vendor_id : AuthenticAMD\nflags : sse avx\n", None),
        (f"vendor_id : GenuineIntel\nflags : sse fma avx2 {AVX512}\n", None),
        ("Features : fp asimd\n", None),
    ],
)
def test_only_amd_is_told_its_instructions(tmp_path, described, expected):
    assert machine.amd_code_path(tree(tmp_path, {"proc/cpuinfo": described})) == expected


def test_threads_come_from_the_caller_the_environment_or_the_machine(monkeypatch):
    before = runtime.threads()
    try:
        monkeypatch.setenv("PALM_THREADS", "3")
        assert runtime.set_threads(None) == runtime.threads() == 3
        assert runtime.set_threads(5) == 5
        if openmp():
            assert openmp().omp_get_max_threads() == 5
        monkeypatch.delenv("PALM_THREADS")
        assert runtime.set_threads(None) == machine.usable_cores()
    finally:
        runtime.set_threads(before)


@pytest.mark.parametrize("asked", ["0", "-2", "many", "1.5", "5000"])
def test_a_bad_thread_count(monkeypatch, asked):
    monkeypatch.setenv("PALM_THREADS", asked)
    with pytest.raises(PalmError, match=f"PALM_THREADS is '{asked}'"):
        runtime.set_threads(None)


def test_seeds_repeat_and_differ_by_every_part():
    def draw(*parts):
        runtime.seed(*parts)
        return tuple(paddle.rand([4]).tolist())

    assert draw(1, 2) == draw(1, 2)
    assert len({draw(1, 2), draw(2, 1), draw(1, 2, 0), draw(12), draw(1, 2 + 2**64)}) == 5


def test_devices():
    assert runtime.set_device("cpu") == "cpu"
    assert runtime.on_cpu()
    with pytest.raises(PalmError, match="is not there"):
        runtime.set_device("gpu:99")
    with pytest.raises(PalmError, match="is unknown"):
        runtime.set_device("cuda")
    with pytest.raises(PalmError, match="needs its plug-in for Paddle.* Use one of: auto, cpu"):
        runtime.set_device("nothing:1")
    with pytest.raises(PalmError, match="needs its plug-in"):
        runtime.set_device("npu:1")
    for typed, meant in {"GPU": "gpu", "gpu0": "gpu", "CPU": "cpu", "atuo": "auto"}.items():
        with pytest.raises(PalmError, match=f"is unknown. Did you mean '{meant}'"):
            runtime.set_device(typed)


@pytest.mark.parametrize(
    ("device", "calls"),
    [
        ("cpu", []),
        ("gpu:1", [call.enable_use_gpu(256, 1)]),
        ("xpu:1", [call.enable_xpu(), call.set_xpu_device_id(1), call.switch_ir_optim(False)]),
        ("npu:1", [call.enable_custom_device("npu", 1)]),
    ],
)
def test_paddle_inference_is_sent_to_the_device(monkeypatch, device, calls):
    config = Mock(spec=runtime.paddle.inference.Config)
    monkeypatch.setattr(runtime.paddle, "get_device", lambda: device)
    runtime.place_inference(config)
    assert config.mock_calls == calls


def test_without_paddle_the_message_says_what_to_install():
    done = python("import sys; sys.modules['paddle'] = None; import palm.runtime")
    assert "PalmError" in done.stderr
    assert "pip install paddlepaddle" in done.stderr


def test_starting_is_quiet_and_leaves_the_users_settings():
    choose_kernels("fused")
    done = python(
        "import logging, os, signal, sys, palm.kernels\n"
        "name = palm.kernels.choose_kernels().name\n"
        "print(name, 'numba' in sys.modules, logging.root.handlers, logging.root.level)\n"
        "print(os.environ['MKL_DEBUG_CPU_TYPE'], flush=True)\n"
        "signal.raise_signal(signal.SIGTERM)",
        MKL_DEBUG_CPU_TYPE="1",
    )
    assert (done.stdout, done.stderr, done.returncode) == ("fused False [] 30\n1\n", "", -15)


@pytest.mark.skipif(not openmp(), reason="this build of Paddle has no MKL")
def test_the_settings_take_hold_when_paddle_was_imported_first():
    done = python(
        "import paddle\n"
        "from palm.runtime.startup import mkl_code_path, openmp\n"
        "paddle.ones([9, 9]) @ paddle.ones([9, 9])\n"
        "print([openmp().kmp_get_blocktime(), openmp().omp_get_max_threads(), mkl_code_path()])",
        PALM_THREADS="2",
    )
    spin, threads, code_path = json.loads(done.stdout)
    assert (spin, threads) == (1, 2)
    assert machine.amd_code_path() in (None, code_path)
    assert "slower" not in done.stderr


@pytest.mark.skipif(not machine.amd_code_path(), reason="MKL is slow only on AMD")
def test_coming_too_late_for_mkl_is_said():
    done = python("import paddle; paddle.ones([9, 9]) @ paddle.ones([9, 9]); import palm.runtime")
    assert f"MKL_DEBUG_CPU_TYPE={machine.amd_code_path()}" in done.stderr


def test_embeddings_are_made_deterministic_before_paddle_loads(tmp_path):
    flag = "FLAGS_embedding_deterministic"
    (tmp_path / "paddle.py").write_text(f"import os; print(os.environ['{flag}']); os.sys.exit()")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import palm.runtime"
    assert python(f"import os; os.environ.pop('{flag}', 0); {code}").stdout == "1\n"
    assert python(code, **{flag: "0"}).stdout == "0\n"
