import json
import random
from itertools import chain, groupby, pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkvec
from sparkvec.backends import event_sort, shuffle
from sparkvec.cli import main
from sparkvec.corpus import counting_tasks
from sparkvec.corpus.events import tasks as event_tasks
from sparkvec.corpus.readers import text_reader
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import resolve_settings
from tests.support import read_word_counts

EVENTS = {"column": "item", "group_by": "user", "order_by": "at"}


@pytest.mark.parametrize("text", ["01/02/2024", "2024-13-01", "2024-01-01 10:00 ../x", "1e99", "soon"])
def test_events_reject_ambiguous_or_invalid_time(runner, write_file, text):
    with pytest.raises(SparkvecError, match=rf"a\.csv.*'at' must hold numbers or times.*{text}.*--time-format"):
        runner.count_words(write_file("a.csv", f"user,at,item\nu,{text},a\n"), **EVENTS)


def test_events_skip_and_count_incomplete_rows(runner, write_file):
    file = write_file("a.csv", "user,at,item\nu,10,b\n,1,x\n ,2,y\nu,9, a\nu,,z\nu,3,\nNULL,4,x\n")
    assert runner.read_sequences(file, **EVENTS) == [["a", "b"]]
    assert runner.rows == {"read": 2, "skipped": {"missing_group": 3, "missing_item": 1, "missing_time": 1}}


def test_events_read_integer_ids_that_were_written_as_floats(runner, write_file):
    corpus = [
        write_file("a.csv", "user,at,item\n1.0,1,7.0\n,2,\n"),
        write_file("b.csv", "user,at,item\n1,2,2.0\n1,3,2.1\n"),
    ]
    assert runner.read_sequences(corpus, **EVENTS) == [["7", "2.0", "2.1"]]


@pytest.mark.parametrize(
    ("optional_spark", "order_by", "max_in_memory_bytes"),
    [(None, "at", 0)]
    + [(mode, order_by, 10**9) for mode in (None, "local", "local-cluster") for order_by in ("at", None)],
    indirect=["optional_spark"],
)
def test_events_match_reference_on_each_backend(
    optional_spark, runner, write_file, monkeypatch, order_by, max_in_memory_bytes
):
    for module, name in (
        (files, "PARTITION_BYTES"),
        (counting_tasks, "PARTITION_BYTES"),
        (text_reader, "TABLE_CHUNK_LENGTH"),
    ):
        monkeypatch.setattr(module, name, 4000)
    monkeypatch.setattr(event_sort, "EVENTS_PER_PARTITION", 100)
    monkeypatch.setattr(event_sort, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    monkeypatch.setattr(event_sort, "BUCKET_BYTES", 4000)
    rng = random.Random(0)
    gap = 30 if order_by else None
    events = [(rng.randrange(9), rng.choice("ab"), rng.randrange(600), 2**62 + rng.randrange(30)) for _ in range(400)]
    file = write_file(
        "a.jsonl",
        "\n".join(json.dumps(dict(zip(("user", "site", "at", "item"), event, strict=True))) for event in events),
    )
    expected = []
    for _, group in groupby(
        sorted(events, key=lambda event: event[:3] if order_by else event[:2]), lambda event: event[:2]
    ):
        for previous, event in pairwise([None, *group]):
            if not previous or (gap and event[2] - previous[2] > gap):
                expected.append([])
            expected[-1].append(event[3])
    settings = {"column": "item", "group_by": ["user", "site"], "order_by": order_by, "session_gap": gap}
    settings["preset"] = "text"
    assert sorted(runner.read_sequences(file, spark=optional_spark, **settings)) == sorted(expected)
    assert runner.rows == {"read": 400, "skipped": {}}


@pytest.mark.parametrize("convert_id", [int, str])
def test_events_of_one_large_group_span_partitions(runner, write_file, monkeypatch, convert_id):
    for module in (files, counting_tasks, event_tasks):
        monkeypatch.setattr(module, "PARTITION_BYTES", 500)
    monkeypatch.setattr(shuffle, "MAP_INPUT_BYTES", 3000)
    monkeypatch.setattr(event_sort, "_SAMPLE_STEP", 8)
    monkeypatch.setattr(event_sort, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(event_sort, "BUCKET_BYTES", 2000)
    times = random.Random(0).sample(range(600), 600)
    file = write_file("a.jsonl", "\n".join(json.dumps({"user": 0, "at": at, "item": convert_id(at)}) for at in times))
    expected = list(map(convert_id, range(600)))
    parts = runner.read_sequences(file, **EVENTS)
    assert len(parts) > 3 and [*chain(*parts)] == expected
    assert runner.read_sequences(file, holdout=2, **EVENTS) == [expected[:-2]]


@pytest.mark.parametrize("optional_spark", [None, "local-cluster"], indirect=True)
def test_events_unify_types_across_files(optional_spark, runner, tmp_path):
    tables = [
        {"user": [1, 1], "at": pa.array([4000, 90_000], pa.timestamp("ms")), "item": [4, 5]},
        {"user": ["1", "1"], "at": ["1970-01-01 00:00:03", "2.5"], "item": ["c", "b"]},
        {"user": [1.0, float("nan")], "at": [1.5, 1.0], "item": pa.array(["a", "x"]).dictionary_encode()},
        {"user": [None], "at": [None], "item": [None]},
    ]
    for index, columns in enumerate(tables):
        pq.write_table(pa.table(columns), tmp_path / f"{index}.parquet")
    actual = runner.read_sequences(tmp_path / "*.parquet", spark=optional_spark, session_gap=1, preset="text", **EVENTS)
    assert actual == [["a", "b", "c", "4"], ["5"]]


@pytest.mark.parametrize("optional_spark", ["local", "local-cluster"], indirect=True)
def test_events_have_equal_order_on_each_backend(optional_spark, runner, write_file):
    rng = random.Random(0)
    rows = [f"u{rng.randrange(40)},{rng.randrange(9)},i{rng.randrange(30)}" for _ in range(400)]
    file = write_file("a.csv", "\n".join(["user,at,item", *rows]))
    expected = runner.read_sequences(file, master="in-process", **EVENTS)
    assert runner.read_sequences(file, spark=optional_spark, **EVENTS) == expected


@pytest.mark.parametrize("order_by", ["day,second", ["day", "second"]])
def test_events_are_ordered_by_every_order_by_column(runner, write_file, tmp_path, order_by):
    """The types of `second` differ between the files, and `time_format` applies only to `day`."""
    file = write_file("a.csv", "user,day,second,item\nu,3/2/2024,9,c\nu,3/1/2024,800,b\nu,3/2/2024,,x\n")
    other_file = write_file("b.csv", "user,day,second,item\nu,3/2/2024,10.5,d\nu,3/1/2024,90,a\n")
    settings = EVENTS | {"order_by": order_by, "time_format": "%m/%d/%Y"}
    assert runner.read_sequences([file, other_file], **settings) == [["a", "b", "c", "d"]]
    assert runner.rows == {"read": 4, "skipped": {"missing_time": 1}}
    with pytest.raises(SparkvecError, match=r"--session-gap needs one --order-by column.*'day', 'second'"):
        runner.count_words(file, session_gap=60, **settings)


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        *(
            ([(1_502_070_000 + seconds) * 10**exponent + 117 for seconds in (0, 1800, 3601)], unit)
            for exponent, unit in ((3, "milliseconds"), (6, "microseconds"), (9, "nanoseconds"))
        ),
        ([1502070000117.0, 1502071800117.0, 1502073601117.0], "milliseconds"),
        ([45352.5, 45352.520833334, 45352.55], "days"),
        ([19783, 19783, 19784], "days"),
        ([2460371.5, 2460371.51, 2460372.5], "days"),
        ([20240229, 20240229, 20240301], "%Y%m%d"),
        ([20240229.0, 20240229.0, 20240301.0], "%Y%m%d"),
        ([20240229234500, 20240301001500, 20240301004501], "%Y%m%d%H%M%S"),
    ],
)
def test_session_gap_needs_time_format_for_numbers_that_are_not_seconds(runner, times, time_format, is_text):
    events = {"user": [1, 1, 1], "at": list(map(str, times)) if is_text else times, "item": [3, 2, 1]}
    settings = EVENTS | {"preset": "text"}
    assert runner.read_sequences(events, **settings) == [[3, 2, 1]]
    with pytest.raises(SparkvecError, match=rf"'at' has numbers from .* Set --time-format {time_format},"):
        runner.count_words(events, session_gap=1800, **settings)
    assert runner.read_sequences(events, session_gap=1800, time_format=time_format, **settings) == [[3, 2], [1]]


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        ([0, 1800, 50_000], None),
        ([1_502_070_000, 1_502_071_800, 1_502_073_601], None),
        (["09:00:00", "09:30:00", "10:00:01"], None),
        (pa.array([1502070000117, 1502071800117, 1502073601117], pa.timestamp("ms")), None),
        ([40_000, 41_800, 43_601], "seconds"),
        ([12000, 15000, 100000], "%H%M%S"),
    ],
)
def test_session_gap_accepts_seconds_and_times(runner, times, time_format):
    events = pa.table({"user": [1, 1, 1], "at": times, "item": [3, 2, 1]})
    actual = runner.read_sequences(events, session_gap=1800, time_format=time_format, preset="text", **EVENTS)
    assert actual == [[3, 2], [1]]


def test_group_by_accepts_repeated_flags_commas_and_names_with_commas(runner, write_file):
    file = write_file("a.csv", 'a,b,"c,d",item\n1,23,x,p\n12,3,x,q\n1,23,x,r\n')
    for group_by in ("a,b", "a, B", ["a", "b"], ("c,d", "a")):
        assert runner.read_sequences(file, column="item", group_by=group_by, preset="text") == [["p", "r"], ["q"]]
    assert runner.read_sequences(file, column="item", group_by="c,d") == [["p", "q", "r"]]
    assert resolve_settings({"group_by": ["a"], "column": "item"}).group_by == "a"


def test_cli_reads_headerless_events(write_file, tmp_path):
    file = write_file("ratings.dat", "1::104::5::20\n1::100::5::10\n")
    options = "--no-header --delimiter :: --column 2 --group-by 1 --group-by 3 --order-by 4"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(
            ["vocab", str(file), *options.split(), "--session-gap", "60", "--min-count", "1", "--out", f"{tmp_path}/d"]
        )
    assert read_word_counts(tmp_path / "d") == {"100": 1, "104": 1}


@pytest.mark.parametrize(
    ("pretrained_items", "new_items", "expected"),
    [([1, 2], ["2", "3"], [2, 1, 3]), ([1, 2], ["2", "03"], ["2", "03", "1"]), (["a", "2"], [2, 3], ["2", "3", "a"])],
)
def test_warm_start_reconciles_integer_and_text_ids(tmp_path, pretrained_items, new_items, expected):
    settings = {"min_count": 1, "dim": 8, "epochs": 1}
    pretrained = sparkvec.train([pretrained_items], tmp_path / "a", **settings)
    events = {"user": ["u", "u"], "at": [1, 2], "item": new_items}
    vectors = sparkvec.train(events, init=tmp_path / "a", freeze=True, **settings | EVENTS)
    assert vectors.words == expected and vectors.counts.tolist() == [2, 1, 1]
    assert (vectors[expected[0]] == pretrained[pretrained_items[1]]).all()
