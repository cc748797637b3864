"""The cores and memory of this machine, within the limits of this process's cgroups."""

import math
import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def _list_cgroup_directories(controller: str) -> set[Path]:
    """The directories of this process's v1 and v2 cgroups and of their ancestors, whose limits all apply.

    Some may not exist: a container can have its own cgroup mounted as the root of the hierarchy.
    """
    directories = {_CGROUP_ROOT}
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # v2 lists no controllers
                mount_point = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
                cgroup = Path(path.lstrip("/"))
                directories.update(mount_point / ancestor for ancestor in (cgroup, *cgroup.parents))
    return directories


def _read_limits(directory: Path, *file_names: str) -> list[int]:
    """The positive integers in those of the files that exist. An unlimited value is `max` or -1."""
    fields = []
    for file_name in file_names:
        with suppress(OSError):
            fields += (directory / file_name).read_text().split()
    return [int(field) for field in fields if field.isdecimal()]


def get_core_count() -> int:
    core_count = os.process_cpu_count() or 1
    for directory in _list_cgroup_directories("cpu"):
        match _read_limits(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                core_count = min(core_count, math.ceil(quota / period))
    return core_count


def get_memory_bytes() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for directory in _list_cgroup_directories("memory"):
        limits += _read_limits(directory, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def release_memory() -> None:
    """Return freed memory to the operating system, from Arrow's allocator and from `malloc`, which NumPy uses."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()
