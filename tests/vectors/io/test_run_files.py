"""Large models, whose rows stay in the run's files. The threshold is lowered to make small runs count as large."""

import gc
import pickle
import shutil
import tempfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkvec
from sparkvec import SparkvecError, Vectors, load
from sparkvec.recommendation.recommender import Recommender
from sparkvec.run_directory.manifest import StageSpec, assign_part_names
from sparkvec.run_directory.writer import acquire_run_directory
from sparkvec.search import exact, lazy_matrix
from sparkvec.search.lazy_matrix import LazyMatrix, partition_rows
from sparkvec.storage import array_file
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors import key_lookup
from sparkvec.vectors.io import exporting, parquet_columns, parquet_matrix, run_files
from sparkvec.vectors.io.exporting import FORMATS
from sparkvec.vectors.io.parquet import write_vectors
from sparkvec.vectors.subwords import write_subword_vectors
from sparkvec.vectors.transform_tasks import stage_model
from tests.support import snapshot_directory

DIM = 8
SETTINGS = {"dim": DIM, "min_ngram": 2, "max_ngram": 4, "buckets": 10**5, "loss": "negative", "noise_exponent": 0.75}


def write_run(directory, row_count=300, seed=0, **settings):
    rng, words = np.random.default_rng(seed), pa.array([f"word{row}" for row in range(row_count)])
    specs = {"vectors": StageSpec({"seed": seed}, SETTINGS | settings)}
    names, files = ["vectors", "output_vectors", "subword_vectors"], {}
    with acquire_run_directory(directory, specs, names, overwrite=True) as run:
        job_directory, counts = run.allocate_job_directory(), np.arange(row_count, 0, -1)
        for name in names:
            matrix = rng.standard_normal((row_count, settings.get("dim", DIM)), np.float32)
            parts = {job_directory / f"{name}{rows.start}": rows for rows in partition_rows(matrix, matrix.size // 3)}
            for file, rows in parts.items():
                if name == "subword_vectors":
                    write_subword_vectors(file, np.arange(row_count)[rows] * (10**5 // row_count), matrix[rows])
                else:
                    write_vectors(file, rows.start, words[rows], counts[rows], matrix[rows])
            files |= assign_part_names(name, parts)
        run.commit_stage("vectors", files)
        run.publish()
    return directory


def set_chunk_size(monkeypatch, value_count):
    monkeypatch.setattr(lazy_matrix, "VALUES_PER_CHUNK", value_count)
    monkeypatch.setattr(exact, "VALUES_PER_CHUNK", value_count)
    monkeypatch.setattr(exporting, "VALUES_PER_CHUNK", value_count)


@pytest.fixture(autouse=True)
def lower_thresholds(monkeypatch):
    monkeypatch.setattr(run_files, "MAX_RESIDENT_VALUES", 0)
    monkeypatch.setattr(key_lookup, "MAX_DICTIONARY_KEYS", 0)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_columns, "VALUES_PER_ROW_GROUP", 30 * DIM)
    set_chunk_size(monkeypatch, 17 * DIM)
    return write_run(tmp_path / "run")


def read_with_arrow(directory):
    return np.array(pq.read_table(directory)["vector"].to_pylist(), np.float32)


PLAIN_OPTIONS = {"compression": "none", "use_dictionary": False}
REWRITE_OPTIONS = {
    "as written": None,
    "several pages": PLAIN_OPTIONS | {"max_rows_per_page": 7},
    "several version 1 pages": PLAIN_OPTIONS | {"max_rows_per_page": 7, "data_page_version": "1.0"},
    "version 1 page": PLAIN_OPTIONS | {"data_page_version": "1.0"},
    "compressed dictionary": {},
}


@pytest.mark.parametrize("layout", REWRITE_OPTIONS)
def test_read_rows_matches_arrow(run, layout):
    expected = read_with_arrow(run / "vectors")
    if REWRITE_OPTIONS[layout] is not None:
        for file in (run / "vectors").iterdir():
            pq.write_table(pq.read_table(file), file, row_group_size=40, **REWRITE_OPTIONS[layout])
    vectors = load(run)
    parquet_matrix._decode_row_group.cache_clear()

    @given(st.lists(st.integers(0, len(expected) - 1)))
    def check_rows(rows):
        np.testing.assert_array_equal(vectors.read_rows(rows), expected[rows], strict=True)

    check_rows()
    first_rows, chunks = zip(*vectors.iter_blocks(), strict=True)
    assert list(first_rows) == list(range(0, 300, 17))
    np.testing.assert_array_equal(np.concatenate(chunks), expected)
    is_decoded = bool(parquet_matrix._decode_row_group.cache_info().misses)
    assert is_decoded == (layout in ("several pages", "several version 1 pages", "compressed dictionary"))


@pytest.mark.parametrize(("row_count", "dim"), [(24, 1), (192, 1), (24_576, 1), (300, 100), (3300, 1000)])
def test_read_rows_decodes_no_row_group_of_any_size(tmp_path, row_count, dim):
    run = write_run(tmp_path / "run", row_count, dim=dim)
    parquet_matrix._decode_row_group.cache_clear()
    rows = [0, row_count // 2, row_count - 1]
    expected = pq.read_table(run / "vectors")["vector"].take(rows).to_pylist()
    assert load(run).read_rows(rows).tolist() == expected
    assert not parquet_matrix._decode_row_group.cache_info().misses


@pytest.mark.parametrize("rows", [[-1], [300], [0.5], [[0]], "word1"])
def test_read_rows_rejects_invalid_indices(run, rows):
    with pytest.raises(SparkvecError, match="row_indices must be a list of integers from 0 to 299"):
        load(run).read_rows(rows)


def assert_same_results(results, expected):
    assert [key for key, _ in results] == [key for key, _ in expected]
    assert dict(results) == pytest.approx(dict(expected), abs=1e-5)


@pytest.mark.parametrize("settings", [{}, {"loss": "hierarchical"}, {"embedding": "sum", "window_mode": "forward"}])
@pytest.mark.parametrize("top", [None, 130])
def test_queries_match_model_in_memory(run, settings, top):
    write_run(run, seed=1, **settings)
    vectors, expected = load(run, top), load(run, top, eager=True)
    words, unseen_words = ["word120", "word3", "word77"], [f"unseen{index}" for index in range(100)]
    assert (len(vectors), vectors.dim, vectors.checksum()) == (top or 300, DIM, expected.checksum())
    assert "keys" not in vars(vectors)
    assert "word5" in vectors and "word" not in vectors
    np.testing.assert_array_equal(vectors[words], expected[words])
    np.testing.assert_array_equal(vectors.get_vectors(unseen_words)[0], expected.get_vectors(unseen_words)[0])
    assert vectors.get_vectors(unseen_words)[1].any()
    assert_same_results(vectors.most_similar(words), expected.most_similar(words))
    assert_same_results(vectors.head(125).most_similar(words), expected.head(125).most_similar(words))
    for options in {}, {"candidates": expected.words[::2]}:
        assert_same_results(
            vectors.most_similar_cosmul(words, **options), expected.most_similar_cosmul(words, **options)
        )
        assert_same_results(vectors.most_similar_batch(words, **options)[0], expected.most_similar(words[0], **options))
        assert_same_results(vectors.recommend(words, **options), expected.recommend(words, **options))
    np.testing.assert_array_equal(vectors.embed_texts([words]), expected.embed_texts([words]))
    assert all(isinstance(part.row_source, LazyMatrix) for part in (vectors, vectors.output_vectors, vectors.subwords))
    np.testing.assert_array_equal(vectors.matrix, read_with_arrow(run / "vectors")[:top])
    np.testing.assert_array_equal(vectors.subwords.matrix, read_with_arrow(run / "subword_vectors"))
    assert vectors.counts.tolist() == expected.counts.tolist()


@pytest.mark.parametrize("format", FORMATS)
def test_export_matches_model_in_memory(run, tmp_path, format):
    for name, model in {"lazy": run, "eager": load(run, eager=True)}.items():
        sparkvec.export(model, tmp_path / name / "out", format)
    files, expected = (snapshot_directory(tmp_path / name) for name in ("lazy", "eager"))
    data_names = [name for name in expected if "manifest" not in name and "metadata/" not in name]
    assert data_names and all(files[name] == expected[name] for name in data_names if "_sparkvec" not in name)


def test_queries_and_export_allocate_a_fraction_of_the_matrix(tmp_path, monkeypatch):
    set_chunk_size(monkeypatch, 1 << 13)
    monkeypatch.setattr(array_file, "_MAX_WRITE_BYTES", 1 << 15)
    run = write_run(tmp_path / "run", 4000, dim=1000)

    def use_model():
        stage_model(vectors := load(run), StoragePath.from_uri(tmp_path))
        vectors.most_similar("word7"), vectors.recommend(["word7"]), vectors.checksum(), vectors["word3999"]
        sparkvec.export(run, tmp_path / "vectors.bin", "word2vec-binary", overwrite=True)

    use_model()  # imports modules
    tracemalloc.start()
    use_model()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4000 * 1000 * 4 / 4


@pytest.mark.parametrize("change_run", [lambda run: write_run(run, seed=1), shutil.rmtree])
def test_large_model_fails_after_its_run_changes(run, change_run):
    vectors, unread_vectors, resident_vectors = load(run), load(run), load(run)
    expected, _ = vectors["word1"], (resident_vectors.matrix, resident_vectors.keys)
    change_run(run)
    for query in lambda: vectors["word1"], lambda: vectors.matrix, lambda: "word1" in unread_vectors:
        with pytest.raises(SparkvecError, match="replaced or deleted after the model was loaded"):
            query()
    np.testing.assert_array_equal(resident_vectors["word1"], expected)


def test_pickles_of_model_outlive_run_and_row_source_is_a_handle(run):
    vectors = load(run)
    expected, handle = vectors.recommend(["word1"]), pickle.dumps(vectors.row_source)
    assert len(handle) < vectors.row_source.nbytes / 3
    np.testing.assert_array_equal(pickle.loads(handle)[5:9], vectors.read_rows(range(5, 9)))
    pickles = pickle.dumps(vectors), pickle.dumps(Recommender.from_vectors(vectors), protocol=5)
    shutil.rmtree(run)
    copy, recommender = map(pickle.loads, pickles)
    assert isinstance(copy, Vectors) and copy.subwords.matrix.shape == (300, DIM)
    assert_same_results(copy.recommend(["word1"]), expected)
    assert recommender.recommend_batch(pa.array([["word1"]]))[0][0]["item"].as_py() == expected[0][0]


@pytest.mark.parametrize("is_large", [False, True])
def test_train_deletes_temporary_run_when_model_no_longer_needs_it(tmp_path, monkeypatch, is_large):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(run_files, "MAX_RESIDENT_VALUES", 0 if is_large else 1000)
    outputs = sparkvec.train([["a", "b", "c"]] * 50, dim=4, epochs=1, keep_output=True).output_vectors
    gc.collect()
    assert bool(list(tmp_path.glob("sparkvec-*"))) == is_large
    assert outputs["a"].shape == (4,)
    del outputs
    gc.collect()
    assert not list(tmp_path.glob("sparkvec-*"))
