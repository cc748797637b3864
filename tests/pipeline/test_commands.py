import inspect
import json
import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import sparkvec
from sparkvec.config import CORPUS_SETTING_NAMES, Settings
from sparkvec.corpus import corpus as stages
from sparkvec.errors import SparkvecError
from sparkvec.models.glove import cooccurrence
from tests.support import read_cooccurrences, read_matrix_bytes, read_metrics


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "a.txt").write_text("<unk> </s> null nan NA 007\n" * 50)
    return tmp_path / "a.txt"


def test_train_writes_documented_files(corpus, optional_spark, tmp_path):
    run_directory = tmp_path / "out"
    assert sparkvec.train(corpus, run_directory, dim=32).words == ["007", "</s>", "<unk>", "NA", "nan", "null"]
    assert sorted(os.listdir(run_directory)) == ["manifest.json", "metrics.json", "vectors", "vocab"]
    assert pq.read_table(run_directory / "vocab").equals(
        pq.read_table(run_directory / "vectors").drop_columns("vector")
    )
    manifest, metrics = json.loads((run_directory / "manifest.json").read_text()), read_metrics(run_directory)
    assert manifest["format"] == 2 and manifest["settings"]["dim"] == 32
    assert metrics["seconds"]["train"] > 0 and metrics["tokens_per_second"] > 0
    if optional_spark:
        columns = [("id", "int"), ("word", "string"), ("count", "bigint"), ("vector", "array<float>")]
        assert optional_spark.read.parquet(str(run_directory / "vectors")).dtypes == columns


def test_train_logs_and_records_derived_defaults(corpus, tmp_path, caplog):
    with caplog.at_level("INFO", "sparkvec"):
        sample = sparkvec.train(corpus, tmp_path / "out", dim=8).settings["sample"]
    assert sample > 1e-4 and f"sample = {sample:g}" in caplog.text
    matrix_bytes = read_matrix_bytes(tmp_path / "out")
    assert sparkvec.train(corpus, tmp_path / "out", dim=8, sample=sample).matrix.tobytes() == matrix_bytes


def test_train_reuses_stored_counts(corpus, tmp_path, monkeypatch):
    def train(corpus, name, **settings):
        return sparkvec.train(corpus, tmp_path / name, **{"dim": 32} | settings)

    counts_directory = tmp_path / "counts"
    sparkvec.cooccur(corpus, counts_directory, window=3)
    train(corpus, "out", model="glove")
    monkeypatch.delattr(stages, "scan_files")
    assert read_cooccurrences(counts_directory) != read_cooccurrences(tmp_path / "out")
    train(counts_directory, "wider", model="glove", window=10)
    assert read_cooccurrences(tmp_path / "wider") == read_cooccurrences(tmp_path / "out")
    monkeypatch.delattr(cooccurrence, "_count_partial_matrices")
    assert train(corpus, "out", model="glove", dim=20, overwrite=True).dim == 20
    assert train(counts_directory, "glove", model="glove").settings["window"] == 3
    assert train(counts_directory, "skipgram").settings["window"] == 5
    assert train(corpus, "counts", model="glove").settings["window"] == 3
    with pytest.raises(SparkvecError, match="counted with min_count = 5"):
        train(counts_directory, "other", min_count=2)


def list_imported_modules(statement, *arguments):
    script = f"import sys, sparkvec; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split())


def test_train_and_query_import_only_what_they_use(corpus, tmp_path):
    training_modules = list_imported_modules("sparkvec.train(*sys.argv[1:], dim=32)", corpus, tmp_path / "out")
    assert "numba" in training_modules and not {"pyspark", "pandas", "matplotlib"} & training_modules
    query_modules = list_imported_modules("sparkvec.load(sys.argv[1]).most_similar('NA')", tmp_path / "out")
    assert not {"pyspark", "numba", "matplotlib"} & query_modules


@pytest.mark.parametrize(
    ("function", "setting_names"),
    [
        (sparkvec.train, [*Settings.model_fields, "analogies", "pairs", "callback"]),
        (sparkvec.vocab, [*CORPUS_SETTING_NAMES, "max_memory"]),
        (sparkvec.cooccur, [*CORPUS_SETTING_NAMES, "window", "max_memory"]),
    ],
)
def test_public_functions_declare_and_describe_every_option(function, setting_names):
    parameter_names = set(inspect.signature(function).parameters)
    assert parameter_names == {"corpus", "out", "spark", "config", "master", "overwrite", *setting_names}
    assert all(f"    {name}: " in function.__doc__ for name in parameter_names)
