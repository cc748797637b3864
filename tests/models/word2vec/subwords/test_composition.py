import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec.subwords.composition import NgramTables, SubwordMatrices, compose_rows, distribute_deltas
from sparkvec.numerics.layout import allocate_aligned_matrix

NGRAM_ROW_COUNT = 7
ngram_lists = st.lists(st.lists(st.integers(0, NGRAM_ROW_COUNT - 1), max_size=9), min_size=1, max_size=8)
dims = st.sampled_from([1, 16, 100])


def create_inputs(ngrams_by_word, dim):
    """The tables, the matrices, and the number of times that each word has each n-gram."""
    rng, word_count = np.random.default_rng(0), len(ngrams_by_word)
    tables = NgramTables(
        np.cumsum([0, *map(len, ngrams_by_word)]),
        np.array([row for rows in ngrams_by_word for row in rows], np.int32),
        rng.random(word_count, np.float32),
        rng.random(NGRAM_ROW_COUNT, np.float32),
    )
    row_counts = (word_count, NGRAM_ROW_COUNT, word_count, word_count)
    matrices = SubwordMatrices(*(allocate_aligned_matrix(row_count, dim) for row_count in row_counts))
    for matrix in matrices:
        matrix[:, :dim] = rng.normal(size=(len(matrix), dim))
    incidence = np.array([np.bincount(np.array(rows, int), minlength=NGRAM_ROW_COUNT) for rows in ngrams_by_word])
    return tables, matrices, incidence


def compute_ngram_means(incidence, ngrams):
    return incidence @ ngrams / np.maximum(incidence.sum(1, keepdims=True), 1)


@given(ngram_lists, dims)
def test_compose_rows_matches_reference(ngrams_by_word, dim):
    tables, matrices, incidence = create_inputs(ngrams_by_word, dim)
    words, ngrams, composed, bases = expected = tuple(map(np.copy, matrices))
    word_ids = np.arange(0, len(words), 2, dtype=np.int32)
    new_bases = (words + compute_ngram_means(incidence, ngrams))[word_ids]
    composed[word_ids] += new_bases - bases[word_ids]
    bases[word_ids] = new_bases
    compose_rows(word_ids, tables, matrices)
    np.testing.assert_allclose(np.concatenate(matrices), np.concatenate(expected), atol=1e-5)


@given(ngram_lists, dims)
def test_distribute_deltas_matches_reference_and_is_idempotent(ngrams_by_word, dim):
    tables, matrices, incidence = create_inputs(ngrams_by_word, dim)
    words, ngrams, composed, bases = expected = tuple(map(np.copy, matrices))
    word_ids = np.arange(0, len(words), 2, dtype=np.int32)
    deltas = (composed - bases)[word_ids]
    words[word_ids] += tables.word_step_scales[word_ids, None] * deltas
    ngrams += tables.ngram_step_scales[:, None] * (incidence[word_ids].T @ deltas)
    bases[word_ids] = composed[word_ids]
    for _ in range(2):
        distribute_deltas(word_ids, tables, matrices)
        np.testing.assert_allclose(np.concatenate(matrices), np.concatenate(expected), atol=1e-4)
