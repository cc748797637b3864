from dataclasses import replace

import numpy as np
import pytest

import sparkvec
from sparkvec.models.word2vec import cost_model
from sparkvec.models.word2vec.distributed import damping, replica_task
from sparkvec.models.word2vec.distributed.shard_files import ROUNDS_PER_LOOKAHEAD
from sparkvec.pipeline import planning
from sparkvec.run_directory.writer import RunWriter
from sparkvec.training import planner, trainer
from tests.support import compute_neighbor_purity, read_matrix_bytes, read_metrics, write_sessions

ITEM_COUNT, GROUP_COUNT = 6000, 20
SETTINGS = {"dim": 16, "min_count": 1, "sample": 0, "epochs": 2, "threads": 1, "max_memory": "600g"}
SUBWORDS = {"model": "cbow", "subwords": True, "position_weights": True, "buckets": 1000, "max_memory": "1400g"}


class InterruptedRunError(Exception):
    pass


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    file = write_sessions(tmp_path_factory.mktemp("sessions") / "log.txt", ITEM_COUNT, GROUP_COUNT, 150_000)
    file.write_text("".join(f"x{line.replace(' ', ' x')}\n" for line in file.read_text().splitlines()))
    return file


@pytest.fixture(autouse=True)
def scale_to_small_model(monkeypatch):
    """Each GiB of `max_memory` allows a replica 1 KiB of rows."""
    monkeypatch.setattr(planner, "_compute_row_limit", lambda settings, *_: (settings.max_memory_bytes or 2**60) >> 20)
    monkeypatch.setattr(cost_model, "MIN_WORKING_SET_SAVING_BYTES", 0)
    monkeypatch.setattr(damping, "SAMPLE_OFFSET_COUNT", 4)
    monkeypatch.setattr(
        trainer, "partition_model_rows", lambda size, *_: [slice(size * k // 3, size * (k + 1) // 3) for k in range(3)]
    )


@pytest.fixture
def working_set_sizes(monkeypatch):
    sizes, train_buffers = [], replica_task.train_buffers

    def record_and_train(schedule, model, *arguments):
        sizes.append(len(model.matrices["input"]))
        return train_buffers(schedule, model, *arguments)

    monkeypatch.setattr(replica_task, "train_buffers", record_and_train)
    return sizes


def compute_purity(vectors):
    return compute_neighbor_purity(sparkvec.Vectors([word[1:] for word in vectors.words], vectors.matrix), GROUP_COUNT)


@pytest.mark.parametrize("settings", [{}, {"model": "cbow"}, {"replicas": 2}, {"threads": 2}], ids=str)
def test_train_with_working_sets_recovers_groups(corpus, tmp_path, working_set_sizes, settings):
    vectors = sparkvec.train(corpus, tmp_path / "limited", **SETTINGS | settings)
    assert max(working_set_sizes) * 2 * 16 * 4 < 600 << 10 and max(working_set_sizes) < len(vectors) / 2
    whole_vectors = sparkvec.train(corpus, tmp_path / "whole", **SETTINGS | settings | {"max_memory": None})
    assert compute_purity(vectors) > max(0.9, compute_purity(whole_vectors) - 0.02)


@pytest.mark.parametrize("settings", [{}, {"replicas": 2}, SUBWORDS, SUBWORDS | {"replicas": 2}], ids=str)
def test_train_gives_same_bits_whenever_it_resumes_or_compacts(corpus, tmp_path, monkeypatch, settings):
    settings = SETTINGS | settings | {"rounds": ROUNDS_PER_LOOKAHEAD + 4, "epochs": 1}
    sparkvec.train(corpus, tmp_path / "baseline", **settings)
    save_checkpoint, make_plan = RunWriter.save_checkpoint, planning.make_plan

    def save_and_interrupt(writer, files, metadata):
        assert metadata.has_working_sets
        save_checkpoint(writer, files, metadata)
        if metadata.completed_round_count in (3, ROUNDS_PER_LOOKAHEAD, ROUNDS_PER_LOOKAHEAD + 4):
            raise InterruptedRunError

    monkeypatch.setattr(RunWriter, "save_checkpoint", save_and_interrupt)
    for generation_count in (2, 100, 1):
        monkeypatch.setattr(
            planning,
            "make_plan",
            lambda *arguments, count=generation_count: replace(make_plan(*arguments), max_generation_count=count),
        )
        with pytest.raises(InterruptedRunError):
            sparkvec.train(corpus, tmp_path / "resumed", **settings)
    sparkvec.train(corpus, tmp_path / "resumed", **settings | {"max_memory": None})
    assert read_matrix_bytes(tmp_path / "resumed") == read_matrix_bytes(tmp_path / "baseline")
    assert read_metrics(tmp_path / "resumed")["loss"] == read_metrics(tmp_path / "baseline")["loss"]


@pytest.mark.parametrize("replica_count", [1, 2])
def test_warm_start_with_working_sets_keeps_frozen_rows(corpus, tmp_path, working_set_sizes, replica_count):
    first_lines = tmp_path / "first.txt"
    first_lines.write_text("".join(corpus.read_text().splitlines(keepends=True)[:2000]))
    pretrained = sparkvec.train(first_lines, tmp_path / "first", **SETTINGS | {"epochs": 10, "max_memory": None})
    working_set_sizes.clear()
    vectors = sparkvec.train(
        corpus, tmp_path / "second", init=tmp_path / "first", freeze=True, replicas=replica_count, **SETTINGS
    )
    assert max(working_set_sizes) < len(vectors) / 2 and len(vectors) > len(pretrained)
    assert np.array_equal(vectors[pretrained.words], pretrained.matrix)
    assert compute_purity(vectors) > 0.9


def test_train_with_working_sets_gives_same_bits_on_spark(corpus, tmp_path, spark, working_set_sizes):
    settings = SETTINGS | {"replicas": 2, "rounds": 3, "epochs": 1, "max_memory": None}
    sparkvec.train(corpus, tmp_path / "spark", spark=spark, **settings)
    sparkvec.train(corpus, tmp_path / "in_process", master="in-process", **settings)
    assert read_matrix_bytes(tmp_path / "spark") == read_matrix_bytes(tmp_path / "in_process")
    assert max(working_set_sizes) < ITEM_COUNT
