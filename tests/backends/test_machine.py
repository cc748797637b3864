import os

import pytest

from sparkvec.backends import machine

CORE_COUNT = 64
MEMORY_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
V1_MEMBERSHIP = "5:cpuset:/other\n4:memory:/slurm/job\n3:cpu,cpuacct:/slurm/job\n0::/\n"
V1_UNLIMITED_BYTES = 9223372036854771712


def create_v1_files(cgroup, quota, memory_bytes):
    return {
        f"cpu/{cgroup}/cpu.cfs_quota_us": quota,
        f"cpu/{cgroup}/cpu.cfs_period_us": 100,
        f"memory/{cgroup}/memory.limit_in_bytes": memory_bytes,
    }


def create_v2_files(cgroup, quota, memory_bytes):
    return {f"{cgroup}/cpu.max": f"{quota} 100", f"{cgroup}/memory.max": memory_bytes}


CASES = {
    "no-cgroups": (None, {}, (CORE_COUNT, MEMORY_BYTES)),
    "v1-unlimited": (V1_MEMBERSHIP, create_v1_files("slurm/job", -1, V1_UNLIMITED_BYTES), (CORE_COUNT, MEMORY_BYTES)),
    "v1-nested": (V1_MEMBERSHIP, create_v1_files("slurm/job", 250, 900) | create_v1_files("other", 1, 1), (3, 900)),
    "v1-ancestor": (V1_MEMBERSHIP, create_v1_files("slurm/job", -1, 900) | create_v1_files("slurm", 50, 80), (1, 80)),
    "v1-container": (V1_MEMBERSHIP, create_v1_files(".", 200, 900), (2, 900)),
    "v2-unlimited": ("0::/a\n", create_v2_files("a", "max", "max"), (CORE_COUNT, MEMORY_BYTES)),
    "v2-nested": ("0::/a/b:c\n", create_v2_files("a/b:c", 250, 900) | create_v2_files("a/d", 1, 1), (3, 900)),
    "v2-ancestor": ("0::/a/b\n", create_v2_files("a/b", "max", 900) | create_v2_files("a", 400, 80), (4, 80)),
    "v2-container": ("0::/\n", create_v2_files(".", 200, 900), (2, 900)),
    "v2-throttled": ("0::/a\n", create_v2_files("a", "max", 900) | {"a/memory.high": 80}, (CORE_COUNT, 80)),
}


@pytest.mark.parametrize(("membership", "files", "expected"), CASES.values(), ids=CASES)
def test_resources_respect_cgroup_limits(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: CORE_COUNT)
    if membership:
        (tmp_path / "membership").write_text(membership)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (machine.get_core_count(), machine.get_memory_bytes()) == expected
