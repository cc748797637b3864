import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.ml import Pipeline, PipelineModel

import sparkvec
from sparkvec.errors import SparkvecError
from sparkvec.models.word2vec.distributed import replica_task
from tests.support import read_metrics, snapshot_directory

COMMON_SETTINGS = {"dim": 8, "threads": 1, "seed": 3, "keep_output": True}
RUN_SETTINGS = {
    "skipgram": {"rounds": 3},
    "cbow": {"model": "cbow", "replicas": 2, "rounds": 3},
    "glove": {"model": "glove", "replicas": 2, "epochs": 3},
}


def assert_same_vectors(directory, reference_directory):
    """The archive was written with AVX2. Other instruction sets round differently."""
    for side in ("input", "output"):
        actual, reference = sparkvec.load(directory, side=side), sparkvec.load(reference_directory, side=side)
        assert actual.words == reference.words
        np.testing.assert_allclose(actual.matrix, reference.matrix, atol=1e-3)


@pytest.mark.parametrize("name", [*RUN_SETTINGS, "hybrid"])
def test_load_reads_finished_run(expected, name):
    vectors = sparkvec.load(name)
    assert (vectors.words, vectors.counts.tolist()) == (expected[name]["words"], expected[name]["counts"])
    assert vectors.checksum() == expected[name]["checksum"]
    assert vectors.settings.items() >= expected[name]["settings"].items()


def test_load_reads_output_vectors(expected):
    assert sparkvec.load("skipgram", side="output").checksum() == expected["skipgram"]["output_checksum"]


@pytest.mark.parametrize("name", RUN_SETTINGS)
def test_train_keeps_finished_run(expected, name):
    vectors = sparkvec.train("corpus.txt", name, **COMMON_SETTINGS, **RUN_SETTINGS[name])
    assert vectors.checksum() == expected[name]["checksum"]
    before = snapshot_directory(Path(name))
    with pytest.raises(SparkvecError, match="dim"):
        sparkvec.train("corpus.txt", name, **COMMON_SETTINGS | {"dim": 9}, **RUN_SETTINGS[name])
    assert snapshot_directory(Path(name)) == before


@pytest.mark.parametrize("name", RUN_SETTINGS)
def test_train_resumes_interrupted_run(expected, caplog, name):
    with caplog.at_level("INFO", "sparkvec"):
        sparkvec.train("corpus.txt", f"interrupted_{name}", **COMMON_SETTINGS, **RUN_SETTINGS[name])
    assert "Resuming after round 1" in caplog.text
    losses, reference_losses = (read_metrics(Path(run))["loss"] for run in (f"interrupted_{name}", name))
    if name == "glove":
        assert_same_vectors(f"interrupted_{name}", name)
        assert losses == pytest.approx(reference_losses, rel=1e-3)
        return
    # Word2vec's kernels group the updates differently from version 0.1.0's, so the trajectories differ by SGD noise.
    actual, reference = sparkvec.load(f"interrupted_{name}"), sparkvec.load(name)
    assert actual.words == reference.words
    assert np.linalg.norm(actual.matrix - reference.matrix) < 0.05 * np.linalg.norm(reference.matrix)
    assert losses[-1] == pytest.approx(reference_losses[-1], rel=0.02)


@pytest.mark.parametrize("name", ["skipgram", "cbow"])
def test_train_resumes_from_exactly_the_stored_rows(expected, monkeypatch, name):
    directory = Path(f"interrupted_{name}")
    file = json.loads((directory / "manifest.json").read_text())["pending"]["checkpoint"]["files"]["model/part-00000"]
    stored_matrices = np.fromfile(directory / file, np.float32, 2 * 8 * len(expected[name]["words"])).reshape(2, -1, 8)
    monkeypatch.setattr(replica_task, "train_buffers", lambda *_: {})
    sparkvec.train("corpus.txt", directory, **COMMON_SETTINGS, **RUN_SETTINGS[name])
    for side, matrix in zip(("input", "output"), stored_matrices, strict=True):
        np.testing.assert_array_equal(sparkvec.load(directory, side=side).matrix, matrix)


def test_train_resumes_interrupted_run_on_token_lists(expected, caplog):
    sequences = [line.split() for line in Path("corpus.txt").read_text().splitlines()]
    settings = COMMON_SETTINGS | RUN_SETTINGS["skipgram"]
    with pytest.raises(SparkvecError, match="corpus"):
        sparkvec.train(sequences[1:], "interrupted_token_lists", **settings)
    with caplog.at_level("INFO", "sparkvec"):
        vectors = sparkvec.train(sequences, "interrupted_token_lists", **settings)
    assert "Resuming after round 1" in caplog.text
    assert vectors.words == expected["skipgram"]["words"]


@pytest.mark.parametrize(("source", "settings"), [("vocab", {}), ("cooccur", {"model": "glove", "window": 3})])
def test_train_uses_stored_counts(expected, source, settings):
    from_counts = sparkvec.train(source, "from_counts", dim=8, threads=1, model=settings.get("model"))
    from_text = sparkvec.train("corpus.txt", "from_text", dim=8, threads=1, **settings)
    assert dict(zip(from_counts.words, from_counts.counts, strict=True)) == Counter(
        Path("corpus.txt").read_text().split()
    )
    assert (from_counts.matrix == from_text.matrix).all()


def test_train_continues_stored_run(expected):
    vectors = sparkvec.train("corpus.txt", "continued", init="skipgram", freeze=True)
    assert (vectors[expected["skipgram"]["words"]] == sparkvec.load("skipgram").matrix).all()


def test_commands_replace_their_stored_outputs(expected):
    assert sparkvec.load("mllib_export").checksum() == expected["skipgram"]["checksum"]
    sparkvec.export("cbow", "mllib_export", "mllib", overwrite=True)
    assert sparkvec.load("mllib_export").checksum() == expected["cbow"]["checksum"]
    assert len(pq.read_table(sparkvec.neighbors("skipgram", "neighbors", k=3, overwrite=True))) == 3 * 12
    assert sparkvec.combine(["skipgram", "glove"], "hybrid").checksum() == expected["hybrid"]["checksum"]


def test_saved_ml_pipelines_load(expected, spark):
    frame = spark.createDataFrame([(expected["transform"]["text"],)], "text string")
    row = PipelineModel.load(str(Path("ml_pipeline_model").absolute())).transform(frame).first()
    for column in ("word2vec", "glove"):
        assert row[column].tolist() == expected["transform"][column]
    _, word2vec, glove = Pipeline.load(str(Path("ml_pipeline").absolute())).getStages()
    assert (word2vec.getVectorSize(), word2vec.getMaxIter(), glove.getXMax()) == (8, 2, 10)


@pytest.mark.parametrize("name", RUN_SETTINGS)
def test_load_checkpoint_reads_interrupted_run(expected, name):
    vectors = sparkvec.load_checkpoint(f"interrupted_{name}")
    assert vectors.words == expected[name]["words"] and 0 < vectors.settings["checkpoint_progress"] < 0.5
    assert np.vecdot(vectors.unit, sparkvec.load(name).unit).mean() > 0.3
