import gzip
import lzma
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec import SparkvecError
from sparkvec.evaluation import read_pairs, read_questions

LAYOUTS = {
    "commented-header": "# Word 1\tWord 2\tHuman (mean)\nold\tnew\t1.5\nnan\tő\t9\n",
    "wordsim-combined": "Word 1\tWord 2\tHuman (mean)\nold\tnew\t1.5\n\nnan\tő\t9",
    "wordsim-raters": "Word 1,Word 2,Human (mean),1,2\nold,new,1.5,1,2\nnan,ő,9,10,8\n",
    "wordsim-relations": "# i = identical\nt\told\tnew\t1.5\ni\tnan\tő\t9\n",
    "simlex": "word1\tword2\tPOS\tSimLex999\tconc(w1)\tSimAssoc333\nold\tnew\tA\t1.5\t2.7\t1\nnan\tő\tN\t9\t2.8\t0\n",
    "simverb": "old\tnew\tV\t1.5\tANTONYMS\nnan\tő\tV\t9\tHYPER/HYPONYMS\n",
    "men": "old new 1.500000\nnan ő 9.000000\n",
    "rw": "old\tnew\t1.5\t1\t2\nnan\tő\t9\t8\t9\t10\n",
    "index-column": ",word1,word2,similarity\n0,old,new,1.5\n1,nan,ő,9\n2,,,\n",
    "index-column-without-header": "1,old,new,1.5\n2,nan,ő,9\n",
    "index-column-and-numbered-header": ",0,1,2\n0,old,new,1.5\n1,nan,ő,9\n",
    "index-column-last": "score,word2,word1,\n1.5,new,old,0\n9,ő,nan,1\n",
    "rating-first": ",similarity,word1,word2,relation\n0,1.5,old,new,antonyms\n1,9,nan,ő,none\n",
    "rating-first-without-header": "1.5\told\tnew\n9\tnan\tő\n",
    "reordered-columns": "sd;Word 2;Score;Word 1\n0,1;new;1,5;old\n0,2;ő;9;nan\n",
    "other-column-names": "szó,másik szó,átlag\nold,new,1.5\nnan,ő,9\n",
    "spreadsheet": '\ufeffword1,word2,score\r\n"old","new","1,5"\r\n,,\r\nnan, ő, 9\r\n',
    "title-rows": "sep=;\nRatings;;\nExported;2020;\n\nword1;word2;score\nold;new;1,5\nnan;ő;9\n",
    "repeated-header": "w1\tw2\tmean\nold\tnew\t1.5\n\ufeffw1\tw2\tmean\nnan\tő\t9\n",
    "trailing-delimiters": "old;new;1,5;\nnan;ő;9;\n",
    "spaces-in-header-names": "Word 1 Word 2 Score\nold  new 1.5\nnan ő 9\n",
}


def read_rows(path):
    pairs = read_pairs(path)
    return [
        (*map(pairs.words.__getitem__, item), rating) for item, rating in zip(pairs.items, pairs.ratings, strict=True)
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_pairs_gives_same_rows_for_each_layout(tmp_path, layout):
    (tmp_path / "pairs").write_bytes(LAYOUTS[layout].encode())
    assert read_rows(tmp_path / "pairs") == [("old", "new", 1.5), ("nan", "ő", 9)]


def test_read_pairs_keeps_numeric_ids_and_phrases(tmp_path):
    (tmp_path / "ids").write_text("word1,word2,score\n1,7,0.5\n2,8,0.25\n")
    (tmp_path / "phrases.gz").write_bytes(gzip.compress(b"new york\tcity\t3\n"))
    assert read_rows(tmp_path / "ids") == [("1", "7", 0.5), ("2", "8", 0.25)]
    assert read_rows(tmp_path / "phrases.gz") == [("new york", "city", 3)]


@pytest.mark.parametrize("delimiter", ["\t", ",", " "])
def test_read_pairs_tells_hashtags_from_comments(tmp_path, delimiter):
    rows = [("#cat", "#dog", 8), ("cat", "#dog", 5), ("#old", "new", 1.5), ("#REF", "#n", 2)]
    lines = [delimiter.join(map(str, row)) for row in rows]
    comments = ["# rated in 2020", "#rated by three", "#version 2", "####"]
    (tmp_path / "pairs").write_text("\n".join([*comments, *lines, *comments]))
    assert read_rows(tmp_path / "pairs") == rows


def test_read_questions_tells_hashtags_from_comments(tmp_path):
    (tmp_path / "questions").write_text("#version 2\n: tags\n#cat cat #dog dog\n# a b c\nman men cat cats\n")
    assert len(read_questions(tmp_path / "questions").items) == 2


def test_read_pairs_decompresses_like_a_vector_file(tmp_path):
    (tmp_path / "pairs.XZ").write_bytes(lzma.compress(b"old new 1.5\n"))
    assert read_rows(tmp_path / "pairs.XZ") == [("old", "new", 1.5)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("pairs", b"a\tb\t1\nc\td\thigh\n", "line 2"),
        ("pairs", b"a\tb\nc\td\t1\ne\tf\t2\n", "line 1"),
        ("pairs", b"a,b,1\nc,d,1,5\n", "line 2: .*decimal comma"),
        ("pairs", b"a,b,1\nc,d,nan\n", "line 2"),
        ("pairs", b"a,b,n/a\nc,d,1\n", "line 1"),
        ("pairs", b"a,b,V,high\nc,d,V,1\ne,f,V,2\n", "line 1"),
        ("pairs", b",word2,score\n0,a,1\n", "needs the columns word1 and word2"),
        ("pairs", b"a,b,1\nTotal,,1\n", "line 2"),
        ("pairs", b"ant bee cow 1\ndog eel fox 2\n", "3 columns that could hold the words"),
        ("pairs", b"word1,word2,pos,ann,bob\nold,new,A,1,2\n", "several numeric columns"),
        ("pairs", b"old new 12 1.5\ncat dog 7 9\n", "2 numeric columns .* Add a header"),
        ("pairs", b"12 old new 1.5\n7 cat dog 9\n", "2 numeric columns"),
        ("pairs", b",0,1,2,3\n0,old,new,12,1.5\n1,cat,dog,7,9\n", "2 numeric columns"),
        ("pairs", b"old new 12 0.2 1.5\ncat dog 7 0.1 5\n", "3 numeric columns"),
        ("pairs", b"0.5,1,7\n0.25,2,8\n", "ids cannot be told from the rating. Add a header"),
        ("pairs", b"1,7,0.5,12\n2,8,0.25,30\n", "ids cannot be told from the rating"),
        ("pairs", b"word1,word2,score\n", "holds no word pairs"),
        ("pairs", "a\tb\t1\n".encode("utf-16"), "not UTF-8"),
        ("pairs", "a\tb\t1\n".encode("utf-16-le"), "not UTF-8"),
        ("pairs.gz", gzip.compress(b"a b 1")[:-9], "pairs.gz is truncated, corrupt or not a .gz file"),
    ],
)
def test_read_pairs_rejects_invalid_file(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SparkvecError, match=message):
        read_pairs(tmp_path / name)


@pytest.mark.parametrize("read_dataset", [read_pairs, read_questions])
@given(st.lists(st.sampled_from([*'\n\n\t,; "#:/', "word1", "word2", "score", "cat", "1", "2.5", "A_B"]), max_size=40))
def test_readers_raise_only_sparkvec_errors(tmp_path, read_dataset, tokens):
    (tmp_path / "file").write_text("".join(tokens))
    with suppress(SparkvecError):
        assert all(read_dataset(tmp_path / "file").words)
