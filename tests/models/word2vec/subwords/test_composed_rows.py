import numpy as np

from sparkvec.models.word2vec.subwords.composed_rows import ComposedRows
from sparkvec.models.word2vec.subwords.composition import NgramTables, SubwordMatrices
from sparkvec.numerics.layout import allocate_aligned_matrix


def test_use_words_distributes_each_update_once_when_batches_overlap():
    tables = NgramTables(np.arange(4), np.arange(3, dtype=np.int32), *np.full((2, 3), 0.5, np.float32))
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
    assert matrices.ngrams[:, 0].tolist() == [0, 0, 1]  # words 0 and 1 are left to their claimant
    first.__exit__(None, None, None)
    matrices.composed[0] += 4
    third.__exit__(None, None, None)
    assert matrices.ngrams[:, 0].tolist() == [3, 1, 1]
    np.testing.assert_array_equal(matrices.words + matrices.ngrams, matrices.composed)
