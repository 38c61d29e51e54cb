import os

import pytest

from stepwell_llvm.cores import thread_count

V1 = {"cpu/job/cpu.cfs_period_us": "100000\n", "cpu/job/cpu.cfs_quota_us": "300000\n"}
CASES = [
    ("0::/a/b\n", {}, 8),
    ("0::/a/b\n", {"a/b/cpu.max": "max 100000\n"}, 8),
    ("0::/a/b\n", {"a/b/cpu.max": "600000 100000\n", "a/cpu.max": "150000 100000\n"}, 2),
    ("0::/a/b\n", {"a/b/cpu.max": "6400000 100000\n"}, 8),
    ("0::/seen/from/the/host\n", {"cpu.max": "5000 100000\n"}, 1),
    ("3:cpuset:/\n2:cpu,cpuacct:/job\n", V1, 3),
    ("3:cpuset:/job\n2:cpu,cpuacct:/\n", V1, 8),
    ("2:cpu:/job\n", V1 | {"cpu/job/cpu.cfs_quota_us": "-1\n"}, 8),
]


@pytest.mark.parametrize(("groups", "files", "expected"), CASES)
def test_the_affinity_and_each_quota_limit_the_count(
    tmp_path, monkeypatch, groups, files, expected
):
    monkeypatch.delenv("STEPWELL_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert thread_count(tmp_path) == expected
    monkeypatch.setenv("STEPWELL_NUM_THREADS", "12")
    assert thread_count(tmp_path) == 12
