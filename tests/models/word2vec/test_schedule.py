from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.corpus.encoding import Shard
from sparkvec.models.word2vec import schedule as schedule_module
from sparkvec.models.word2vec.round_starts import compute_round_starts
from sparkvec.models.word2vec.schedule import Schedule
from sparkvec.numerics.layout import TOKENS_PER_BLOCK
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath


@given(st.lists(st.integers(1, 150), min_size=1, max_size=3), st.integers(1, 3), st.integers(1, 5), st.integers(1, 7))
def test_schedule_visits_each_block_once_per_epoch_with_monotonic_steps(
    tmp_path, monkeypatch, shard_sizes, epoch_count, replica_count, round_count
):
    monkeypatch.setattr(schedule_module, "BLOCKS_PER_BUFFER", 40)
    block_ids = np.split(np.arange(sum(shard_sizes), dtype=np.int32), np.cumsum(shard_sizes)[:-1])
    shards = [
        Shard(
            write_arrays(
                StoragePath.from_uri(tmp_path), {"blocks": ids.repeat(TOKENS_PER_BLOCK).reshape(-1, TOKENS_PER_BLOCK)}
            ),
            len(ids),
        )
        for ids in block_ids
    ]
    schedule, visit_counts = Schedule(shards, epoch_count, replica_count, seed=1), Counter()
    half_visit_counts = Counter()
    starts = compute_round_starts(
        schedule.block_count,
        epoch_count,
        round_count,
        0,
        is_increasing=True,
        has_working_sets=False,
        is_epoch_aligned=False,
    )
    for replica_index in range(replica_count):
        global_steps = []
        for steps in map(range, starts, starts[1:], strict=False):
            for buffer in schedule.iter_buffers(steps, replica_index):
                visit_counts.update((buffer.epoch, block) for block in buffer.blocks[buffer.order, 0].tolist())
                global_steps += [buffer.get_global_step(0), buffer.get_global_step(len(buffer.order))]
            for buffer in (buffer for half in (0, 1) for buffer in schedule.read_buffers(steps, replica_index, half)):
                half_visit_counts.update((buffer.epoch, block) for block in buffer.blocks[:, 0].tolist())
        assert (np.diff([0, *global_steps, schedule.total_steps]) > -1e-6).all()
    assert visit_counts == half_visit_counts == Counter(np.ndindex(epoch_count, sum(shard_sizes)))
