import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.corpus.readers import text_reader
from sparkvec.errors import SparkvecError

SEQUENCES = [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("content", "settings", "skipped"),
    [
        ("id,Text\n1,a b\n2,c", {}, {}),
        ("Text,id, text\nx,1,a b\nx,2,c", {}, {}),
        ("Reviews, all of 2024\n\nid,text\n1,a b\n2,c\n", {}, {"title": 1}),
        ("Text;;\nid;text;\n1;a b;\n;;\n2;c\n", {}, {"title": 1, "empty": 1}),
        ("# exported, today\nid,text\n1,a b,,\n  \n2,c\n", {}, {"title": 1}),
        ("sep=^\r\nid^text\r\n1^a b\r\n2^c\r\n", {}, {}),
        ('id, text\n1, "a\nb"\n2, "c"\n', {}, {}),
        ("id|text\n1|a b\nid|text\n2|c\n", {}, {"repeated_header": 1}),
        ("text\na b\n\nc\n", {}, {"empty": 1}),
        ("id§text\n1§a b\n2§c\n", {"delimiter": "§"}, {}),
        ("id\ttext\n1\ta b\n2\tc\n", {"delimiter": r"\t"}, {}),
        ('id text\n1 "a b"\n2 c\n', {"delimiter": " "}, {}),
        ("1::a b\n2::c\n", {"header": False, "column": 2}, {}),
        ("# id text\n1,5;a b\n2,5;c\n", {"header": False, "column": "2"}, {"title": 1}),
    ],
)
def test_csv_reader_finds_header_and_delimiter(runner, write_file, content, settings, skipped):
    assert runner.read_sequences(write_file("a.csv", content), **{"column": "text"} | settings) == SEQUENCES
    assert runner.rows == {"read": 2, "skipped": skipped}


@pytest.mark.parametrize("chunk_length", [18, 1000])
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", 'id\ttext\n1\t"I am late\n2\tb\n', ['"I am late', "b"]),
        ("a.tsv", 'id\ttext\n1\t"Hello" she said\n2\tb\n', ['"Hello" she said', "b"]),
        ("a.tsv", 'id\ttext\n1\t"I am late\n2\tb\n3\tc"\n', ['"I am late', "b", 'c"']),
        ("a.tsv", 'id\ttext\n1\t"a\nb ""c"""\n2\td\n', ['a b "c"', "d"]),
        ("a.csv", 'id,text\n1,"say \\"a\\", b\\\\"\n2,C:\\d\n', ['say "a", b\\', "C:\\d"]),
        ("a.csv", 'id,text\n1,"C:\\d\\"\n2,a 5" disk\n', ["C:\\d\\", 'a 5" disk']),
        ("a.csv", 'id::text\n1::"a::b"\n2::c:d\n', ["a::b", "c:d"]),
        ("a.csv", "text\na, b\nc; d\n", ["a, b", "c; d"]),
    ],
)
def test_csv_reader_follows_the_files_quoting(runner, write_file, monkeypatch, name, content, expected, chunk_length):
    monkeypatch.setattr(text_reader, "TABLE_CHUNK_LENGTH", chunk_length)
    assert runner.read_sequences(write_file(name, content), column="text") == [text.split() for text in expected]


@given(st.lists(st.text('a ,"\\\n', max_size=8), max_size=8))
def test_csv_reader_reads_backslash_escapes(runner, write_file, texts):
    texts = ['say "a" twice', *texts]
    fields = ['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts]
    file = write_file("a.csv", "text,id\n" + "".join(f"{field},1\n" for field in fields))
    expected = [text.split() for text in texts if text.split()]
    assert runner.read_sequences(file, column="text", separator=" ") == expected


@pytest.mark.parametrize("chunk_length", [10, 1000])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a b\n2;c d\n", "line 3: 1 field.*2;c d"),
        ('Title\nid,text\n1,"a\n\nb"\n\n2,c,d\n', "line 7: 3 field"),
        ('id,text\n1,a\n2,"b\n3,"c"\n', "line 3: a quoted field"),
        ("id,body\n1,text\n2,b\n", "exactly one column 'text'"),
        ("Text,TEXT\na,b\n", "exactly one column 'text'"),
    ],
)
def test_csv_reader_rejects_malformed_row_by_line(runner, write_file, monkeypatch, content, message, chunk_length):
    monkeypatch.setattr(text_reader, "TABLE_CHUNK_LENGTH", chunk_length)
    with pytest.raises(SparkvecError, match=rf"a\.csv.*{message}"):
        runner.count_words(write_file("a.csv", content), column="text")
