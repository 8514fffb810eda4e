"""What this process may use of the machine that it runs on. No Paddle."""

import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from palm.errors import PalmError

MAX_THREADS = 1024


def worker_count() -> int:
    """How many processes a launcher has started to train together, this one included."""
    return int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))


def thread_count(count: int | None = None) -> int:
    """The checked count. None means PALM_THREADS, or else every usable core."""
    name, asked = "threads", str(count)
    if count is None:
        name, asked = "PALM_THREADS", os.environ.get("PALM_THREADS") or str(usable_cores())
    if not re.fullmatch(r"[0-9]{1,4}", asked.strip()) or not 1 <= int(asked) <= MAX_THREADS:
        raise PalmError(f"{name} is {asked!r}. Give a whole number from 1 to {MAX_THREADS}.")
    return int(asked)


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores in the CPU affinity, or the container's quota if that is less."""
    if hasattr(os, "sched_getaffinity"):
        cores = len({_core_of(cpu, root) for cpu in os.sched_getaffinity(0)})
    else:
        cores = os.cpu_count() or 1
    # Rounded down: threads that overdraw a quota are all stopped until its next period.
    return max(1, min([cores, *map(math.floor, _quotas(root))]))


def amd_code_path(root: Path = Path("/")) -> int | None:
    """MKL's number for the widest instructions of an AMD processor: 5 is AVX2, and 7 AVX-512."""
    words = set(_read(root / "proc/cpuinfo").partition("\n\n")[0].split())
    if not {"AuthenticAMD", "avx2", "fma"} <= words:
        return None
    return 7 if {f"avx512{part}" for part in ("f", "cd", "bw", "dq", "vl")} <= words else 5


def processor_name() -> str:
    named = re.search(r"model name\s*: (.+)", _read(Path("/proc/cpuinfo")))
    return named[1] if named else platform.machine()


def _core_of(cpu: int, root: Path) -> str:
    """Hyperthreads of one core share its arithmetic units, so they count once."""
    siblings = root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
    return _read(siblings).strip() or str(cpu)


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, of this process's control groups (v1 or v2) and of those above them."""
    groups = [line.split(":", 2)[-1] for line in _read(root / "proc/self/cgroup").splitlines()]
    for group in {Path(group.lstrip("/")) for group in ["", *groups]}:
        for level in (group, *group.parents):
            v2, v1 = root / "sys/fs/cgroup" / level, root / "sys/fs/cgroup/cpu" / level
            v1_limit = f"{_read(v1 / 'cpu.cfs_quota_us')} {_read(v1 / 'cpu.cfs_period_us')}"
            for limit in (_read(v2 / "cpu.max"), v1_limit):
                with suppress(ValueError):  # No such file, or "max".
                    quota, period = map(int, limit.split())
                    if quota > 0 and period > 0:
                        yield quota / period


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
