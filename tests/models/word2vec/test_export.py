"""Exports and warm starts of a model with several parameter shards."""

from itertools import pairwise

import numpy as np
import pytest

import sparkvec
from sparkvec.training import shard_runner, trainer
from sparkvec.vectors.io import run_files
from sparkvec.vectors.subwords import compute_ngram_buckets
from tests.models.test_subwords import CBOW_SUM, write_inflected_corpus

SETTINGS = CBOW_SUM | {"dim": 20, "subwords": True, "keep_output": True, "epochs": 1, "threads": 1, "replicas": 1}


@pytest.fixture(autouse=True)
def split_model_into_shards(monkeypatch):
    def partition_model_rows(row_count, *_):
        return [slice(*bounds) for bounds in pairwise(row_count * index // 5 for index in range(6))]

    monkeypatch.setattr(trainer, "partition_model_rows", partition_model_rows)


def train_and_warm_start(directory, spark):
    """The bytes of every matrix of a model, and of a warm start from it with and without `freeze`."""
    directory.mkdir()
    settings = SETTINGS | ({"spark": spark} if spark else {"master": "in-process"})
    for name, held_out_suffix in (("old.txt", 0), ("new.txt", 1)):
        write_inflected_corpus(directory / name, held_out_suffix=held_out_suffix)
    models = [sparkvec.train(directory / "old.txt", directory / "old", **settings)]
    for freeze in (False, True):
        options = settings | {"init": directory / "old", "freeze": freeze}
        models.append(sparkvec.train(directory / "new.txt", directory / str(freeze), **options))
    np.testing.assert_array_equal(models[2][models[0].words], models[0].matrix)
    return [part.matrix.tobytes() for model in models for part in (model, model.output_vectors, model.subwords)]


def test_result_is_independent_of_memory_and_backend(tmp_path, monkeypatch, optional_spark):
    expected = train_and_warm_start(tmp_path / "driver", None)
    for name, value in {"MAX_LOCAL_DRIVER_BYTES": 0, "MIN_CHUNK_BYTES": 0, "WORKER_BYTES": 1 << 50}.items():
        monkeypatch.setattr(shard_runner, name, value)
    monkeypatch.setattr(run_files, "MAX_RESIDENT_VALUES", 0)
    assert train_and_warm_start(tmp_path / "tasks", optional_spark) == expected


@pytest.mark.parametrize("subwords", [False, True])
def test_export_adds_output_vectors_and_subtracts_mean(tmp_path, subwords):
    write_inflected_corpus(corpus := tmp_path / "corpus.txt")
    settings = SETTINGS | {"subwords": subwords}
    plain = sparkvec.train(corpus, **settings | {"embedding": "input", "center": False})
    finished = sparkvec.train(corpus, **settings)
    sums = plain.matrix + plain.output_vectors.matrix
    np.testing.assert_allclose(finished.matrix, sums - sums.mean(0), atol=1e-5)
    np.testing.assert_allclose(finished.output_vectors.settings["embedding_mean"], sums.mean(0), atol=1e-5)
    if subwords:  # each n-gram row gains the mean change of its words
        table = finished.subwords
        indptr, buckets = compute_ngram_buckets(finished.keys, table.min_ngram, table.max_ngram, table.bucket_count)
        incidence = np.zeros((len(table.buckets), len(finished)))
        np.add.at(incidence, (table.buckets.searchsorted(buckets), np.arange(len(finished)).repeat(np.diff(indptr))), 1)
        mean_changes = incidence @ (finished.matrix - plain.matrix) / incidence.sum(1, keepdims=True)
        np.testing.assert_allclose(table.matrix, plain.subwords.matrix + mean_changes, atol=1e-5)
