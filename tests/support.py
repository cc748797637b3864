"""Readers for the files of a run directory, and synthetic item data."""

import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import sparkvec


def read_word_counts(run_directory):
    table = pq.read_table(run_directory / "vocab")
    assert table["id"].to_pylist() == list(range(len(table)))
    return dict(zip(table["word"].to_pylist(), table["count"].to_pylist(), strict=True))


def read_cooccurrences(run_directory):
    words, table = list(read_word_counts(run_directory)), pq.read_table(run_directory / "cooccurrence")
    weights = {(words[entry["row"]], words[entry["col"]]): entry["weight"] for entry in table.to_pylist()}
    assert len(weights) == len(table)
    return weights


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def read_matrix_bytes(run_directory):
    return sparkvec.load(run_directory).matrix.tobytes()


def snapshot_directory(directory):
    return {str(file.relative_to(directory)): file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def run_sparkvec(*arguments, **options):
    command = [sys.executable, "-m", "sparkvec", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **options)


def write_sessions(file, item_count, group_count, token_count, length=10):
    """Synthetic sessions, each within one group. Item i is in group i mod `group_count`, with Zipf popularity."""
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, item_count // group_count + 1)
    ranks = rng.choice(len(weights), (token_count // length, length), p=weights / weights.sum())
    np.savetxt(file, ranks * group_count + rng.integers(group_count, size=(len(ranks), 1)), fmt="%d")
    return file


def compute_neighbor_purity(vectors, group_count):
    """The fraction of items whose nearest neighbour is in the same group."""
    assert np.isfinite(vectors.matrix).all()
    group_ids = np.array([int(word) % group_count for word in vectors.words])
    scores = vectors.unit @ vectors.unit.T
    np.fill_diagonal(scores, -2)
    return (group_ids[scores.argmax(1)] == group_ids).mean()


def interrupt_training(epoch, error_type=KeyboardInterrupt, **options):
    """Train until the callback raises after `epoch`. Returns that epoch's result."""

    def raise_after_epoch(result):
        if result.epoch == epoch:
            raise error_type(result)

    with pytest.raises(error_type) as error:
        sparkvec.train(callback=raise_after_epoch, **options)
    return error.value.args[0]
