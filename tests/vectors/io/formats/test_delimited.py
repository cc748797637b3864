import gzip

import numpy as np
import pandas as pd
import pytest

import sparkvec
from sparkvec import SparkvecError

MATRIX = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
WORDS = ["café", "new york", 'a,"b";', "NA", "007"]
IDS = ["1004", "17", "3", "999", "42"]


def create_frame(keys, value_names=None):
    frame = pd.DataFrame(MATRIX, columns=value_names)
    frame.insert(0, "word", keys)
    return frame


WRITERS = {
    "header": lambda keys: create_frame(keys, ["x", "y", "z"]).to_csv(index=False),
    "numbered-header": lambda keys: create_frame(keys).to_csv(index=False),
    "no-header": lambda keys: create_frame(keys).to_csv(index=False, header=False),
    "index-column": lambda keys: create_frame(keys).to_csv(),
    "keys-as-index": lambda keys: pd.DataFrame(MATRIX, keys).to_csv(),
    "no-name-for-keys": lambda keys: pd.DataFrame(MATRIX, keys, ["V1", "V2", "V3"]).to_csv(index_label=False),
    "tabs": lambda keys: pd.DataFrame(MATRIX, keys).to_csv(sep="\t"),
    "spreadsheet": lambda keys: (
        "\ufeffsep=;\r\nVectors;;;\r\n" + create_frame(keys).to_csv(index=False, sep=";", decimal=",") + ";;;\r\n"
    ),
}


@pytest.mark.parametrize("keys", [WORDS, IDS], ids=["words", "ids"])
@pytest.mark.parametrize("layout", WRITERS)
def test_load_reads_table_of_vectors(tmp_path, layout, keys):
    (tmp_path / "vectors.csv.gz").write_bytes(gzip.compress(WRITERS[layout](keys).encode()))
    vectors = sparkvec.load(tmp_path / "vectors.csv.gz")
    assert vectors.words == keys
    assert vectors.matrix.tolist() == MATRIX.tolist()
    assert sparkvec.load(tmp_path / "vectors.csv.gz", top=2).words == keys[:2]


@pytest.mark.parametrize(
    "content", ["a,0,1\nb,0.5,2\n", "a, 0, 1\nb, 0.5, 2\n", "0,a,0,1\n1,b,0.5,2\n", "x,y,word\n0,1,a\n0.5,2,b\n"]
)
def test_load_keeps_first_row_of_small_integers(tmp_path, content):
    (tmp_path / "vectors.csv").write_text(content)
    vectors = sparkvec.load(tmp_path / "vectors.csv")
    assert vectors.words == ["a", "b"]
    assert vectors.matrix.tolist() == [[0, 1], [0.5, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pd.DataFrame(MATRIX).to_csv(index=False), "no keys"),
        (create_frame(IDS).to_csv(header=False), "'1004' in column 2"),
        (create_frame(WORDS).assign(count=[9, 8, 7, 6, 5]).to_csv(index=False), "'9' in column 5"),
        ("a,0.1,0.2\nb,0.3\nc,0.5,0.6\n", "row 2: 'b' has 2 fields; expected 3"),
        ("a,0.1,0.2\nb,x,0.4\nc,0.5,0.6\n", "row 2: the value 'x' of 'b' is not a number"),
        ("a,0.1,0.2\nb,n/a,NA\nc,0.5,0.6\n", "row 2: the value 'n/a'"),
        ("a,n/a,0.2\nb,0.3,0.4\nc,0.5,0.6\n", "row 1: the value 'n/a'"),
        ("a\t0.1,0.2,0.3\nb\t0.4,0.5,0.6\n", "not a vector file"),
    ],
)
def test_load_rejects_invalid_table(tmp_path, content, message):
    (tmp_path / "vectors.csv").write_text(content)
    with pytest.raises(SparkvecError, match=message):
        sparkvec.load(tmp_path / "vectors.csv")
