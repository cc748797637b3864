import json

import pytest

from sparkvec.errors import SparkvecError


@pytest.mark.parametrize(
    "format_list", [repr, json.dumps, lambda row: repr(tuple(row)), lambda row: f"[{' '.join(map(repr, row))}]"]
)
def test_printed_lists_are_read_as_arrays(runner, write_file, format_list):
    rows = [["cat", "new york", "it's", "😀"], ["a,b", '"', "\\"], ["dog"], []]
    cells = ['"' + format_list(row).replace('"', '""') + '"' for row in rows]
    assert runner.read_sequences(write_file("a.csv", "\n".join(["tokens", *cells]))) == rows[:-1]
    assert runner.rows == {"read": 3, "skipped": {"empty": 1}}


@pytest.mark.parametrize(
    "cell",
    ["[np.int64(1), np.int64(22)]", "[np.str_('1'), np.str_('22')]", "array([ 1, 22], dtype=int32)", "tensor([1, 22])"],
)
def test_printed_numpy_values_are_unwrapped(runner, cell):
    assert runner.read_sequences({"items": [cell]}) == [["1", "22"]]


def test_bracketed_prose_is_not_a_printed_list(runner):
    texts = ["[laughs] a b", "(1) c", "[music]"]
    assert runner.read_sequences(texts) == [text.split() for text in texts]


@pytest.mark.parametrize("cell", ["[{'id': 1}]", "[Row(id=1)]", "['a', 'b", "[['a', 'b'], ['c']]", "['a' 'b' ... 'z']"])
def test_incomplete_printed_list_is_rejected(runner, cell):
    with pytest.raises(SparkvecError, match="not a complete flat list"):
        runner.count_words({"tokens": ["['a', 'b']", cell]})


def test_text_file_of_printed_lists_is_rejected_with_working_advice(runner, write_file):
    file = write_file("a.txt", "['a', 'b']\n['c']\n")
    with pytest.raises(SparkvecError, match="--input-format csv --no-header --delimiter"):
        runner.count_words(file)
    assert runner.read_sequences(file, input_format="csv", header=False, delimiter=r"\t") == [["a", "b"], ["c"]]
