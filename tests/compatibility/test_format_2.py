"""`format_2.tar.xz` holds what version 0.2.0 (commit 0ec5b3c) wrote from synthetic inputs. Never regenerate it.

That commit ran `train_run` for each entry of `FINISHED_RUNS` and `INTERRUPTED_RUNS`, in the archive's directory. Each
interrupted run was stopped by a `KeyboardInterrupt` after the checkpoint of its `INTERRUPTED_ROUNDS` entry. `vocab/`
and `cooccur/` count `text.txt`. `ml_pipeline/` is a Tokenizer, a Word2Vec with subwords and phrases, and a GloVe, and
`ml_pipeline_model/` is its fit to `text.txt`.

`expected.json` and `expected.npz` hold what that commit read back: `load` of the finished runs, `load_checkpoint` of
the interrupted ones, and the result of resuming a copy of each. The CPU had AVX-512. Kernels round differently with
other SIMD widths, so stored values are compared exactly, and computed ones within a tolerance.
"""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
from pyspark.ml import Pipeline, PipelineModel

import sparkvec
from tests.support import read_metrics, snapshot_directory

COMMON_SETTINGS = {"dim": 4, "threads": 1, "seed": 3, "keep_output": True, "min_count": 1, "epochs": 4}
EVENTS = {"column": "item", "group_by": "user", "order_by": "time", "holdout": 1}
SUBWORDS = {"subwords": True, "buckets": 200}
# Each run's input and settings.
FINISHED_RUNS = {
    "skipgram": ("text.txt", {}),
    "glove": ("text.txt", {"model": "glove"}),
    "subwords": ("text.txt", SUBWORDS),
    "phrases": ("text.txt", {"phrases": 1, "phrase_threshold": 0.5}),
    "items": ("events.csv", EVENTS),
    "warm_start": ("new_text.txt", SUBWORDS | {"init": "subwords"}),
    "text_file": ("file", {}),
}
INTERRUPTED_RUNS = {
    "interrupted_working_sets": ("long_tail.txt", {"rounds": 36, "max_memory": "160k"}),
    "interrupted_working_set_replicas": (
        "long_tail.txt",
        SUBWORDS | {"replicas": 2, "rounds": 12, "max_memory": "380k"},
    ),
    "interrupted_dense_replicas": ("text.txt", {"replicas": 2, "rounds": 4}),
    "interrupted_glove_replicas": ("text.txt", {"model": "glove", "replicas": 2}),
    "interrupted_items": ("events.csv", EVENTS | {"rounds": 4}),
    "interrupted_from_vocab": ("vocab", {"rounds": 4}),
}
# Working sets are planned for 32 rounds at a time, so the first run resumes within those, and then plans the rest.
INTERRUPTED_ROUNDS = dict.fromkeys(INTERRUPTED_RUNS, 2) | {
    "interrupted_working_sets": 13,
    "interrupted_working_set_replicas": 5,
}
UNSEEN_WORDS = ["foxes", "w12x"]
# A file's fingerprint includes its absolute path. This one is the same wherever the archive is extracted.
RELOCATABLE_TEXT_FILE = Path("/proc/self/cwd/text.txt")


def read_corpus(name):
    """An input whose fingerprint does not depend on the directory that the archive is extracted into."""
    if name == "file":
        if not RELOCATABLE_TEXT_FILE.exists():
            pytest.skip("needs /proc")
        return RELOCATABLE_TEXT_FILE
    if name.endswith(".csv"):
        return pyarrow.csv.read_csv(name)
    if name.endswith(".txt"):
        return [line.split() for line in Path(name).read_text().splitlines()]
    return name


def train_run(name):
    corpus_name, settings = (FINISHED_RUNS | INTERRUPTED_RUNS)[name]
    return sparkvec.train(read_corpus(corpus_name), name, **COMMON_SETTINGS | settings)


def collect_arrays(vectors):
    arrays = {"input": vectors.matrix, "output": vectors.output_vectors.matrix}
    if vectors.subwords:
        arrays["unseen"] = vectors[UNSEEN_WORDS]
    return arrays


def assert_vectors_match(vectors, expected, result_name, tolerance):
    assert vectors.words == expected[result_name]["words"]
    assert vectors.counts.tolist() == expected[result_name]["counts"]
    assert vectors.settings.items() >= expected[result_name]["settings"].items()
    arrays = collect_arrays(vectors)
    assert list(arrays) == expected[result_name]["array_names"]
    with np.load("expected.npz") as expected_arrays:
        for array_name, array in arrays.items():
            np.testing.assert_allclose(array, expected_arrays[f"{result_name}/{array_name}"], rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_load_reads_finished_run(expected, name):
    vectors = sparkvec.load(name)
    assert_vectors_match(vectors, expected, name, tolerance=1e-6)
    assert vectors.checksum() == expected[name]["checksum"]
    assert sparkvec.load(name, side="output").checksum() == expected[name]["output_checksum"]
    assert sparkvec.load_checkpoint(name).checksum() == expected[name]["checksum"]


def test_embed_texts_joins_stored_phrases(expected):
    vectors = sparkvec.load("phrases")
    assert vectors.phrases.to_pylist() == expected["phrase_table"]
    np.testing.assert_allclose(vectors.embed_texts(["new york"])[0], vectors["new_york"], atol=1e-6)
    np.testing.assert_allclose(vectors.embed_texts(expected["texts"]), expected["text_vectors"], atol=1e-6)


def test_recommend_gives_stored_results(expected):
    vectors = sparkvec.load("items")
    for case in expected["recommendations"]:
        items, scores = zip(*vectors.recommend(case["history"], topn=5), strict=True)
        assert list(items) == case["items"]
        assert scores == pytest.approx(case["scores"], abs=1e-5)


def test_evaluate_reads_stored_holdout(expected):
    sparkvec.evaluate(["items"], sequences="items/holdout", out="evaluation")
    assert json.loads(Path("evaluation/summary.json").read_text()) == expected["holdout_summary"]


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_train_keeps_finished_run(expected, name):
    files_before = snapshot_directory(Path(name))
    assert train_run(name).checksum() == expected[name]["checksum"]
    assert snapshot_directory(Path(name)) == files_before


@pytest.mark.parametrize("name", INTERRUPTED_RUNS)
def test_load_checkpoint_reads_interrupted_run(expected, name):
    files_before = snapshot_directory(Path(name))
    assert_vectors_match(sparkvec.load_checkpoint(name), expected, f"{name}/checkpoint", tolerance=1e-6)
    assert snapshot_directory(Path(name)) == files_before


@pytest.mark.parametrize("name", INTERRUPTED_RUNS)
def test_train_resumes_interrupted_run(expected, caplog, name):
    with caplog.at_level("INFO", "sparkvec"):
        vectors = train_run(name)
    assert f"Resuming after round {INTERRUPTED_ROUNDS[name]} of" in caplog.text
    assert_vectors_match(vectors, expected, f"{name}/resumed", tolerance=1e-3)
    assert read_metrics(Path(name))["loss"] == pytest.approx(expected[f"{name}/resumed"]["loss"], rel=1e-4)
    assert not Path(name, "_sparkvec").exists()


@pytest.mark.parametrize(("source", "name"), [("vocab", "skipgram"), ("cooccur", "glove")])
def test_train_uses_stored_counts(expected, source, name):
    vectors = sparkvec.train(source, "from_counts", **COMMON_SETTINGS, model=name)
    assert dict(zip(vectors.words, vectors.counts, strict=True)) == Counter(Path("text.txt").read_text().split())
    np.testing.assert_allclose(vectors.matrix, sparkvec.load(name).matrix, atol=1e-3)


def test_train_continues_stored_run(expected):
    vectors = sparkvec.train(read_corpus("new_text.txt"), "continued", **COMMON_SETTINGS | SUBWORDS, init="subwords")
    assert_vectors_match(vectors, expected, "warm_start", tolerance=1e-3)


def test_saved_ml_pipelines_load(expected, spark):
    model = PipelineModel.load(str(Path("ml_pipeline_model").absolute()))
    rows = model.transform(spark.createDataFrame([(text,) for text in expected["texts"]], "text string")).collect()
    for column, stage in zip(("word2vec", "glove"), model.stages[1:], strict=True):
        assert stage.vectors.checksum() == expected["ml"][column]["checksum"]
        np.testing.assert_allclose([row[column] for row in rows], expected["ml"][column]["transform"], atol=1e-6)
    _, word2vec, glove = Pipeline.load(str(Path("ml_pipeline").absolute())).getStages()
    assert (word2vec.getVectorSize(), word2vec.getSubwords(), glove.getXMax()) == (4, True, 10)
