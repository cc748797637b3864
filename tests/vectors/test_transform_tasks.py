import numpy as np
import pyarrow as pa

import sparkvec
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors import transform_tasks
from tests.storage.file_systems import create_remote_path


def test_compute_mean_vectors_maps_one_local_copy_of_remote_model(tmp_path):
    (host_directory := tmp_path / "host").mkdir()
    vectors = sparkvec.Vectors(["a", "bc", "d"], [[1, 0, 1], [3, 1, 1], [0, 2, 1]], [3, 2, 1])
    model = transform_tasks.stage_model(vectors, create_remote_path(tmp_path / "remote"))
    for _ in range(2):
        means = transform_tasks.compute_mean_vectors(model, pa.array(["a bc x", ""]), str(host_directory))
        assert means.field("values").to_pylist() == [[2, 0.5, 1], [0, 0, 0]]
        model.file.delete()
        transform_tasks._map_arrays.cache_clear()  # as in another worker of this host
    arrays = transform_tasks._map_arrays(model.file, str(host_directory))
    assert all(isinstance(array.base, np.memmap) and array.flags.aligned for array in arrays.values())


def test_iter_vector_batches_restores_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(transform_tasks, "VALUES_PER_BATCH", 4)
    vectors = sparkvec.Vectors(pa.array(["x", "a", "", "čd"])[1:], np.arange(6).reshape(3, 2))
    model = transform_tasks.stage_model(vectors, StoragePath.from_uri(tmp_path))
    batches = transform_tasks.iter_vector_batches(model, iter(transform_tasks.list_row_batches(vectors.matrix)))
    assert pa.Table.from_batches(batches).to_pydict() == {
        "id": [0, 1, 2],
        "word": ["a", "", "čd"],
        "count": [None] * 3,
        "vector": vectors.matrix.tolist(),
    }
