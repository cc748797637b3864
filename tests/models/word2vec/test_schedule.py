from collections import Counter
from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec import schedule as schedule_module
from sparkvec.models.word2vec.schedule import MAX_GROWING_ROUND_COUNT, Schedule, prefetch_buffers


class GeneratedBlocks(NamedTuple):
    """A `BlockSource` without files. Each block holds its epoch and its index in the source."""

    block_counts: list[int]

    def read_blocks(self, epoch, ranges):
        assert all(start + count <= self.block_counts[index] for index, start, count in ranges)
        offsets = np.cumsum([0, *self.block_counts])
        return np.array([[epoch, offsets[index] + start + k] for index, start, count in ranges for k in range(count)])


def create_schedule(block_counts, epoch_count, replica_count):
    return Schedule(GeneratedBlocks(block_counts), epoch_count, replica_count, seed=1, rate=0.025)


@given(st.lists(st.integers(1, 150), min_size=1, max_size=3), st.integers(1, 3), st.integers(1, 5), st.integers(1, 7))
def test_schedule_visits_each_block_once_per_epoch_with_monotonic_steps(
    monkeypatch, block_counts, epoch_count, replica_count, round_count
):
    monkeypatch.setattr(schedule_module, "BLOCKS_PER_BUFFER", 40)
    schedule = create_schedule(block_counts, epoch_count, replica_count)
    starts = create_schedule(block_counts, epoch_count, 0).compute_round_starts(round_count, round_count, False)
    visit_counts = Counter()
    half_visit_counts = Counter()
    for replica_index in range(replica_count):
        global_steps = []
        for steps in map(range, starts, starts[1:], strict=False):
            for buffer in prefetch_buffers(schedule.read_buffers(steps, replica_index)):
                assert (buffer.blocks[:, 0] == buffer.epoch).all()
                visit_counts.update(map(tuple, buffer.blocks[buffer.order].tolist()))
                global_steps += [buffer.get_global_step(0), buffer.get_global_step(len(buffer.order))]
            for buffer in (buffer for half in (0, 1) for buffer in schedule.read_buffers(steps, replica_index, half)):
                half_visit_counts.update(map(tuple, buffer.blocks.tolist()))
        assert (np.diff([0, *global_steps, schedule.total_steps]) > -1e-6).all()
    assert visit_counts == half_visit_counts == Counter(np.ndindex(epoch_count, sum(block_counts)))


@given(st.integers(1, 5000), st.integers(1, 12), st.integers(0, 80), st.integers(1, 9), st.sampled_from([0, 24, 100]))
def test_compute_round_starts_includes_each_epoch_end(
    block_count, epoch_count, extra_round_count, replica_count, growing_round_count
):
    round_count = epoch_count + extra_round_count
    schedule = create_schedule([block_count], epoch_count, replica_count)
    starts = schedule.compute_round_starts(round_count, growing_round_count, is_epoch_aligned=True)
    assert len(starts) == round_count + 1 and starts == sorted(starts)
    assert starts[-1] == epoch_count * block_count
    assert set(range(0, starts[-1], block_count)) <= set(starts)


def test_compute_round_starts_stops_growing_after_growing_round_count():
    schedule = create_schedule([10**6], 1, 2)
    growing, limited = (
        np.diff(schedule.compute_round_starts(100, count, False)) for count in (100, MAX_GROWING_ROUND_COUNT)
    )
    assert (np.diff(growing) > 0).all()
    assert np.ptp(limited[MAX_GROWING_ROUND_COUNT:]) <= 1 and limited.max() < 0.6 * growing.max()
