import bz2
import gzip
import logging
import lzma
from collections import Counter
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs as arrow_fs

import sparkvec
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import resolve_settings
from sparkvec.storage.paths import StoragePath
from tests.corpus.archives import create_archive
from tests.support import read_word_counts

TEXT = "szép idő van ma\n<unk> </s> null nan NA 007\nma szép ma\n"
COUNTS = dict(sorted(Counter(TEXT.split()).items(), key=lambda entry: (-entry[1], entry[0].encode())))
DATA = TEXT.encode()


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("clean.txt", DATA, {}),
        ("windows.txt", TEXT.replace("\n", "\r\n\r\n").replace(" ", " \t  ").strip().encode("utf-8-sig"), {}),
        ("old mac é [1].txt", DATA.replace(b"\n", b"\r"), {}),
        ("_a.txt", DATA, {}),
        ("a.gz", gzip.compress(DATA[:20]) + gzip.compress(DATA[20:]), {}),
        ("a.txt.bz2", bz2.compress(DATA), {}),
        ("a.xz", lzma.compress(DATA), {}),
        ("a.zst", zstd.compress(DATA), {}),
        ("a.txt", TEXT.encode("cp1250"), {"encoding": "windows-1250"}),
        ("a.txt", TEXT.encode("utf-16"), {"encoding": "utf-16"}),
        ("a.txt", DATA + b"\xc5", {"encoding_errors": "ignore"}),
    ],
    ids=range(11),
)
def test_vocab_is_independent_of_encoding_compression_and_line_endings(runner, tmp_path, name, content, settings):
    (tmp_path / name).write_bytes(content)
    assert list(runner.count_words(tmp_path / name, **settings).items()) == list(COUNTS.items())


def test_directories_and_globs_list_every_file_once(runner, tmp_path):
    directory = tmp_path / "my corpus"
    (directory / "deep" / "er").mkdir(parents=True)
    for name, line in zip(["_a.txt", "deep/b.txt", "deep/er/c.txt"], TEXT.splitlines(), strict=True):
        (directory / name).write_text(line)
    for marker in ["_SUCCESS", ".part-0.crc", "deep/.DS_Store"]:
        (directory / marker).write_bytes(b"\0\xff")
    assert (
        runner.count_words(directory)
        == runner.count_words(directory / "**" / "*.txt")
        == runner.count_words([directory, directory / "_a.txt"])
        == COUNTS
    )
    assert runner.count_words(directory / "**" / "deep" / "*") == Counter(TEXT.partition("\n")[2].split())
    assert runner.count_words(directory / "d*" / "?.txt") == Counter(TEXT.splitlines()[1].split())


def test_vocab_excludes_output_directory(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    for _ in range(2):
        sparkvec.vocab(tmp_path, tmp_path / "out", min_count=1)
    assert read_word_counts(tmp_path / "out") == COUNTS


@pytest.mark.parametrize("suffix", [".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst"])
def test_vocab_reads_archive_of_one_file(runner, write_file, suffix):
    data = create_archive(suffix, {"d/._a": b"\0", "d/a": DATA})
    assert runner.count_words(write_file(f"a{suffix}", data)) == COUNTS
    table = create_archive(suffix, {"a.csv": b"id,text\n1,a b\n"})
    assert runner.count_words(write_file(f"table{suffix}", table), column="text") == {"a": 1, "b": 1}
    with pytest.raises(SparkvecError, match="truncated, corrupt"):
        runner.count_words(write_file(f"truncated{suffix}", data[: 1600 if suffix == ".tar" else -5]))


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("a.zip", {"a": DATA, "b": DATA}, r"holds 2 files, \['a', 'b'\]"),
        ("a.tar", {"a": DATA * 50_000, "b": DATA}, r"holds 2 files, \['a', 'b'\]"),
        ("a.tar", {}, "holds no file"),
        ("a.zip", {"a.parquet": DATA}, "holds a.parquet.*Extract it"),
        ("a.zip", {"a.xlsx": DATA}, "Save the sheet as CSV"),
    ],
    ids=range(5),
)
def test_vocab_rejects_other_archives(runner, write_file, name, members, message):
    with pytest.raises(SparkvecError, match=message):
        runner.count_words(write_file(name, create_archive(name[1:], members)))


def test_vocab_rejects_archive_without_its_suffix(runner, write_file):
    with pytest.raises(SparkvecError, match=r"a\.gz.*archive"):
        runner.count_words(write_file("a.gz", create_archive(".tar.gz", {"a": DATA})), encoding_errors="replace")


def test_vocab_rejects_workbook_with_csv_advice(runner, write_file):
    with pytest.raises(SparkvecError, match=r"a\.xlsx is a workbook. Save the sheet as CSV"):
        runner.count_words(write_file("a.xlsx", b"PK"), column="item", group_by="user")


@pytest.mark.parametrize(("create_writer", "open_reader"), [("new_stream", "open_stream"), ("new_file", "open_file")])
def test_vocab_rejects_arrow_dataset_with_working_advice(runner, write_file, create_writer, open_reader):
    directory = write_file("d/state.json", "{}").parent
    file = directory / "data-00000-of-00001.arrow"
    table = pa.table({"text": [TEXT]})
    with getattr(pa.ipc, create_writer)(file, table.schema) as writer:
        writer.write_table(table)
    for corpus in (directory, file):
        with pytest.raises(SparkvecError, match=f"Arrow IPC.*{open_reader}"):
            runner.count_words(corpus)
    assert runner.count_words(getattr(pa.ipc, open_reader)(path).read_all() for path in [file]) == COUNTS


@pytest.mark.parametrize("pattern", ["", "*", "**/*.txt", "*/*.txt", "deep/link.txt"])
def test_vocab_rejects_dangling_symbolic_link(runner, write_file, tmp_path, pattern):
    link = write_file("d/deep/a.txt", TEXT).with_name("link.txt")
    link.with_name(".#a.txt").symlink_to("lock")  # hidden, as Emacs writes it
    assert runner.count_words(tmp_path / "d") == COUNTS
    link.symlink_to("absent.txt")
    with pytest.raises(SparkvecError, match=r"link\.txt is a symbolic link to absent\.txt"):
        runner.count_words(tmp_path / "d" / pattern)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty.* 0 tokens"),
        (b"\n \n", "empty.* 0 tokens"),
        (b"a b a\n", "No word occurs 5 times.* 3 tokens: 2 distinct, the most frequent 2"),
        (b"a\nb\n" * 9, "18 tokens, 2 word.*no row that holds two"),
        (b'{"text": "a b"}\n' * 9, "JSON Lines"),
        ("idő ".encode("cp1250") * 9, "a.txt is not valid utf-8.*--encoding"),
    ],
    ids=range(6),
)
def test_train_rejects_invalid_corpus_and_accepts_corrected_one(tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(SparkvecError, match=message):
        sparkvec.train(tmp_path / "a.txt", tmp_path / "out")
    (tmp_path / "a.txt").write_text(TEXT)
    assert sparkvec.train(tmp_path / "a.txt", tmp_path / "out", min_count=1).words == list(COUNTS)


def test_vocab_names_missing_file(runner, tmp_path):
    for name in ("absent.txt", "*.none"):
        with pytest.raises(SparkvecError, match="There is no file at"):
            runner.count_words(tmp_path / name)


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*", "**/*.*", "shell"])
def test_vocab_excludes_finished_and_interrupted_run_directories(runner, write_file, tmp_path, caplog, pattern):
    caplog.set_level(logging.INFO)
    file = write_file("d/a.txt", TEXT)
    sparkvec.vocab(file, tmp_path / "d/finished", min_count=1)
    write_file("d/finished/notes.txt", "notes")
    write_file("d/interrupted/_sparkvec/jobs/1/part.bin", b"\0")
    corpus = sorted((tmp_path / "d").iterdir()) if pattern == "shell" else f"{tmp_path}/d/{pattern}"
    assert runner.count_words(corpus) == COUNTS
    assert "run directory file(s)" in caplog.text


def test_glob_excludes_run_files_without_matching_the_manifest(runner, tmp_path):
    (tmp_path / "d").mkdir()
    pq.write_table(pa.table({"word": [TEXT]}), tmp_path / "d/a.parquet")
    sparkvec.vocab(tmp_path / "d/a.parquet", tmp_path / "d/run", min_count=1)
    assert runner.count_words(f"{tmp_path}/d/**/*.parquet") == COUNTS
    assert runner.count_words(sorted(tmp_path.glob("d/**/*.parquet"))) == COUNTS


@pytest.mark.parametrize("pattern", ["", "*", "shell"])
def test_corpus_directory_can_be_the_output_directory(write_file, pattern):
    directory = write_file("d/a.txt", TEXT).parent

    def count_words(**options):
        corpus = sorted(directory.iterdir()) if pattern == "shell" else directory / pattern
        sparkvec.vocab(corpus, directory, min_count=1, **options)
        return read_word_counts(directory)

    assert count_words(overwrite=True) == count_words() == COUNTS
    write_file("d/b.txt", "new")
    with pytest.raises(SparkvecError, match="another corpus"):
        count_words()
    assert count_words(overwrite=True) == COUNTS | {"new": 1}


def test_foreign_manifest_is_an_ordinary_file(runner, write_file):
    write_file("d/manifest.json", '{"text": "sparkvec"}')
    assert runner.count_words(write_file("d/a.jsonl", '{"text": "a"}').parent) == {"a": 1, "sparkvec": 1}


def test_storage_calls_do_not_grow_with_remote_shard_count(write_file, tmp_path):
    calls = []

    class CountingFileSystem:
        def __getattr__(self, name):
            calls.append(name)
            return getattr(arrow_fs.LocalFileSystem(), name)

    def count_calls(shard_count, build_paths):
        for index in range(shard_count):
            write_file(f"{shard_count}/{index}.txt", "a b")
        directory = StoragePath(CountingFileSystem(), f"{tmp_path}/{shard_count}", "remote://")
        calls.clear()
        source = files.open_files(build_paths(directory, shard_count), resolve_settings({}), directory / "out")
        assert source.size_bytes == 3 * shard_count
        return len(calls)

    for build_paths in (
        lambda directory, _: [directory],
        lambda directory, _: [directory / "*.txt"],
        lambda directory, shard_count: [directory / f"{index}.txt" for index in range(shard_count)],
    ):
        assert count_calls(20, build_paths) == count_calls(200, build_paths)
