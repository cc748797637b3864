import numpy as np
import pyarrow as pa
import pytest

from sparkvec.errors import SparkvecError

EVENTS = {"column": "item", "group_by": "user", "order_by": "at", "preset": "text"}


def test_null_markers_are_skipped_and_counted_in_every_column(runner, write_file):
    markers = ["NULL", "null", "\\N", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None"]
    rows = [row for marker in markers for row in (f"u,1,{marker}", f"u,{marker},x", f"{marker},1,x")]
    file = write_file("a.csv", "\n".join(["user,at,item", "u,2,8.0", "u,1,7.0", *rows]).replace(",x", ",9.0"))
    assert runner.read_sequences(file, **EVENTS) == [["7", "8"]]
    assert runner.rows == {"read": 2, "skipped": {"missing_group": 10, "missing_item": 10, "missing_time": 10}}


@pytest.mark.parametrize("column", ["user", "item"])
@pytest.mark.parametrize("text", ["1.2345678901234568e+18", "9007199254740992.0", "1e+18", "1.2345E18", "5.01235E+12"])
def test_rounded_float_ids_in_text_are_rejected(runner, column, text):
    events = {"user": ["1.0", "2.0"], "at": [1, 2], "item": ["1.0", "2.0"]} | {column: ["1.0", text]}
    with pytest.raises(SparkvecError, match=rf"column '{column}'.*too few digits.*Int64") as error:
        runner.count_words(events, **EVENTS)
    assert text in str(error.value)


@pytest.mark.parametrize("keys", [np.array([2.0**53, np.nan]), np.array([1e30, 0.5]), np.float32([2**24, 1])])
def test_rounded_float_keys_are_rejected(runner, keys):
    with pytest.raises(SparkvecError, match=r"column 'user'.*too few digits"):
        runner.count_words(pa.table({"user": keys, "at": [1, 2], "item": [1, 2]}), **EVENTS)


def test_exact_ids_that_resemble_floats_are_kept(runner):
    items = ["1e234567", "9007199254740991.0", "1.0E7", "9007199254740993"]
    assert runner.read_sequences({"user": [2.0**53 - 1] * 4, "at": [1, 2, 3, 4], "item": items}, **EVENTS) == [items]
