"""The memory of an executor's Python workers. It has one for each task slot, and they stay alive between jobs.

The figures are resident sizes, which is what YARN adds up. benchmarks/executor_memory.py measures them.
"""

import math

from sparkvec.errors import SparkvecError

BUSY_WORKER_BYTES = 400 << 20  # the peak while counting, encoding, merging or exporting, with all libraries imported
IDLE_WORKER_FRACTION = 0.8  # of its peak, which a worker keeps after a task


def format_byte_size(byte_count: float) -> str:
    return f"{byte_count / 2**30:,.1f} GiB" if byte_count >= 2**30 else f"{byte_count / 2**20:,.0f} MiB"


def suggest_memory_remedy(required_bytes: int, memory_setting: str | None) -> str:
    assignment = f"spark.executor.memoryOverhead={math.ceil(required_bytes / 2**30)}g"
    return f"Set {assignment}" if memory_setting else f"Use larger machines (on a cluster, with {assignment})"


def check_worker_memory(worker_count: int, memory_bytes: int, memory_setting: str | None) -> None:
    """Raise `SparkvecError` unless an executor with `memory_bytes` for Python can run a task in every slot."""
    if (required_bytes := worker_count * BUSY_WORKER_BYTES) > memory_bytes:
        raise SparkvecError(
            f"An executor runs {worker_count} Python worker(s), which need {format_byte_size(required_bytes)} outside "
            f"the JVM, but it has {format_byte_size(memory_bytes)}. "
            f"{suggest_memory_remedy(required_bytes, memory_setting)}, or raise spark.task.cpus to run fewer workers."
        )
