import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkvec.models.glove import tasks
from sparkvec.models.glove.partitioning import choose_partitioning
from sparkvec.models.glove.tasks import GloveTaskConfig, SubmatrixScheduler
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath


@settings(max_examples=25)
@given(st.lists(st.integers(0, 6), max_size=8), st.integers(1, 7), st.integers(1, 8))
def test_iter_submatrices_gives_each_strip_its_diagonals_in_order(shifts, strip_count, thread_count):
    scheduler = SubmatrixScheduler(shifts, strip_count, thread_count)
    word_logs = [[] for _ in range(strip_count)]
    context_logs = [[] for _ in range(strip_count)]

    def log_submatrices(thread_index):
        for diagonal_index, word_strip, context_strip in scheduler.iter_submatrices(thread_index):
            time.sleep(1e-4 if thread_index == 0 else 0)  # the other threads would otherwise rarely wait
            word_logs[word_strip].append((context_strip - word_strip) % strip_count)
            context_logs[context_strip].append(diagonal_index)

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(log_submatrices, range(thread_count)))
    assert word_logs == [[shift % strip_count for shift in shifts]] * strip_count
    assert context_logs == [list(range(len(shifts)))] * strip_count


def test_abort_on_error_releases_waiting_threads():
    scheduler = SubmatrixScheduler([0, 1, 2], 3, 3)

    def run_submatrices(thread_index):
        with scheduler.abort_on_error():
            for _ in scheduler.iter_submatrices(thread_index):
                if thread_index == 1:
                    raise OSError("unreadable submatrix")

    with ThreadPoolExecutor(3) as pool, pytest.raises(OSError, match="unreadable submatrix"):
        list(pool.map(run_submatrices, range(3)))


@given(st.integers(1, 5), st.integers(0, 29), st.integers(1, 30))
def test_exported_rows_span_partitions_and_chunks(tmp_path, monkeypatch, partition_count, start, row_count):
    monkeypatch.setattr(tasks, "ROWS_PER_CHUNK", 4)
    matrix = np.arange(60, dtype=np.float32).reshape(30, 2)
    files = []
    for partition in range(partition_count):
        rows = matrix[partition::partition_count]
        chunks = {f"rows_{offset // 4}": rows[offset : offset + 4] for offset in range(0, len(rows), 4)}
        files.append(write_arrays(StoragePath.from_uri(tmp_path), chunks))
    config = GloveTaskConfig(choose_partitioning(30, 1, 2, partition_count, 1), [], 2, 0.1, 10, 0, (files, files))
    ids = slice(start, min(start + row_count, 30))
    np.testing.assert_array_equal(list(config.read_shard([ids], True, 0)), [2 * matrix[ids], matrix[ids]])
