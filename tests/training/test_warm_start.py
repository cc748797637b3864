import hashlib
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec import Vectors
from sparkvec.backends.in_process import InProcessBackend
from sparkvec.storage.paths import StoragePath
from sparkvec.training import warm_start
from sparkvec.training.shard_runner import ShardRunner


@given(st.integers(0, 40), st.integers(1, 40), st.sampled_from([0, 200, 10**9]), st.integers(0, 99))
def test_route_rows_matches_indexing(tmp_path, monkeypatch, source_count, destination_count, chunk_bytes, seed):
    monkeypatch.setattr(warm_start, "VALUES_PER_CHUNK", 12)
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((source_count, 3), np.float32)
    source_rows = rng.permutation([*range(source_count), *[-1] * destination_count])[:destination_count]
    starts = np.sort(rng.integers(destination_count + 1, size=4)).tolist()
    shards = [slice(*bounds) for bounds in pairwise([0, *starts, destination_count])]
    runner = ShardRunner(InProcessBackend(), chunk_bytes)
    routed_rows = warm_start.route_rows(runner, matrix, source_rows, shards, StoragePath.from_uri(tmp_path))
    for index, rows in enumerate(shards):
        target = np.ones((rows.stop - rows.start, 3), np.float32)
        copied_indices = routed_rows.copy_shard(index, target)
        assert sorted(copied_indices) == np.flatnonzero(source_rows[rows] >= 0).tolist()
        np.testing.assert_array_equal(target, np.vstack([matrix, np.ones((1, 3))])[source_rows[rows]])


@pytest.mark.parametrize("words", [["a", "it's", "東京", '"', "\n"], [7, -1, 2**62, 3], ["a"]], ids=str)
def test_compute_init_fingerprint_matches_stored_runs(monkeypatch, words):
    monkeypatch.setattr(warm_start, "KEYS_PER_BATCH", 2)
    models = [Vectors(words, np.full((len(words), 2), value)) for value in (1, 2)]
    content = repr((words, [vectors.checksum() for vectors in models]))
    assert warm_start.compute_init_fingerprint(models) == hashlib.sha256(content.encode()).hexdigest()[:32]
