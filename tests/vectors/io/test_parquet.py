from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkvec import SparkvecError, load

WORDS, ROWS = ["a", "b", "c"], [[1, 2], [3, 4], [5, 6]]
SPARK_VECTOR_TYPE = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
VECTOR_COLUMNS = {
    "float64": pa.array(ROWS, pa.list_(pa.float64())),
    "float16": pa.array(ROWS, pa.list_(pa.float32())).cast(pa.list_(pa.float16())),
    "int8": pa.array(ROWS, pa.list_(pa.int8())),
    "decimal": pa.array([[*map(Decimal, row)] for row in ROWS]),
    "large list": pa.array(ROWS, pa.large_list(pa.float32())),
    "fixed-size list": pa.array(ROWS, pa.list_(pa.float32(), 2)),
    "list view": pa.array(ROWS, pa.list_view(pa.float32())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(ROWS, np.float32)),
    "spark vector": pa.array([{"type": 1, "values": row} for row in ROWS], SPARK_VECTOR_TYPE),
}


@pytest.mark.parametrize("vector_type", VECTOR_COLUMNS)
@pytest.mark.parametrize("top", [None, 2])
def test_load_reads_any_list_type(tmp_path, vector_type, top):
    pq.write_table(pa.table({"word": WORDS, "vector": VECTOR_COLUMNS[vector_type]}), tmp_path / "vectors.pq")
    vectors = load(tmp_path / "vectors.pq", top)
    assert (vectors.words, vectors.matrix.tolist(), vectors.counts) == (WORDS[:top], ROWS[:top], None)


@pytest.mark.parametrize("key_type", [pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())], ids=str)
def test_load_reads_directory_of_differing_parts(tmp_path, key_type):
    table = pa.table({"word": WORDS, "vector": ROWS})
    pq.write_table(table[:0], tmp_path / "part-0.parquet")
    pq.write_table(table[:2], tmp_path / "part-1.parquet")
    pq.write_table(pa.table({"word": pa.array(["c"], key_type), "vector": ROWS[2:]}), tmp_path / "part-2.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert (load(tmp_path).words, load(tmp_path).matrix.tolist()) == (WORDS, ROWS)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"word": ["a"], "embedding": [[1.0]]}, r"holds no vectors: .* found \['word', 'embedding'\]"),
        ({"word": ["a"], "vector": ["[1.0, 2.0]"]}, "'vector' is string, not a list of numbers"),
        ({"word": ["a"], "vector": [[[1.0]]]}, "not a list of numbers"),
        ({"word": [1.5], "vector": [[1.0]]}, "'word' is double"),
        ({"word": [b"caf\xe9"], "vector": [[1.0]]}, "cannot convert the column 'word'"),
        ({"word": ["a", "b"], "vector": [[1.0, 2.0], [3.0]]}, "'b' has 1 values; expected 2"),
        ({"word": ["a", None], "vector": [[1.0], [3.0]]}, "'word' is null"),
        ({"word": ["a", "b"], "vector": [[1.0], None]}, "'b' is null"),
        ({"word": ["a", "b"], "vector": [[1.0, 2.0], [3.0, None]]}, "'b' contains a null"),
        ({"word": ["a", "b"], "vector": [[1.0], [1e99]]}, "row 2: 'b' has NaN or infinity"),
        (
            {"word": ["a"], "vector": pa.array([{"size": 9, "indices": [2], "values": [1]}], SPARK_VECTOR_TYPE)},
            "sparse Spark vectors",
        ),
    ],
)
def test_load_rejects_invalid_table(tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "table.parquet")
    with pytest.raises(SparkvecError, match=message):
        load(tmp_path / "table.parquet")
