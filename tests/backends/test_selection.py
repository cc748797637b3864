import os

import pytest

import sparkvec
from sparkvec.backends import selection
from sparkvec.backends.in_process import InProcessBackend
from sparkvec.backends.selection import BackendSelector
from sparkvec.backends.spark.backend import SparkBackend
from tests.support import run_sparkvec


@pytest.mark.parametrize(
    ("master", "input_bytes", "expected_type"),
    [
        (None, 10**9 - 1, InProcessBackend),
        (None, 10**9, SparkBackend),
        ("local[2]", 1, SparkBackend),
        ("in-process", 10**9, InProcessBackend),
    ],
)
def test_select_backend_follows_master_and_input_size(master, input_bytes, expected_type):
    with BackendSelector(master=master) as backends:
        backend = backends.select_backend(input_bytes)
        assert isinstance(backend, expected_type) and backends.select_backend() is backend


def test_train_uses_active_session_and_leaves_it_running(spark, caplog):
    with caplog.at_level("INFO", "sparkvec"):
        assert len(sparkvec.train([["a", "b"]] * 9, dim=32)) == 2
    assert "Backend: Spark, on local[2]" in caplog.text and spark.range(3).count() == 3


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.txt", "a b\n" * 9, []),
        ("a.jsonl", '{"text": "a b"}\n' * 9, []),
        ("a.csv", "user,time,item\n" + "u,1,a\nu,2,b\n" * 9, ["--column=item", "--group-by=user", "--order-by=time"]),
    ],
    ids=["text", "table", "events"],
)
def test_train_needs_no_java(tmp_path, name, content, flags):
    (tmp_path / name).write_text(content)
    environment = os.environ | {"JAVA_HOME": str(tmp_path), "PATH": str(tmp_path)}
    process = run_sparkvec("train", name, "--out=run", "--dim=32", *flags, cwd=tmp_path, env=environment)
    assert "Backend: in-process" in process.stderr
    assert sparkvec.load(tmp_path / "run").words == ["a", "b"]


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "skipgram"},
        {"model": "cbow", "replicas": 3, "rounds": 2},
        {"model": "glove", "replicas": 2},
        {"loss": "hierarchical"},
        {"dim": 100, "replicas": 2, "rounds": 2, "subwords": True},
    ],
    ids=str,
)
def test_backends_give_bitwise_identical_vectors(spark, synthetic_dataset, monkeypatch, settings):
    settings = {"dim": 32, "threads": 1, "epochs": 2} | settings
    spark_matrix = sparkvec.train(synthetic_dataset.corpus, spark=spark, **settings).matrix
    monkeypatch.setattr(selection, "get_active_session", lambda: None)
    monkeypatch.delattr(SparkBackend, "map_tasks")
    assert sparkvec.train(synthetic_dataset.corpus, **settings).matrix.tobytes() == spark_matrix.tobytes()
