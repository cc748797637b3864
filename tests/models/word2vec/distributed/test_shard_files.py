import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.word2vec.distributed.shard_files import SLOT_COUNT, iter_stored_rows, route_rows, select_used_rows
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath


def read_rows(files, slots):
    _, ids, rows = zip(*iter_stored_rows(files, ["input"], slots), strict=True)
    order = np.argsort(np.concatenate(ids))
    return np.concatenate(ids)[order], np.concatenate(rows)[order]


@given(st.integers(1, 40), st.floats(0, 1), st.integers(0, SLOT_COUNT), st.integers(0, 99))
def test_routed_files_give_each_slot_exactly_its_current_rows(tmp_path, row_count, density, slot_count, seed):
    rng, directory = np.random.default_rng(seed), StoragePath.from_uri(tmp_path)
    is_used = rng.random((SLOT_COUNT, row_count)) < density * rng.random(row_count)
    masks = np.uint32(2 ** np.arange(SLOT_COUNT) @ is_used)
    expected = rng.random((row_count, 3), np.float32)
    files = [write_arrays(directory, route_rows("input", np.arange(row_count), expected, masks, 0))]
    for slot in range(slot_count):
        ids, rows = read_rows(files, range(slot, slot + 1))
        assert ids.tolist() == np.flatnonzero(is_used[slot]).tolist() == select_used_rows(masks, slot).tolist()
        assert (rows == expected[ids]).all()
        expected[ids] += 1
        files.append(write_arrays(directory, route_rows("input", ids, rows + 1, masks, slot + 1)))
    ids, rows = read_rows(files, range(slot_count, SLOT_COUNT + 1))
    assert ids.tolist() == list(range(row_count)) and (rows == expected).all()
