import codecs
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec import SparkvecError
from sparkvec.vectors.io.formats import binary, text

WORDS = ["</s>", "nan", "007", "a\x85b", "c\xa0d", '"q', "#", "ő"]
MATRIX = np.random.default_rng(0).normal(size=(len(WORDS), 3)).astype(np.float32)
HEADER = b"8 3\n"
SPACED_WORDS = ["polar bear", "of the", "a b", ". . .", "route 66", "web 2.0", "x  y", " ", "", "São Paulo FC", "1 2"]


def encode_text(words, matrix, row_format="{} {}\n", separator=" ", encoding="utf-8"):
    rows = (separator.join(map(str, row)) for row in matrix)
    return "".join(map(row_format.format, words, rows, strict=True)).encode(encoding)


def encode_binary(words, matrix, newline=b"\n", encoding="utf-8"):
    rows = (word.encode(encoding) + b" " + row.tobytes() + newline for word, row in zip(words, matrix, strict=True))
    return b"%d %d\n" % matrix.shape + b"".join(rows)


TEXT, BINARY = encode_text(WORDS, MATRIX), encode_binary(WORDS, MATRIX)
FILES = {
    "glove": TEXT,
    "word2vec": HEADER + TEXT,
    "trailing spaces": (HEADER + TEXT).replace(b"\n", b" \n", 5),
    "windows": codecs.BOM_UTF8 + (HEADER + TEXT).replace(b"\n", b"\r\n"),
    "windows glove": codecs.BOM_UTF8 + TEXT.replace(b"\n", b" \r\n"),
    "carriage returns": (HEADER + TEXT).replace(b"\n", b"\r"),
    "blank lines": codecs.BOM_UTF8 + b"\n" + TEXT.replace(b"\n", b"\n\n"),
    "no last newline": HEADER + TEXT[:-1],
    "tabs": (HEADER + TEXT).replace(b" ", b"\t"),
    "tabs without header": TEXT.replace(b" ", b"\t"),
    "tab after key": encode_text(WORDS, MATRIX, "{}\t{}\n"),
    "left-aligned": HEADER + encode_text(WORDS, MATRIX, "{:8} {}\n", "   "),
    "right-aligned": encode_text(WORDS, MATRIX, "{:>8} {}\n", "  "),
    "exponents": encode_text(WORDS, [[f"{value:+.9E}" for value in row] for row in MATRIX]),
    "binary": BINARY,
    "binary without newlines": encode_binary(WORDS, MATRIX, b""),
}


def assert_vectors_equal(vectors, words, matrix):
    assert vectors.words == vectors.keys.to_pylist() == words
    np.testing.assert_array_equal(vectors.matrix, matrix)


@pytest.mark.parametrize("variant", FILES)
@pytest.mark.parametrize("top", [None, 4, 8, 99])
def test_load_gives_same_vectors_for_every_variant(load_bytes, variant, top):
    assert_vectors_equal(load_bytes(FILES[variant], top=top), WORDS[:top], MATRIX[:top])


@pytest.mark.parametrize("chunk_size", [1, 7, 100])
@pytest.mark.parametrize("variant", ["windows", "carriage returns", "no last newline", "glove"])
def test_load_text_is_independent_of_chunk_size(load_bytes, monkeypatch, chunk_size, variant):
    monkeypatch.setattr(text, "BYTES_PER_CHUNK", chunk_size)
    assert_vectors_equal(load_bytes(FILES[variant]), WORDS, MATRIX)


@pytest.mark.parametrize("variant", ["word2vec", "glove", "tabs", "binary", "binary without newlines"])
@given(words=st.permutations([*SPACED_WORDS, "cat", "dog"]), dim=st.sampled_from([4, 9, 50]), seed=st.integers(0, 99))
def test_load_keeps_spaces_in_keys(load_bytes, variant, words, dim, seed):
    matrix = np.random.default_rng(seed).normal(size=(len(words), dim)).astype(np.float32)
    data = {
        "word2vec": b"%d %d\n" % matrix.shape + encode_text(words, matrix),
        "glove": encode_text(words, matrix),
        "tabs": encode_text(words, matrix, "{}\t{}\n", "\t"),
        "binary": encode_binary(words, matrix),
        "binary without newlines": encode_binary(words, matrix, b""),
    }[variant]
    assert_vectors_equal(load_bytes(data), words, matrix)


@pytest.mark.parametrize("newline", [b"", b"\n"])
@pytest.mark.parametrize("dim", [1, 2, 30])
def test_load_binary_is_not_misled_by_space_bytes_in_vectors(load_bytes, monkeypatch, newline, dim):
    monkeypatch.setattr(binary, "BYTES_PER_READ", 1)
    words = [f"w{row}" for row in range(30_000)]
    matrix = np.random.default_rng(0).normal(size=(len(words), dim)).astype(np.float32)
    matrix[::7, -1] = 0
    assert_vectors_equal(load_bytes(encode_binary(words, matrix, newline)), words, matrix)


def test_load_binary_rejects_key_whose_end_is_ambiguous(load_bytes):
    data = encode_binary(["cat", "polar bear", "d\x01g"], np.full((3, 4), 1e-30, np.float32), b"")
    with pytest.raises(SparkvecError, match="row 2: cannot tell where the key 'polar bear' ends"):
        load_bytes(data, encoding_errors="replace")


def test_load_text_takes_key_before_tab_literally(load_bytes):
    assert_vectors_equal(
        load_bytes(b"2 2\nversion 0.5\t1 2\napollo 11\t3 4\n"), ["version 0.5", "apollo 11"], [[1, 2], [3, 4]]
    )


def test_load_text_keeps_tab_inside_key_of_space_separated_row(load_bytes):
    assert load_bytes(b"2 2\na\tb 1 2\n\t 3 4\n").words == ["a\tb", "\t"]


def test_load_text_logs_key_that_ends_in_number(load_bytes, caplog):
    assert load_bytes(b"route 66 0.5 0.25\ncat 0.5 0.75\n").words == ["route 66", "cat"]
    assert "row 1: read 'route 66' as the key" in caplog.text


@pytest.mark.parametrize("top", [None, 8, 9, 10])
def test_load_accepts_glove_unknown_row_beyond_header(load_bytes, top):
    assert load_bytes(HEADER + TEXT + b"<unk> 1 2 3\n", top=top).words == [*WORDS, "<unk>"][:top]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"9 3\n" + TEXT, "row 9: the file is truncated"),
        (BINARY[:-5], "row 8: the file is truncated"),
        (TEXT[:-15], "row 8: 'ő' has 2 values; expected 3"),
        (b"7 3\n" + TEXT, "continues after row 7"),
        (HEADER + TEXT + b"<unk> 1 2 3\nx 1 2 3\n", "continues after row 8"),
        (b"7" + BINARY[1:], "continues after row 7"),
        (b"8 4\n" + TEXT, "row 1: '</s>' has 3 values; expected 4"),
        (b"8 2\n" + TEXT, "row 1: '</s>' has 3 values; expected 2"),
        (b"8 2" + BINARY[3:], "row 1|row 2"),
        (TEXT + b"x 1 2 3 4\n", "row 9: 'x' has 4 values; expected 3"),
        (TEXT + b"x 0.25 2 3.5 4\n", "row 9: 'x' has 4 values; expected 3"),
        (TEXT + b"x 0.1 0.2 0.3 y 0.4 0.5 0.6\n", "row 9: 'x' has 7 values"),
        (TEXT + b"x\t7 0.1 0.2 0.3\n", "row 9: 'x' has 4 values"),
        (TEXT + b"x\n", "row 9: 'x' has 0 values"),
        (TEXT + b"x 1  3\n", "row 9: 'x' has 2 values"),
        (TEXT + b"new york 1 2\n", "row 9: the value 'york' of 'new' is not a number"),
        (TEXT + b"x 1,5 2 3\n", "row 9: the value '1,5' of 'x' is not a number. Values need a decimal point"),
        (TEXT + b"x 1 nan 3\n", "row 9: 'x' has NaN"),
        (TEXT + b"x 1 1e99 3\n", "row 9"),
        (TEXT + b"\0\0\0 1 2 3\n", "row 9: .* contains NUL"),
        (TEXT + b"caf\xe9 1 2 3\n", "row 9: .* not valid utf-8. Set --encoding"),
        (TEXT.replace(b" ", b"|"), "not a vector file"),
        (b"0.5\t0.25\n-0.5\t0.75\n0.125\t0.5\n", "not a vector file"),
        (b"tiger\tcat\t7.35\nbook\tpaper\t7.46\n", "row 1: 'tiger' has 2 values"),
        (b"", "empty"),
        (b"0 3\n", "no vectors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_rejects_corrupt_file(load_bytes, data, message):
    with pytest.raises(SparkvecError, match=message):
        load_bytes(data)


@pytest.mark.parametrize("rows", [b"a 1 2\nb 3 4\n", BINARY[4:]], ids=["text", "binary"])
@pytest.mark.parametrize("header", [b"2 1000000", b"2 99999999999", b"999999999999 300", b"2 0", b"9" * 25 + b" 2"])
def test_load_rejects_impossible_header_in_little_memory(load_bytes, header, rows):
    tracemalloc.start()
    try:
        with pytest.raises(SparkvecError, match=r"header|expected"):
            load_bytes(header + b"\n" + rows)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_load_rejects_line_beyond_size_limit(load_bytes):
    with pytest.raises(SparkvecError, match="row 1: the line exceeds 16 MB"):
        load_bytes(b"x" * (17 << 20))


def test_load_keeps_first_row_of_repeated_key(load_bytes, caplog):
    assert_vectors_equal(load_bytes(b"a 1 2\nb 3 4\na 5 6\nb 7 8\nc 9 0\n"), ["a", "b", "c"], [[1, 2], [3, 4], [9, 0]])
    assert "dropped 2 rows that repeat an earlier key, such as 'a'" in caplog.text


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gb18030"])
@pytest.mark.parametrize("header", ["", "4 3\n"])
def test_load_text_decodes_named_encoding(load_bytes, encoding, header):
    words = ["casa", "avó", "avô", "rua"]
    data = (header + encode_text(words, MATRIX[:4]).decode()).encode(encoding)
    assert_vectors_equal(load_bytes(data, encoding=encoding), words, MATRIX[:4])


def test_load_binary_decodes_named_encoding(load_bytes):
    words = ["avó", "São Paulo", "avô"]
    data = encode_binary(words, MATRIX[:3], b"", "latin-1")
    assert_vectors_equal(load_bytes(data, encoding="latin-1"), words, MATRIX[:3])


@pytest.mark.parametrize("encode", [encode_text, encode_binary])
def test_load_rejects_keys_that_merge_under_replacement(load_bytes, encode):
    data = encode(["casa", "avó", "avô"], MATRIX[:3], encoding="latin-1")
    with pytest.raises(SparkvecError, match=r"row 3: the keys b'av\\xf3' and b'av\\xf4' would both become"):
        load_bytes(data, encoding_errors="replace")
    assert load_bytes(data, encoding_errors="replace", top=2).words == ["casa", "av\ufffd"]
    assert load_bytes(data, encoding_errors="backslashreplace").words == ["casa", r"av\xf3", r"av\xf4"]


@pytest.mark.parametrize("options", [{"encoding": "klingon"}, {"encoding": "hex"}, {"encoding_errors": "skip"}])
def test_load_rejects_unknown_encoding_option(load_bytes, options):
    with pytest.raises(SparkvecError, match=next(iter(options.values()))):
        load_bytes(TEXT, **options)
