import bz2
import gzip
import lzma
from compression import zstd
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sparkvec.corpus import counting_tasks
from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.counting_tasks import count_text, run_scan_task
from sparkvec.corpus.readers import text_reader
from sparkvec.corpus.readers.text_reader import FileSplit, TextDecoder, parse_suffixes, read_text
from sparkvec.corpus.tokenizer import Tokenizer
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath

MARKUP = ['<doc id="1" url="u" title="A b">', "</doc>"]
OFFSETS = st.lists(st.integers(0, 200), max_size=6)


def split_file(file, offsets=()):
    size = file.stat().st_size
    boundaries = sorted({0, size, *(offset % (size + 1) for offset in offsets)})
    return [FileSplit(StoragePath.from_uri(file), start, stop, size) for start, stop in pairwise(boundaries)]


def read_rows(file, offsets=()):
    chunks = [chunk for split in split_file(file, offsets) for chunk in read_text(split, TextDecoder(), ScanResult())]
    return [line.split() for line in " ".join(chunks).split("\n") if line.split()]


@given(st.text("aő😀 \t\r\n", max_size=60), OFFSETS, st.integers(1, 9))
def test_read_text_is_independent_of_splits_and_chunks(write_file, monkeypatch, text, offsets, chunk_length):
    monkeypatch.setattr(text_reader, "CHUNK_LENGTH", chunk_length)
    expected = [line.split() for line in text.splitlines() if line.split()]
    assert read_rows(write_file("a", text.encode("utf-8-sig")), offsets) == expected


@given(
    st.lists(st.sampled_from([*MARKUP, "", " ", "a", " a bb c ", "a <doc id=1>"]), min_size=1, max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
    OFFSETS,
    st.integers(1, 40),
)
@example(["a", "a"], "\r\n", True, [2, 5], 9)
def test_count_text_accounts_for_every_line(write_file, monkeypatch, lines, newline, is_terminated, offsets, length):
    monkeypatch.setattr(text_reader, "CHUNK_LENGTH", length)
    monkeypatch.setattr(counting_tasks, "PARTITION_BYTES", 4 * length)
    file = write_file("a", newline.join(lines) + newline * (is_terminated or not lines[-1]))
    directory = StoragePath.from_uri(file.parent)
    results = [count_text(TextDecoder(), False, Tokenizer(), directory, [split]) for split in split_file(file, offsets)]
    result = ScanResult.concatenate(results).count_empty_rows()
    rows = [line.split() for line in lines if line not in MARKUP]
    assert sum(partition.token_count for partition in result.partitions) == sum(map(len, rows))
    assert (result.row_count, result.summarize_rows()["read"]) == (len(lines), sum(map(bool, rows)))
    assert (result.skipped["markup"], result.skipped["empty"]) == (len(lines) - len(rows), rows.count([]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "szép idő".encode()[:-1], "--encoding-errors"),
        ("a.txt", "szép idő".encode("cp1250"), "--encoding"),
        ("a.txt", "szép idő".encode("utf-16"), "--encoding"),
        ("a.txt", "plain text".encode("utf-16-le"), "utf-16-le"),
        ("a.txt", b"x" * (text_reader.MAX_TOKEN_LENGTH + 1), "no space"),
    ],
    ids=range(5),
)
def test_read_text_rejects_unreadable_file_by_name(write_file, name, content, message):
    with pytest.raises(SparkvecError, match=f"(?s){name}.*{message}"):
        read_rows(write_file(name, content))


@pytest.mark.parametrize(("name", "codec"), [("a.gz", gzip), ("a.bz2", bz2), ("a.xz", lzma), ("a.zst", zstd)])
def test_read_text_reads_every_stream_and_rejects_a_corrupt_one(write_file, name, codec):
    stream = codec.compress(b"a b c\n" * 10)
    assert read_rows(write_file(name, stream * 3)) == [["a", "b", "c"]] * 30
    for content in (b"not compressed", b"XX" + stream[2:], stream[:20] + b"\xff" * 3 + stream[23:], stream[:-5]):
        for prefix in (b"", stream):
            with pytest.raises(SparkvecError, match=f"{name} is truncated, corrupt or not a {name[1:]} file"):
                read_rows(write_file(name, prefix + content))


def test_read_text_accepts_zero_padding_after_gzip_stream(write_file):
    """Arrow's gzip decompressor, which reads vector files, rejects this padding."""
    assert read_rows(write_file("a.gz", gzip.compress(b"a b\n") + bytes(8))) == [["a", "b"]]


def test_retried_scan_task_raises_the_first_error(write_file, tmp_path):
    file = write_file("a.txt", b"\xff")
    for argument in (file, file, write_file("b.txt", "a b")):
        with pytest.raises(SparkvecError, match=r"a\.txt is not valid utf-8"):
            run_scan_task(StoragePath.from_uri(tmp_path / "job"), read_rows, argument)


def test_parse_suffixes_separates_format_from_compression():
    names = ["a", "a.b.TXT", "a.gz", "a.1.jsonl.zst", "a.tar.gz"]
    expected = [("", ""), (".txt", ""), ("", ".gz"), (".jsonl", ".zst"), ("", ".tar.gz")]
    assert [parse_suffixes(StoragePath.from_uri(name)) for name in names] == expected
