import re

import pyarrow.parquet as pq
from click.testing import CliRunner

from sparkvec import Vectors, export
from sparkvec.cli import commands
from tests.search.clustered_vectors import generate_clustered_vectors
from tests.support import run_sparkvec


def test_neighbors_prints_table_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "v.txt").write_text("x 1 0\ny 2 1\nz 0 1\n")
    result = CliRunner().invoke(commands, "neighbors v.txt --out table -k 1")
    assert pq.read_table(result.stdout.strip())["neighbor"].to_pylist() == ["y", "x", "y"]


def test_neighbors_approximate_logs_recall(tmp_path):
    export(Vectors(list(range(5000)), generate_clustered_vectors(5000, 16)), tmp_path / "v.bin", "word2vec-binary")
    result = run_sparkvec("neighbors", tmp_path / "v.bin", "--approximate", "--out", tmp_path / "table")
    assert re.search(r"Recall at 10: (0\.9[5-9]|1\.0)", result.stderr), result.stderr


def test_neighbors_without_out_pipes_every_row(tmp_path):
    (tmp_path / "v.txt").write_text("x 1 0\ny 2 1\nz 0 1\n")
    result = CliRunner().invoke(commands, ["neighbors", str(tmp_path / "v.txt"), "-k", "1"])
    assert result.stdout == "word\trank\tneighbor\tsimilarity\nx\t1\ty\t0.8944\ny\t1\tx\t0.8944\nz\t1\ty\t0.4472\n"
