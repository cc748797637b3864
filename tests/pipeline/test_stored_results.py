"""What a command does with the results that its directory already holds."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

import sparkvec
from sparkvec.corpus.sources import fingerprint
from sparkvec.errors import SparkvecError
from sparkvec.models.word2vec.trainer import Word2VecTrainer
from sparkvec.run_directory.writer import RunWriter
from tests.support import read_cooccurrences, read_matrix_bytes, read_word_counts, snapshot_directory

TEXT = "a b c d\n" * 50 + "e f\n" * 2


def write_corpus(path, text=TEXT):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    return path


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "a.txt")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def read_manifest_document(directory):
    return json.loads((directory / "manifest.json").read_text())


def snapshot_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


def interrupt_training(monkeypatch, *arguments, **settings):
    save_checkpoint = RunWriter.save_checkpoint

    def save_and_interrupt(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunWriter, "save_checkpoint", save_and_interrupt)
        sparkvec.train(*arguments, rounds=2, **settings)


@pytest.mark.parametrize("command", [sparkvec.train, sparkvec.vocab, sparkvec.cooccur])
def test_repeated_command_writes_nothing(corpus, out, command):
    command(corpus, out)
    before = snapshot_modification_times(out)
    command(corpus, out)
    assert snapshot_modification_times(out) == before
    command(corpus, out, overwrite=True)
    assert snapshot_modification_times(out) != before


def test_repeated_command_keeps_defaults_of_its_run(corpus, out, monkeypatch):
    checksum = sparkvec.train(corpus, out, model="cbow", dim=8, min_count=2).checksum()
    monkeypatch.setattr(Word2VecTrainer, "get_default_settings", lambda _: {"rate": 0.01, "window": 2})
    assert sparkvec.train(corpus, out, model="cbow", dim=8, min_count=2).checksum() == checksum
    assert sparkvec.train(corpus, out, dim=8, overwrite=True).settings["window"] == 2


def test_interrupted_run_resumes_after_default_changes_and_setting_is_added(corpus, out, tmp_path, monkeypatch):
    sparkvec.train(corpus, tmp_path / "baseline", dim=8, threads=1, rounds=2)
    interrupt_training(monkeypatch, corpus, out, dim=8, threads=1)
    document = json.loads(
        (out / "manifest.json").read_text(), object_hook=lambda entry: entry.pop("lowercase", None) or entry
    )
    (out / "manifest.json").write_text(json.dumps(document))
    monkeypatch.setattr(Word2VecTrainer, "get_default_settings", lambda _: {"rate": 0.01})
    with pytest.raises(SparkvecError, match="lowercase = False, not True"):
        sparkvec.train(corpus, out, lowercase=True)
    sparkvec.train(corpus, out, dim=8, rounds=2, threads=1)
    assert read_matrix_bytes(out) == read_matrix_bytes(tmp_path / "baseline")


def test_train_rejects_different_explicit_setting(corpus, out):
    sparkvec.train(corpus, out, dim=8)
    before = snapshot_directory(out)
    with pytest.raises(SparkvecError, match=r"\(window = 5, not 3\).*--overwrite"):
        sparkvec.train(corpus, out, window=3)
    assert snapshot_directory(out) == before


@pytest.mark.parametrize(
    ("command", "settings", "difference"),
    [
        (sparkvec.train, {"model": "cbow", "dim": 32}, "model = 'cbow', not 'skipgram'.*dim = 32, not 100"),
        (sparkvec.train, {"holdout": 1}, "holdout = 1, not 0"),
        (sparkvec.vocab, {"min_count": 2}, "min_count = 2, not 5"),
        (sparkvec.cooccur, {"window": 3}, "window = 3, not 10"),
    ],
)
def test_command_rejects_omitted_explicit_setting(corpus, out, command, settings, difference):
    command(corpus, out, **settings)
    before = snapshot_directory(out)
    with pytest.raises(SparkvecError, match=f"{difference}.*--overwrite"):
        command(corpus, out)
    assert snapshot_directory(out) == before


def test_interrupted_run_rejects_omitted_explicit_setting(corpus, out, monkeypatch):
    interrupt_training(monkeypatch, corpus, out, dim=32)
    with pytest.raises(SparkvecError, match="dim = 32, not 100"):
        sparkvec.train(corpus, out, rounds=2)


def test_repeated_command_may_omit_explicit_default_and_machine_settings(corpus, out):
    checksum = sparkvec.train(corpus, out, dim=100, threads=1, max_memory="2g").checksum()
    assert sparkvec.train(corpus, out).checksum() == checksum


@pytest.mark.parametrize("command", [sparkvec.train, sparkvec.vocab])
def test_command_rejects_max_memory_below_fixed_overhead(corpus, out, command):
    with pytest.raises(SparkvecError, match="--max-memory is 300m, but a process needs 500 MiB"):
        command(corpus, out, max_memory="300m")
    assert not out.exists()


def test_each_stage_records_its_own_settings(corpus, out):
    sparkvec.cooccur(corpus, out)
    cooccurrences = read_cooccurrences(out)
    assert sparkvec.train(corpus, out, model="cbow", dim=32).settings["window"] == 5
    document = read_manifest_document(out)
    assert (document["settings"]["model"], document["settings"]["dim"]) == ("cbow", 32)
    assert document["stages"]["cooccurrence"]["settings"]["window"] == 10 and read_cooccurrences(out) == cooccurrences


@pytest.mark.parametrize("command", [sparkvec.vocab, sparkvec.cooccur])
def test_counting_keeps_vectors(corpus, out, command):
    vectors = sparkvec.train(corpus, out, dim=8, keep_output=True)
    command(corpus, out, min_count=2, overwrite=True)
    assert len(read_word_counts(out)) == 6 and len(sparkvec.load(out, side="output")) == 4
    assert sparkvec.load(out).settings == vectors.settings == read_manifest_document(out)["settings"]
    assert sparkvec.train(corpus, out, dim=8, keep_output=True).checksum() == vectors.checksum()


@pytest.mark.parametrize("command", [sparkvec.vocab, sparkvec.train])
def test_command_never_invalidates_cooccurrence_that_it_does_not_rebuild(corpus, out, command):
    sparkvec.cooccur(corpus, out)
    before = snapshot_directory(out)
    with pytest.raises(SparkvecError, match="cooccurrence uses the word ids"):
        command(corpus, out, min_count=2, overwrite=True)
    assert snapshot_directory(out) == before


def test_train_replaces_glove_run_together_with_its_cooccurrence(corpus, out):
    sparkvec.train(corpus, out, model="glove", dim=8)
    sparkvec.train(corpus, out, dim=8, overwrite=True)
    assert (out / "cooccurrence").exists()
    sparkvec.train(corpus, out, model="glove", dim=8, overwrite=True)
    assert len(sparkvec.train(corpus, out, dim=8, min_count=2, overwrite=True)) == 6
    assert not (out / "cooccurrence").exists()


@pytest.mark.parametrize("deleted_directory", ["vocab", "cooccurrence", "vectors"])
def test_overwrite_rebuilds_deleted_stage(corpus, out, deleted_directory):
    sparkvec.train(corpus, out, model="glove", dim=8)
    file_names = snapshot_directory(out).keys()
    shutil.rmtree(out / deleted_directory)
    sparkvec.train(corpus, out, model="glove", dim=8, overwrite=True)
    assert snapshot_directory(out).keys() == file_names


def test_counting_keeps_checkpoint(corpus, out, monkeypatch):
    interrupt_training(monkeypatch, corpus, out, dim=8)
    with pytest.raises(SparkvecError, match="unfinished training"):
        sparkvec.vocab(corpus, out, overwrite=True)
    assert read_manifest_document(out)["pending"]["checkpoint"]


def test_combine_and_train_replace_each_other_only_with_overwrite(corpus, out):
    vectors = sparkvec.train(corpus, out, dim=8, keep_output=True)
    with pytest.raises(SparkvecError, match="different run"):
        sparkvec.combine([vectors, vectors], out)
    assert sparkvec.combine([vectors, vectors], out, overwrite=True).dim == sparkvec.load(out).dim == 16
    with pytest.raises(SparkvecError, match="different run"):
        sparkvec.train(corpus, out, dim=8)
    assert sparkvec.train(corpus, out, dim=8, overwrite=True).dim == 8


@pytest.mark.parametrize("model", ["skipgram", "glove"])
@pytest.mark.parametrize("other_path", ["a.txt", "other/a.txt"])
def test_corpora_with_equal_names_sizes_and_times_differ(corpus, out, tmp_path, model, other_path):
    sparkvec.train(corpus, out, dim=8, model=model)
    other_corpus = write_corpus(tmp_path / other_path, TEXT.replace("c d", "xyz"))
    with pytest.raises(SparkvecError, match="another corpus"):
        sparkvec.train(other_corpus, out)
    assert sparkvec.train(other_corpus, out, dim=8, model=model, overwrite=True).words == ["a", "b", "xyz"]


def test_overwrite_recounts_edit_that_fingerprint_missed(corpus, out, monkeypatch):
    monkeypatch.setattr(fingerprint, "_list_samples", lambda *_: [])
    sparkvec.train(corpus, out, dim=8)
    write_corpus(corpus, TEXT.replace("c d", "xyz"))
    assert sparkvec.train(corpus, out, dim=8, overwrite=True).words == ["a", "b", "xyz"]


def test_warm_start_resumes_after_its_source_is_repeated_or_moved(corpus, out, tmp_path, monkeypatch, caplog):
    sparkvec.train(corpus, tmp_path / "old", dim=8)
    interrupt_training(monkeypatch, corpus, out, init=tmp_path / "old")
    sparkvec.train(corpus, tmp_path / "old", dim=8)
    shutil.move(tmp_path / "old", tmp_path / "moved")
    with caplog.at_level("INFO", "sparkvec"):
        sparkvec.train(corpus, out, init=tmp_path / "moved", rounds=2)
    assert "Resuming after round 1" in caplog.text


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "metrics.json", "vectors/part-00000.parquet"])
def test_train_preserves_unmanaged_files(corpus, out, name):
    user_file = out / name
    user_file.parent.mkdir(parents=True)
    user_file.write_text("{}")
    with pytest.raises(SparkvecError):
        sparkvec.train(corpus, out, dim=8)
    assert snapshot_directory(out) == {name: b"{}"}
    if name == "notes.txt":
        sparkvec.train(corpus, out, dim=8, overwrite=True, model="glove")
        sparkvec.train(corpus, out, dim=8, overwrite=True, min_count=2)
    else:
        with pytest.raises(SparkvecError, match="sparkvec"):
            sparkvec.train(corpus, out, dim=8, overwrite=True)
    assert user_file.read_text() == "{}"


def test_overwrite_keeps_old_vectors_when_training_fails(corpus, out, synthetic_dataset):
    matrix_bytes = sparkvec.train(corpus, out, dim=32).matrix.tobytes()
    with pytest.raises(SparkvecError, match="diverged"):
        sparkvec.train(synthetic_dataset.corpus, out, dim=32, overwrite=True, rate=50)
    assert read_matrix_bytes(out) == matrix_bytes
    assert "fox_old" in sparkvec.train(synthetic_dataset.corpus, out, dim=32, epochs=1, overwrite=True)


def test_encoded_corpus_has_no_wider_permissions_than_input(corpus, out, tmp_path, monkeypatch):
    corpus.chmod(0o600)
    sparkvec.vocab(corpus, out)
    assert {file.stat().st_mode & 0o777 for file in (out / "corpus").iterdir()} == {0o600}
    interrupt_training(monkeypatch, corpus, tmp_path / "run", dim=8)
    assert (tmp_path / "run/_sparkvec").stat().st_mode & 0o777 == 0o700


def test_ctrl_c_cancels_in_process_training_and_leaves_resumable_run(synthetic_dataset, out):
    command = [sys.executable, "-m", "sparkvec", "train", synthetic_dataset.corpus, "--out", out, "--dim=32"]
    command += ["--epochs=100000", "--rounds=1"]
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint) as process:
        while not list(out.glob("_sparkvec/jobs/*/progress")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=100)[1]
    assert process.returncode == 1
    assert list(read_manifest_document(out)["pending"]["stages"]) == ["vocab", "corpus"]
