import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec.kernels.thread_local_kernels import (
    NO_PRIVATE_ROWS,
    RowCopies,
    redirect_ids,
    synchronize_all_rows,
    synchronize_due_rows,
    update_step_scales,
)
from sparkvec.numerics.jit import kernel
from sparkvec.numerics.layout import allocate_aligned_matrix

SHARED_ROW_COUNT = 30


@kernel
def run_tick(private_rows, tick):
    synchronize_due_rows(private_rows, tick)


def create_copies(tier_sizes, dim, seed):
    rng = np.random.default_rng(seed)
    copy_count = sum(tier_sizes)
    matrices = [allocate_aligned_matrix(count, dim) for count in (SHARED_ROW_COUNT, copy_count, copy_count)]
    for matrix in matrices:
        matrix[:, :dim] = rng.normal(size=(len(matrix), dim))
    shared, copies, bases = matrices
    shared_ids = rng.permutation(SHARED_ROW_COUNT)[:copy_count].astype(np.int32)
    return RowCopies(shared, shared_ids, np.cumsum([0, *tier_sizes]), copies, bases, rng.random(copy_count, np.float32))


@given(st.lists(st.integers(0, 7), max_size=4), st.sampled_from([1, 16, 100]), st.integers(0, 99))
def test_synchronize_all_rows_matches_reference(tier_sizes, dim, seed):
    rows = create_copies(tier_sizes, dim, seed)
    expected = rows.shared.astype(np.float64)
    for row_id, copy, base, scale in zip(rows.shared_ids, rows.copies, rows.bases, rows.step_scales, strict=True):
        d = copy - base
        m = expected[row_id] - base
        expected[row_id] += scale * (d - np.clip(d @ m / (m @ m), 0, 1) * m)
    synchronize_all_rows(NO_PRIVATE_ROWS._replace(output=rows))
    np.testing.assert_allclose(rows.shared, expected, atol=1e-5)
    np.testing.assert_array_equal(rows.copies, rows.shared[rows.shared_ids])
    np.testing.assert_array_equal(rows.bases, rows.copies)


@given(st.lists(st.integers(0, 7), max_size=4), st.integers(0, 99))
def test_synchronize_due_rows_visits_each_copy_once_in_its_interval(tier_sizes, first_tick):
    rows = create_copies(tier_sizes, 16, 0)
    visit_counts = np.zeros(sum(tier_sizes), int)
    for tick in range(first_tick, first_tick + 8):
        rows.copies[:] += 1
        run_tick(NO_PRIVATE_ROWS._replace(input=rows), tick)
        visit_counts += (rows.copies == rows.bases).all(1)
    assert visit_counts.tolist() == [8 >> tier for tier, size in enumerate(tier_sizes) for _ in range(size)]


@given(st.lists(st.integers(0, 9)))
def test_redirect_ids_applies_last_offset_to_higher_ids(ids):
    redirected_ids = np.array(ids, np.int32)
    redirect_ids(redirected_ids, np.array([20, 0, 19, 0], np.int32))
    assert redirected_ids.tolist() == [{0: 20, 2: 21}.get(row_id, row_id) for row_id in ids]


def test_update_step_scales_ranges_from_sum_to_mean():
    step_scales = np.zeros(3, np.float32)
    update_step_scales(step_scales, np.array([0, 2, 1000], np.float32), 0.05, 16)
    assert step_scales == pytest.approx([1, np.exp(-0.1 * np.arange(16)).mean(), 1 / 16])
