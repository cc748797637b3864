import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkvec import SparkvecError, Vectors
from sparkvec.batch_search.recommendations import recommend
from sparkvec.recommendation.recommender import Recommender
from tests.search.clustered_vectors import generate_clustered_vectors

MODEL = Vectors(list(range(5000)), generate_clustered_vectors(5000, 16), 100_000 // np.arange(1, 5001))
HISTORIES = pa.array([[], *np.random.default_rng(0).integers(5100, size=(1499, 3)).tolist()])


@pytest.fixture
def histories_file(tmp_path):
    pq.write_table(
        pa.table({"user": [f"u{index}" for index in range(1500)], "items": HISTORIES}), tmp_path / "h.parquet"
    )
    return tmp_path / "h.parquet"


def test_recommend_writes_results_of_recommender(tmp_path, histories_file):
    table = pq.read_table(recommend(MODEL, histories_file, tmp_path / "out", 3, id_column="user"))
    expected = Recommender.from_vectors(MODEL).recommend_batch(HISTORIES, 3).flatten()
    assert table["user"].to_pylist() == [f"u{index // 3}" for index in range(4500)]
    assert table["rank"].to_pylist() == [1, 2, 3] * 1500
    assert table["item"].to_pylist() == expected.field("item").to_pylist()
    assert recommend(MODEL, histories_file, k=3, id_column="user").to_arrow() == table
    with pytest.raises(SparkvecError, match="k = 3, not 4"):
        recommend(MODEL, histories_file, tmp_path / "out", 4, id_column="user")


def test_recommend_approximate_reaches_recall_on_executors(tmp_path, histories_file, parametrized_spark):
    actual = pq.read_table(
        recommend(MODEL, histories_file, tmp_path / "out", approximate=True, spark=parametrized_spark)
    )
    expected = pq.read_table(recommend(MODEL, histories_file, tmp_path / "exact"), columns=["row", "item"])
    recall = len(actual.join(expected, ["row", "item"], join_type="inner")) / len(expected)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert 0.95 <= recall == pytest.approx(metrics["recall"], abs=0.015)
    assert metrics["probes"] < metrics["lists"]
