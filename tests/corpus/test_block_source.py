import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.corpus.block_source import BlockRange, EncodedCorpus
from sparkvec.numerics.layout import TOKENS_PER_BLOCK
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath

block_ranges = st.builds(BlockRange, st.integers(0, 2), st.integers(0, 4), st.integers(1, 4))


@given(st.lists(block_ranges, min_size=1, max_size=8), st.integers(0, 3))
def test_encoded_corpus_reads_ranges_in_order_in_any_epoch(tmp_path, ranges, epoch):
    shards = np.arange(3 * 8 * TOKENS_PER_BLOCK, dtype=np.int32).reshape(3, 8, -1)
    files = [write_arrays(StoragePath.from_uri(tmp_path), {"blocks": blocks}) for blocks in shards]
    expected = np.concatenate([shards[index, start : start + count] for index, start, count in ranges])
    np.testing.assert_array_equal(EncodedCorpus(files, [8] * 3).read_blocks(epoch, ranges), expected)
