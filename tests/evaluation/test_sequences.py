import gzip
import json
import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sparkvec import SparkvecError, Vectors
from sparkvec.evaluation import sequences as sequences_module
from sparkvec.evaluation.sequences import Sequences, read_sequences, score_sequences, summarize_sequences
from sparkvec.recommendation.scoring import build_scoring_matrices


def create_sequences(rows):
    return Sequences("test", pa.array(rows, pa.large_list(pa.int64())), len(rows), 0)


def compute_reference_metrics(rows, compute_scores, exclude_seen):
    """Rank every item by a stable sort, so that a tie goes to the earlier item."""
    ranks, recommended_items = [], set()
    for *history, target in rows:
        scores = compute_scores(history)
        ranking = [
            item for item in sorted(scores, key=scores.get, reverse=True) if not (exclude_seen and item in history)
        ][:10]
        recommended_items.update(ranking)
        ranks += [ranking.index(target) + 1] if target in ranking else []
    return {
        "hit_rate": len(ranks) / len(rows),
        "ndcg": sum(1 / math.log2(rank + 1) for rank in ranks) / len(rows),
        "mrr": sum(1 / rank for rank in ranks) / len(rows),
        "catalog_coverage": len(recommended_items) / len(scores),
    }


@given(
    st.integers(0, 999),
    st.integers(1, 30),
    st.lists(st.lists(st.integers(0, 33), min_size=2, max_size=12), min_size=1, max_size=30),
    st.booleans(),
    st.booleans(),
)
def test_score_sequences_matches_naive_reference(seed, item_count, rows, has_counts, exclude_seen):
    assume(min(map(min, rows)) < item_count)
    rng = np.random.default_rng(seed)
    matrix = np.eye(4, 3)[rng.integers(4, size=item_count)]  # few distinct vectors and counts, so most scores tie
    counts = rng.integers(1, 4, item_count) if has_counts else None
    vectors = Vectors(list(range(item_count)), matrix, counts)
    history_matrix, item_matrix = build_scoring_matrices(vectors)

    def compute_model_scores(history):
        known_items = [item for item in reversed(history) if item < item_count]
        weights = np.arange(1.0, len(known_items) + 1) ** -1.25
        query = (weights / weights.sum()) @ history_matrix[known_items]
        return {item: sum(query * item_matrix[item, :-1]) + item_matrix[item, -1] for item in range(item_count)}

    history_counts = Counter(item for row in rows for item in row[:-1])
    popularity = {item: history_counts[item] for row in rows for item in row if item in history_counts}
    if has_counts:
        popularity = dict(enumerate(counts))
    summary = score_sequences({"m": vectors}, create_sequences(rows), None, exclude_seen).build_summary("m")
    expected = compute_reference_metrics(rows, compute_model_scores, exclude_seen)
    baseline = compute_reference_metrics(rows, lambda _: popularity, exclude_seen)
    expected |= {f"popularity_{name}": value for name, value in baseline.items()}
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert summary["asked"] == len(rows)
    assert summary["repeated_targets"] == sum(row[-1] in row[:-1] for row in rows)
    assert summary["coverage"] == pytest.approx(np.mean([row[-1] < item_count for row in rows]))


def test_score_sequences_pairs_intervals_across_models():
    rng = np.random.default_rng(0)
    matrix, counts = rng.normal(size=(100, 16)).repeat(2, axis=0), np.ones(200)
    models = {
        "paired": Vectors(range(200), matrix, counts),
        "random": Vectors(range(200), rng.permutation(matrix), counts),
    }
    rows = [[item, item + 1 if item < 100 else 999] for item in range(0, 200, 2)]
    summary = score_sequences(models | {"copy": models["paired"]}, create_sequences(rows)).build_summary("paired")
    assert summary["intervals"]["hit_rate"] == pytest.approx({"value": 0.5, "low": 0.4, "high": 0.6}, abs=0.015)
    assert summary["differences"]["copy"]["hit_rate"] == {"value": 0, "low": 0, "high": 0}
    assert summary["differences"]["random"]["ndcg"]["low"] > 0.3
    assert summary["popularity_differences"]["hit_rate"]["low"] > 0.3


def test_score_sequences_rejects_disjoint_vocabulary():
    with pytest.raises(SparkvecError, match=r"none of the items in test, such as 1, 2\. Its vocabulary starts 'a'"):
        summarize_sequences(Vectors(["a"], [[1]]), create_sequences([[1, 2]]))


def test_read_sequences_samples_uniformly_and_repeatably(tmp_path, monkeypatch):
    for part, items in enumerate(np.arange(20_000).reshape(20, -1).tolist()):
        pq.write_table(pa.table({"items": [[0, item] for item in items]}), tmp_path / f"part-{part:02d}.parquet")
    sequences = read_sequences(tmp_path, max_sequences=1000)
    targets = [row[1] for row in sequences.sample.to_pylist()]
    assert len(set(targets)) == 1000
    assert np.bincount(np.array(targets) // 5000) == pytest.approx([250] * 4, abs=50)
    assert read_sequences(sorted(tmp_path.iterdir())).sample[:1000] == sequences.sample

    monkeypatch.setattr(sequences_module, "MAX_SCORE_COUNT", 6000)
    summary = summarize_sequences(Vectors([0, 1], np.eye(2)), read_sequences(tmp_path))
    assert (summary["asked"], summary["sequences"], summary["sampled"]) == (3000, 20_000, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.txt", b"\xef\xbb\xbfa b  c\r\nd\r\n\r\n e\tf"),
        ("rows.txt.gz", gzip.compress(b"a b c\nd\n\ne f\n")),
        (
            "rows.jsonl",
            "\n".join(json.dumps({"user": "u", "items": list(row)}) for row in ["abc", "d", "", "ef"]).encode(),
        ),
        ("rows.csv", b"""items\n"['a', 'b', 'c']"\n['d']\n[]\n"['e', 'f']"\n"""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_sequences_gives_same_rows_for_each_format(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    sequences = read_sequences(tmp_path / name)
    assert sorted(sequences.sample.to_pylist()) == [["a", "b", "c"], ["e", "f"]]
    assert (sequences.sequence_count, sequences.skipped_count) == (2, 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.txt", "1,2,3\n", "None of the 1 rows"),
        ("rows.csv", "user,items\nu,a b\n", "Set --column .* user, items"),
        ("rows.parquet", "not Parquet", "rows.parquet"),
    ],
)
def test_read_sequences_rejects_invalid_file(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(SparkvecError, match=message):
        read_sequences(tmp_path / name)
