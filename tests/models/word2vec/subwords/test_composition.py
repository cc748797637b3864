import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec.subwords.composition import (
    ComposedRows,
    FeatureTables,
    SubwordMatrices,
    compose_rows,
    distribute_deltas,
)
from sparkvec.numerics.layout import allocate_aligned_matrix

FEATURE_ROW_COUNT = 7
feature_lists = st.lists(st.lists(st.integers(0, FEATURE_ROW_COUNT - 1), max_size=9), min_size=1, max_size=8)
dims = st.sampled_from([1, 16, 100])


def create_inputs(features_by_word, dim):
    """The tables, the matrices, and the number of times that each word has each feature."""
    rng, word_count = np.random.default_rng(0), len(features_by_word)
    tables = FeatureTables(
        np.cumsum([0, *map(len, features_by_word)]),
        np.array([row for rows in features_by_word for row in rows], np.int32),
        rng.random(word_count, np.float32),
        rng.random(FEATURE_ROW_COUNT, np.float32),
    )
    row_counts = (word_count, FEATURE_ROW_COUNT, word_count, word_count)
    matrices = SubwordMatrices(*(allocate_aligned_matrix(row_count, dim) for row_count in row_counts))
    for matrix in matrices:
        matrix[:, :dim] = rng.normal(size=(len(matrix), dim))
    incidence = np.array([np.bincount(np.array(rows, int), minlength=FEATURE_ROW_COUNT) for rows in features_by_word])
    return tables, matrices, incidence


def compute_feature_means(incidence, features):
    return incidence @ features / np.maximum(incidence.sum(1, keepdims=True), 1)


@given(feature_lists, dims)
def test_compose_rows_matches_reference(features_by_word, dim):
    tables, matrices, incidence = create_inputs(features_by_word, dim)
    words, features, composed, bases = expected = tuple(map(np.copy, matrices))
    word_ids = np.arange(0, len(words), 2, dtype=np.int32)
    new_bases = (words + compute_feature_means(incidence, features))[word_ids]
    composed[word_ids] += new_bases - bases[word_ids]
    bases[word_ids] = new_bases
    compose_rows(word_ids, tables, matrices)
    np.testing.assert_allclose(np.concatenate(matrices), np.concatenate(expected), atol=1e-5)


@given(feature_lists, dims)
def test_distribute_deltas_matches_reference_and_is_idempotent(features_by_word, dim):
    tables, matrices, incidence = create_inputs(features_by_word, dim)
    words, features, composed, bases = expected = tuple(map(np.copy, matrices))
    word_ids = np.arange(0, len(words), 2, dtype=np.int32)
    deltas = (composed - bases)[word_ids]
    words[word_ids] += tables.word_step_scales[word_ids, None] * deltas
    features += tables.feature_step_scales[:, None] * (incidence[word_ids].T @ deltas)
    bases[word_ids] = composed[word_ids]
    for _ in range(2):
        distribute_deltas(word_ids, tables, matrices)
        np.testing.assert_allclose(np.concatenate(matrices), np.concatenate(expected), atol=1e-4)


def test_use_words_distributes_each_update_once_when_batches_overlap():
    tables = FeatureTables(np.arange(4), np.arange(3, dtype=np.int32), *np.full((2, 3), 0.5, np.float32))
    matrices = SubwordMatrices(*(allocate_aligned_matrix(3, 16) for _ in range(4)))
    matrices.words[:] = 10
    rows = ComposedRows(tables, matrices, 2)
    assert (matrices.composed == 10).all()
    first, second, third = (
        rows.use_words(np.array(word_ids, np.int32), thread_index)
        for thread_index, word_ids in enumerate([[1, 0, 1], [2, 1], [0]])
    )
    for batch in (first, second, third):
        batch.__enter__()
    matrices.composed[:] += 2
    second.__exit__(None, None, None)
    assert matrices.features[:, 0].tolist() == [0, 0, 1]  # words 0 and 1 are left to their claimant
    first.__exit__(None, None, None)
    matrices.composed[0] += 4
    third.__exit__(None, None, None)
    assert matrices.features[:, 0].tolist() == [3, 1, 1]
    np.testing.assert_array_equal(matrices.words + matrices.features, matrices.composed)
