from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa
import pytest

from sparkvec.corpus.events.times import convert_times, convert_to_decimal_seconds
from sparkvec.errors import SparkvecError

# Each is 2024-03-05 09:07:00 UTC.
SPARK_TIMESTAMPS = [
    *("2024-03-05 09:07:00", "2024-03-05T09:07", " 2024-3-5 9:7:0 ", "2024-03-05 09:07:00.", "+2024-03-05 09:07:00"),
    *("2024-03-05T09:07:00.0000001Z", "2024-03-05 09:07:00 UTC", "2024-03-05 09:07:00GMT", "2024-03-05 09:07:00 UT"),
    *(f"2024-03-05 10:07:00{zone}" for zone in ("+01:00", " +0100", "+01", "+1:0", " GMT+1", "UTC+01:00", "+01:00:00")),
    *("2024-03-05 10:07:00 Europe/Paris", "2024-03-05 10:07:00 CET", "2024-03-05 01:07:00 PST"),
    *("2024-03-05 05:37:00-03:30", "2024-03-05 04:07:00 EST"),
]
OTHER_TIMESTAMPS = [
    *("2024/03/05 09:07", "5.3.2024 9:07", "2024. 03. 05. 9:07", "Mar 5, 2024 9:07 AM", "05/Mar/2024:10:07:00 +0100"),
    *("Tue, 05 Mar 2024 09:07:00 GMT", "2024-03-05 09:07:00,000", "1709629620", "1709629620.0", "1.70962962e9"),
    *("Tue Mar 05 10:07:00 +0100 2024", "Tue Mar  5 09:07:00 2024", "Tue Mar 5 09:07:00 UTC 2024", "Mar 5 9:07 2024"),
    *("Tue 05 Mar 2024 09:07:00", "Tue Mar 05 2024 10:07:00 GMT+0100 (CET)", "2024-03-05 10:07:00 +0100 BST"),
]


def convert_to_seconds(values, time_format=None):
    return convert_to_decimal_seconds(*convert_times(pa.array(values), "at", time_format)).to_pylist()


def test_convert_times_reads_each_format_alone_and_mixed():
    texts = SPARK_TIMESTAMPS + OTHER_TIMESTAMPS
    expected = datetime(2024, 3, 5, 9, 7, tzinfo=UTC).timestamp()
    assert {text: convert_to_seconds([text, None, " "]) for text in texts} == {
        text: [expected, None, None] for text in texts
    }
    assert convert_to_seconds(texts) == [expected] * len(texts)
    assert convert_to_seconds(["3/5/2024 9:07"], "%m/%d/%Y %H:%M") == [expected]


@pytest.mark.parametrize(
    "values",
    [
        ["0001-01-01", "1969-12", "2024-1-2", "2024-01-02 3", "2024-01-10", "9999-12-31 23:59:59.9999999"],
        ["0001-01-01T00:00:00.0000000", "2024-01-01T00:00:00.0000000", "9999-12-31T00:00:00.0000000"],
        ["9:05", "T09:30:00", "10:00:00.5", "12:30 PM", "1:00 pm"],
        ["-1.5", ".5", "+2", "9", "1e1", "10.0000000019", "1709629620000000000", "1709629620000000001"],
        [date(1, 1, 1), date(2024, 1, 1)],
        [Decimal("1.5"), Decimal("10")],
    ],
)
def test_convert_times_preserves_order(values):
    assert all(earlier < later for earlier, later in pairwise(convert_to_seconds(values)))


@pytest.mark.parametrize("zone", ["BST", "IST", "CST", "AST", "ACT", "ART", "ECT", "NST", "SST", "MIT", "CDT"])
def test_convert_times_rejects_ambiguous_zone(zone):
    for text in (f"Tue Mar 05 09:07:00 {zone} 2024", f"2024-03-05 09:07:00 {zone}"):
        with pytest.raises(SparkvecError, match=f"{text}.*ambiguous.*Europe/London.*--time-format"):
            convert_to_seconds([text])
    assert convert_to_seconds([text], f"%Y-%m-%d %H:%M:%S {zone}") == [1709629620]


def test_convert_times_agrees_with_spark(spark):
    frame = spark.createDataFrame(
        [(text,) for text in SPARK_TIMESTAMPS if text[-1].isalpha() or ":00+" in text], "at string"
    )
    texts, seconds = zip(*frame.selectExpr("at", "unix_seconds(try_cast(at as timestamp))").collect(), strict=True)
    assert convert_to_seconds(texts) == list(seconds)
