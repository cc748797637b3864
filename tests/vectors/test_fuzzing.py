from itertools import islice

from benchmarks.fuzz_vector_files import generate_valid_files, iter_outcomes
from sparkvec import load


def test_fuzzer_starts_from_valid_files(tmp_path):
    for files in generate_valid_files(tmp_path).values():
        for data in files:
            (tmp_path / "input").write_bytes(data)
            assert len(load(tmp_path / "input", encoding="utf-16" if data[0] == 0xFF else "utf-8")) == 8


def test_load_accepts_or_rejects_mutated_files_cleanly(tmp_path):
    outcomes = set(islice(iter_outcomes(tmp_path, seed=0), 500))
    formats = "text", "binary", "fasttext", "parquet"
    assert outcomes == {(format, outcome) for format in formats for outcome in ("loaded", "rejected")}
