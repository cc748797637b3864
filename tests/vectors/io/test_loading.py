import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkvec import SparkvecError, load
from sparkvec.run_directory.manifest import StageSpec, assign_part_names
from sparkvec.run_directory.writer import acquire_run_directory
from sparkvec.search.lazy_matrix import partition_rows
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors.io import parquet, parquet_columns
from sparkvec.vectors.io.loading import assign_labels
from sparkvec.vectors.subwords import SubwordTable, write_subword_vectors

MATRIX = np.arange(30, dtype=np.float32).reshape(10, 3)
WORDS, BUCKETS = list("abcdefghij"), np.arange(0, 20, 2, dtype=np.int32)
SETTINGS = {"dim": 3, "min_ngram": 2, "max_ngram": 4, "buckets": 20}
ALL_MATRICES = {"vectors": MATRIX, "output_vectors": -MATRIX, "subword_vectors": MATRIX + 1}


def write_run(run_directory, words=WORDS, matrices=ALL_MATRICES, version=0):
    specs = {"vectors": StageSpec({"version": version}, SETTINGS)}
    with acquire_run_directory(run_directory, specs, matrices, overwrite=True) as run:
        files, job_directory = {}, run.allocate_job_directory()
        for name, matrix in matrices.items():
            parts = {job_directory / f"{name}{rows.start}": rows for rows in partition_rows(matrix, 12)}
            for file, rows in parts.items():
                if name == "subword_vectors":
                    write_subword_vectors(file, BUCKETS[rows], matrix[rows])
                else:
                    counts = np.arange(10)[rows] + 2**32
                    parquet.write_vectors(file, rows.start, pa.array(words[rows]), counts, matrix[rows])
            files |= assign_part_names(name, parts)
        run.commit_stage("vectors", files)
        run.publish()


def assert_has_all_matrices(vectors):
    np.testing.assert_array_equal(vectors.output_vectors.matrix, -MATRIX[: len(vectors)])
    expected = SubwordTable(BUCKETS, MATRIX + 1, 2, 4, 20).compute_vectors(pa.array(["unseen"]))
    np.testing.assert_array_equal(vectors[["unseen"]], expected)


@pytest.mark.parametrize("words", [WORDS, list(range(2**40, 2**40 + 10))])
@pytest.mark.parametrize("top", [None, 1, 4, 7, 99])
def test_load_reads_run_across_parts(tmp_path, monkeypatch, words, top):
    monkeypatch.setattr(parquet_columns, "VALUES_PER_ROW_GROUP", 9)
    write_run(tmp_path, words)
    vectors = load(tmp_path, top)
    assert (vectors.words, vectors.settings) == (words[:top], SETTINGS)
    assert vectors.counts.tolist() == list(range(2**32, 2**32 + 10))[:top]
    np.testing.assert_array_equal(vectors.matrix, MATRIX[:top])
    np.testing.assert_array_equal(load(tmp_path, top, side="output").matrix, -MATRIX[:top])
    assert pq.read_table(tmp_path / "vectors")["id"].to_pylist() == list(range(10))
    assert_has_all_matrices(vectors.head(3))
    assert_has_all_matrices(vectors)


def test_load_defers_subword_table_and_output_vectors(tmp_path):
    write_run(tmp_path)
    for name in "subword_vectors", "output_vectors":
        (tmp_path / name / "part-00001.parquet").write_bytes(b"corrupt")
    vectors = load(tmp_path)
    assert vectors.most_similar("b", topn=1)[0][0] == "c"
    with pytest.raises(SparkvecError, match="subword_vectors/part-00001"):
        vectors["unseen"]


def test_load_never_mixes_matrices_of_two_runs(tmp_path):
    write_run(tmp_path)
    vectors = load(tmp_path)
    write_run(tmp_path, matrices={name: 2 * matrix for name, matrix in ALL_MATRICES.items()}, version=1)
    for name in "subwords", "output_vectors":
        with pytest.raises(SparkvecError, match="replaced or deleted after the model was loaded"):
            getattr(vectors, name)


def test_load_eager_and_pickled_vectors_outlive_run(tmp_path):
    write_run(tmp_path / "run")
    eager_vectors, pickled_vectors = load(tmp_path / "run", eager=True), pickle.dumps(load(tmp_path / "run", 4))
    shutil.rmtree(tmp_path / "run")
    assert_has_all_matrices(eager_vectors)
    assert_has_all_matrices(pickle.loads(pickled_vectors))


def test_load_rejects_what_is_not_a_model(tmp_path):
    write_run(tmp_path / "run", matrices={"vectors": MATRIX})
    assert (load(tmp_path / "run").subwords, load(tmp_path / "run").output_vectors) == (None, None)
    with pytest.raises(SparkvecError, match="--keep-output"):
        load(tmp_path / "run", side="output")
    with pytest.raises(SparkvecError, match="no model at"):
        load(tmp_path / "missing")
    with pytest.raises(SparkvecError, match="neither a run directory"):
        load(tmp_path)
    with pytest.raises(SparkvecError, match="not dict"):
        load({"cat": [1.0]})
    (tmp_path / "run/vectors/part-00001.parquet").unlink()
    with pytest.raises(SparkvecError, match="part-00001"):
        load(tmp_path / "run")


def test_assign_labels_uses_names_unless_they_collide():
    assert list(assign_labels(["a/one", "a/two", "b/two", "b/two"])) == ["one", "a/two", "b/two", "b/two (4)"]
    assert list(assign_labels(StoragePath.from_uri("a/one/"))) == ["one"]
