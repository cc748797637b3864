from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.models.word2vec.kernels.batch_trainer import ModelSpec
from sparkvec.models.word2vec.subwords.ngram_means import compute_ngram_means, compute_word_means
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath

NGRAM_ROW_COUNT = 7
ngram_lists = st.lists(st.lists(st.integers(0, NGRAM_ROW_COUNT - 1), max_size=9), min_size=1, max_size=12)


def create_config(directory, ngrams_by_word, dim, block_count):
    tables = {
        "ngram_indptr": np.cumsum([0, *map(len, ngrams_by_word)]),
        "ngram_rows": np.array([row for rows in ngrams_by_word for row in rows], np.int32),
    }
    word_count = len(ngrams_by_word)
    spec = ModelSpec(word_count, dim, False, "negative", 5, 5, "random", False, 6, 1.0, ngram_row_count=NGRAM_ROW_COUNT)
    starts = np.unique(np.arange(block_count + 1) * word_count // block_count).tolist()
    row_blocks = [slice(*bounds) for bounds in pairwise(starts)]
    tables_file = write_arrays(StoragePath.from_uri(directory), tables)
    return Word2VecTaskConfig(spec, None, tables_file, 0, 1, 0, 1, None, row_blocks, [])


@given(ngram_lists, st.sampled_from([1, 16, 100]), st.integers(1, 12), st.booleans())
def test_means_match_reference_bitwise_for_any_chunks(tmp_path, ngrams_by_word, dim, block_count, is_by_word):
    config = create_config(tmp_path, ngrams_by_word, dim, block_count)
    links = [(word, row) for word, rows in enumerate(ngrams_by_word) for row in rows]
    compute_means, source_name, target_name = compute_word_means, "ngram", "input"
    if not is_by_word:
        compute_means, source_name, target_name = compute_ngram_means, "input", "ngram"
        links = [link[::-1] for link in links]
    source = np.random.default_rng(0).standard_normal((config.spec.row_counts[source_name], dim), np.float32)
    sums, counts = (np.zeros((config.spec.row_counts[target_name], width), np.float32) for width in (dim, 1))
    for target_row, source_row in sorted(links):
        sums[target_row] += source[source_row]
        counts[target_row] += 1

    def read_block(index):
        return source[config.get_block_rows(source_name, index)]

    indices = range(len(config.row_blocks))
    for chunk_size in (1, 2, len(indices)):
        chunks = (indices[start : start + chunk_size] for start in indices[::chunk_size])
        means = [block for chunk in chunks for block in compute_means(config, read_block, chunk)]
        np.testing.assert_array_equal(np.concatenate(means), sums / np.maximum(counts, 1))
