import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec.distributed.shard_files import (
    ROUNDS_PER_LOOKAHEAD,
    group_rows_by_next_use,
    iter_stored_rows,
    select_used_rows,
)
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath


def read_rows(files, round_offsets):
    _, ids, rows = zip(*iter_stored_rows(files, ["input"], round_offsets), strict=True)
    order = np.argsort(np.concatenate(ids))
    return np.concatenate(ids)[order], np.concatenate(rows)[order]


@given(st.integers(1, 40), st.floats(0, 1), st.integers(0, ROUNDS_PER_LOOKAHEAD), st.integers(0, 99))
def test_grouped_files_give_each_round_exactly_its_current_rows(tmp_path, row_count, density, round_count, seed):
    rng, directory = np.random.default_rng(seed), StoragePath.from_uri(tmp_path)
    is_used = rng.random((ROUNDS_PER_LOOKAHEAD, row_count)) < density * rng.random(row_count)
    masks = np.uint32(2 ** np.arange(ROUNDS_PER_LOOKAHEAD) @ is_used)
    expected = rng.random((row_count, 3), np.float32)
    files = [write_arrays(directory, group_rows_by_next_use("input", np.arange(row_count), expected, masks, 0))]
    for round_offset in range(round_count):
        ids, rows = read_rows(files, range(round_offset, round_offset + 1))
        assert (
            ids.tolist()
            == np.flatnonzero(is_used[round_offset]).tolist()
            == select_used_rows(masks, round_offset).tolist()
        )
        assert (rows == expected[ids]).all()
        expected[ids] += 1
        files.append(write_arrays(directory, group_rows_by_next_use("input", ids, rows + 1, masks, round_offset + 1)))
    ids, rows = read_rows(files, range(round_count, ROUNDS_PER_LOOKAHEAD + 1))
    assert ids.tolist() == list(range(row_count)) and (rows == expected).all()
