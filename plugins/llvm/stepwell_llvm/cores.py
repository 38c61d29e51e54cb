"""How many threads this process should run."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from stepwell import ConfigError

MOST_THREADS = 1024
AFFINITY_BYTES = MOST_THREADS // 8


def thread_count(root: Path = Path("/")) -> int:
    if given := os.environ.get("STEPWELL_NUM_THREADS"):
        if not (given.isdecimal() and len(given) < 9 and 1 <= int(given) <= MOST_THREADS):
            cause = f"STEPWELL_NUM_THREADS must be from 1 to {MOST_THREADS}, not {given!r}"
            raise ConfigError(cause)
        return int(given)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS, *map(math.ceil, _quotas(root)))


def _quotas(root: Path) -> Iterator[float]:
    """In cores, the limit of each control group that the process is in, from the inmost out.

    A container may see its own group mounted as the top one, which the walk reaches too.
    """
    mount = root / "sys/fs/cgroup"
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        inmost = PurePosixPath(group.lstrip("/"))
        for each in (inmost, *inmost.parents):
            folder = mount / ("cpu" if controllers else "") / each
            match " ".join(_text(folder / name) for name in files).split():
                case [quota, period] if quota.isdecimal() and int(quota):
                    yield int(quota) / int(period)


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
