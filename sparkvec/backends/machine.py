"""The cores and memory of this machine, within its container's limits."""

import math
import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa


def get_core_count() -> int:
    core_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        core_count = min(core_count, math.ceil(quota / period))
    return core_count


def get_memory_bytes() -> int:
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        memory_bytes = min(memory_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory_bytes


def release_memory() -> None:
    """Return freed memory to the operating system, from Arrow's allocator and from `malloc`, which NumPy uses."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()
