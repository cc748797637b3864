from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec.distributed.parameter_store import DenseStore, StoreFiles
from sparkvec.models.word2vec.spec import ModelSpec
from sparkvec.models.word2vec.subwords.feature_means import compute_feature_means, compute_word_means
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath

FEATURE_ROW_COUNT = 7
feature_lists = st.lists(st.lists(st.integers(0, FEATURE_ROW_COUNT - 1), max_size=9), min_size=1, max_size=12)


def create_store(directory, features_by_word, dim, shard_count):
    tables = {
        "ngram_indptr": np.cumsum([0, *map(len, features_by_word)]),
        "ngram_rows": np.array([row for rows in features_by_word for row in rows], np.int32),
    }
    word_count = len(features_by_word)
    spec = ModelSpec(
        word_count, dim, False, "negative", 5, 5, "random", False, 6, 1.0, feature_row_count=FEATURE_ROW_COUNT
    )
    starts = np.unique(np.arange(shard_count + 1) * word_count // shard_count).tolist()
    word_shards = [slice(*bounds) for bounds in pairwise(starts)]
    tables_file = write_arrays(StoragePath.from_uri(directory), tables)
    return DenseStore(spec, word_shards, 0, 1, StoreFiles([tables_file]))


@given(feature_lists, st.sampled_from([1, 16, 100]), st.integers(1, 12), st.booleans())
def test_means_match_reference_bitwise_for_any_chunks(tmp_path, features_by_word, dim, shard_count, is_by_word):
    store = create_store(tmp_path, features_by_word, dim, shard_count)
    links = [(word, row) for word, rows in enumerate(features_by_word) for row in rows]
    compute_means, source_name, target_name = compute_word_means, "ngram", "input"
    if not is_by_word:
        compute_means, source_name, target_name = compute_feature_means, "input", "ngram"
        links = [link[::-1] for link in links]
    source = np.random.default_rng(0).standard_normal((store.spec.row_counts[source_name], dim), np.float32)
    sums, counts = (np.zeros((store.spec.row_counts[target_name], width), np.float32) for width in (dim, 1))
    for target_row, source_row in sorted(links):
        sums[target_row] += source[source_row]
        counts[target_row] += 1

    def read_shard(index):
        return source[store.get_shard_rows(source_name, index)]

    indices = range(len(store.word_shards))
    for chunk_size in (1, 2, len(indices)):
        chunks = (indices[start : start + chunk_size] for start in indices[::chunk_size])
        means = [shard for chunk in chunks for shard in compute_means(store, read_shard, chunk)]
        np.testing.assert_array_equal(np.concatenate(means), sums / np.maximum(counts, 1))
