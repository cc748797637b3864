import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from sparkvec import Vectors, combine, export
from sparkvec.cli import commands
from sparkvec.vectors.subwords import SubwordTable
from tests.support import run_sparkvec

MODEL = Vectors(["man", "woman", "king", "queen"], [[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1]])


@pytest.mark.parametrize("source", ["run", "word2vec-text", "fasttext"])
def test_similar_imports_no_slow_module(tmp_path, source):
    if source == "run":
        combine([MODEL, MODEL], tmp_path / "model")
    else:
        export(MODEL, tmp_path / "model", source)
    query = ["similar", tmp_path / "model", "king", "woman", "--minus", "man"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sparkvec", *query], capture_output=True, text=True
    )
    assert process.stdout == "queen\t0.9586\n"
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"pyspark", "numba", "pandas", "matplotlib", "pyarrow.dataset"}


def test_similar_reports_unknown_word_in_one_line(tmp_path):
    combine([MODEL, MODEL], tmp_path)
    result = CliRunner().invoke(commands, ["similar", str(tmp_path), "kign"])
    assert result.exit_code == 1
    assert result.stderr == "Error: 'kign' is not among the model's 4 words. Did you mean 'king'?\n"


def test_similar_accepts_unseen_word_of_subword_model(tmp_path):
    table = SubwordTable(np.arange(9, dtype=np.int32), np.tile(MODEL["king"], (9, 1)), 3, 6, 9)
    export(Vectors(MODEL.words, MODEL.matrix, subwords=table), tmp_path / "model.bin", "fasttext")
    result = CliRunner().invoke(commands, ["similar", str(tmp_path / "model.bin"), "kings", "-k", "1"])
    assert result.stdout == "king\t1.0000\n"


def test_similar_reads_standard_input_in_named_encoding():
    process = run_sparkvec(
        "similar", "/dev/stdin", "b", "--encoding", "utf-16-le", input="\0".join("a 3 4\nb 1 0\n") + "\0"
    )
    assert process.stdout == "a\t0.6000\n"
