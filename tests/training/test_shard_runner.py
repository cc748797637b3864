from hypothesis import given
from hypothesis import strategies as st

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.training.shard_runner import ShardRunner


@given(st.lists(st.integers(0, 50), max_size=30), st.integers(0, 400))
def test_map_chunks_covers_shards_in_order_within_chunk_bytes(shard_sizes, chunk_bytes):
    chunks = ShardRunner(InProcessBackend(), chunk_bytes).map_chunks(lambda indices: [indices], shard_sizes)
    assert [index for chunk in chunks for index in chunk] == list(range(len(shard_sizes)))
    assert all(len(chunk) == 1 or sum(shard_sizes[index] for index in chunk) <= chunk_bytes for chunk in chunks)
