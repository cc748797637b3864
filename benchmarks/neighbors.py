"""Time approximate neighbours against exact search, and measure their recall.

    python benchmarks/neighbors.py [--rows 1000000] [--model MODEL]

The approximate time is one `sparkvec.neighbors` call on vectors in memory: it includes building the index, tuning it,
and writing the table. The exact time is an estimate: a sample of queries is searched against all rows, and scaled to
the number of rows, without writing a table. Recall compares the written table with the exact results of that sample.
"""

import json
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pyarrow.parquet as pq

import sparkvec
from sparkvec.search.approximate import SearchIndex
from sparkvec.search.row_lists import RowLists

NEIGHBOR_COUNT = 10


def generate_vectors(row_count: int, dim: int) -> sparkvec.Vectors:
    """Synthetic, like trained vectors: nested clusters of unequal size and spread, and a decaying spectrum."""
    rng = np.random.default_rng(0)
    topics = rng.standard_normal((row_count // 5000 + 8, dim), np.float32)
    clusters = topics[rng.integers(len(topics), size=row_count // 50)]
    clusters += rng.standard_normal(clusters.shape, np.float32)
    sizes = rng.lognormal(0, 1, len(clusters))
    matrix = clusters[rng.choice(len(clusters), row_count, p=sizes / sizes.sum())]
    matrix += rng.standard_normal(matrix.shape, np.float32) * rng.uniform(0.7, 1.7, (row_count, 1)).astype(np.float32)
    matrix *= np.arange(1, dim + 1, dtype=np.float32) ** -0.25
    return sparkvec.Vectors(range(row_count), matrix)


@click.command(help=__doc__)
@click.option("--rows", "row_count", default=1_000_000, show_default=True, help="The number of synthetic vectors.")
@click.option("--dim", default=100, show_default=True)
@click.option("--model", help="Use this model instead of synthetic vectors.")
@click.option("--queries", "query_count", default=4096, show_default=True, help="The sample for exact search.")
def main(row_count: int, dim: int, model: str | None, query_count: int) -> None:
    vectors = sparkvec.load(model) if model else generate_vectors(row_count, dim)
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        table_directory = sparkvec.neighbors(vectors, directory, NEIGHBOR_COUNT, approximate=True)
        approximate_seconds = time.perf_counter() - start_time
        neighbors = pq.read_table(table_directory, columns=["neighbor"])["neighbor"]
        metrics = json.loads(Path(directory, "metrics.json").read_text())

    rows = np.random.default_rng(1).choice(len(vectors), min(query_count, len(vectors)), replace=False)
    start_time = time.perf_counter()
    exact_rows, exact_scores = SearchIndex(vectors.unit).search_top_k(
        vectors.unit[rows], RowLists.from_matrix(rows[:, None]), NEIGHBOR_COUNT
    )
    exact_seconds = (time.perf_counter() - start_time) * len(vectors) / len(rows)

    table_rows = (rows[:, None] * NEIGHBOR_COUNT + np.arange(NEIGHBOR_COUNT)).ravel()
    actual_rows = vectors.find_rows(neighbors.take(table_rows).to_pylist()).reshape(exact_rows.shape)
    recall = (actual_rows[:, :, None] == exact_rows[:, None]).any(axis=2).mean()
    print(f"{len(vectors):,} {'' if model else 'synthetic '}vectors, dim {vectors.dim}")
    print(f"mean cosine of the {NEIGHBOR_COUNT}th neighbour: {exact_scores[:, -1].mean():.2f}")
    print(f"approximate: {approximate_seconds:.1f} s, recall {recall:.3f}; its own metrics: {metrics}")
    print(f"exact: {exact_seconds:.1f} s, estimated from {len(rows):,} queries")
    print(f"speed-up: {exact_seconds / approximate_seconds:.1f}")


if __name__ == "__main__":
    main()
