import json
import tempfile

import numpy as np
import pyarrow.parquet as pq
import pytest

from sparkvec import SparkvecError, Vectors, neighbors
from sparkvec.batch_search import searcher, tasks
from tests.search.clustered_vectors import generate_clustered_vectors

MODEL = Vectors(list(range(100, 400)), np.random.default_rng(0).normal(size=(300, 8)))


def assert_exact_neighbors(directory, k):
    table = pq.read_table(directory).to_pydict()
    cosines = MODEL.unit @ MODEL.unit.T - 9 * np.eye(len(MODEL))
    assert table["word"] == np.repeat(MODEL.words, k).tolist()
    assert table["rank"] == list(range(1, k + 1)) * len(MODEL)
    np.testing.assert_allclose(table["similarity"], -np.sort(-cosines)[:, :k].ravel(), atol=1e-6)
    pair_cosines = cosines[np.array(table["word"]) - 100, np.array(table["neighbor"]) - 100]
    np.testing.assert_allclose(table["similarity"], pair_cosines, atol=1e-6)


def test_neighbors_is_exact_for_every_word(tmp_path, monkeypatch):
    monkeypatch.setattr(searcher, "MAX_QUERIES_PER_TASK", 70)
    monkeypatch.setattr(tasks, "RESULTS_PER_ROW_GROUP", 100)
    assert_exact_neighbors(neighbors(MODEL, tmp_path, k=3), 3)
    with pytest.raises(SparkvecError, match="k = 3, not 1000"):
        neighbors(MODEL, tmp_path, k=1000)
    assert_exact_neighbors(neighbors(MODEL, tmp_path, k=1000, overwrite=True), 299)


def test_neighbors_is_exact_on_executors(tmp_path, parametrized_spark):
    directory = neighbors(MODEL, tmp_path, k=3, spark=parametrized_spark)
    assert_exact_neighbors(directory, 3)
    assert parametrized_spark.read.parquet(directory).count() == 900
    assert sorted(path.name for path in tmp_path.iterdir()) == ["manifest.json", "neighbors"]


def test_neighbors_approximate_reports_its_recall(tmp_path, optional_spark):
    model = Vectors([f"w{index}" for index in range(5000)], generate_clustered_vectors(5000, 16))
    actual = pq.read_table(neighbors(model, tmp_path, approximate=True, spark=optional_spark))
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    expected = pq.read_table(neighbors(model, tmp_path, overwrite=True))
    recall = len(actual.join(expected.select(["word", "neighbor"]), ["word", "neighbor"], join_type="inner")) / 50_000
    assert len(actual) == 50_000
    assert 0.95 <= recall == pytest.approx(metrics["recall"], abs=0.01)
    assert metrics["probes"] < metrics["lists"]
    assert not (tmp_path / "metrics.json").exists()


def test_neighbors_without_out_returns_saved_rows_and_leaves_no_files(tmp_path, monkeypatch, optional_spark):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = neighbors(MODEL, k=3, spark=optional_spark)
    assert not list(tmp_path.glob("sparkvec-*"))
    assert result.to_arrow() == pq.read_table(neighbors(MODEL, tmp_path / "saved", k=3, spark=optional_spark))
    assert (len(result), result.recall) == (900, None)
