import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparkvec
from sparkvec import SparkvecError, Vectors

MATRIX = np.random.default_rng(0).normal(size=(12, 4))
MODEL = Vectors(list(range(12)), MATRIX)
HISTORIES = [[3, 1, 2], [9, 4], [5, 11, 10, 0]]
FRAME = pd.DataFrame({"user": [7, 8, 9], "items": HISTORIES})
# As text, the time 10 would precede 9. The events at time 3 are tied, and one event has no user.
LOG = """user,shop,item,time
7,a,2,10
8,a,9,1
7,a,3,8
9,b,5,2
,a,6,5
9,b,11,3
7,a,1,9
9,b,10,3
8,a,4,2
9,b,0,4
"""
EVENT_OPTIONS = {"column": "item", "group_by": "user", "order_by": "time"}


def list_recommendations(histories, model=MODEL, **options):
    return sparkvec.recommend(model, histories, k=3, **options).to_arrow()["item"].to_pylist()


def compute_expected_recommendations():
    return [item for history in HISTORIES for item, _ in MODEL.recommend(history, 3)]


def compute_ndcg(sequences, model=MODEL, **options):
    [entry] = sparkvec.evaluate(model, sequences=sequences, **options)
    assert entry["asked"] == len(HISTORIES)
    return entry["ndcg"]


@pytest.fixture
def log_file(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


@pytest.fixture
def expected_ndcg(tmp_path):
    FRAME.to_parquet(tmp_path / "histories.parquet")
    return compute_ndcg(tmp_path / "histories.parquet")


@pytest.mark.parametrize(
    "create_data",
    [
        lambda: HISTORIES,
        lambda: iter(HISTORIES),
        lambda: (" ".join(map(str, history)) for history in HISTORIES),
        lambda: FRAME,
        lambda: FRAME["items"],
        lambda: FRAME.to_dict("records"),
        lambda: FRAME.to_dict("list"),
        lambda: pa.table(FRAME),
        lambda: pa.chunked_array([HISTORIES]),
    ],
)
def test_queries_accept_python_data(create_data, expected_ndcg):
    assert list_recommendations(create_data()) == compute_expected_recommendations()
    assert compute_ndcg(create_data()) == compute_ndcg({"label": create_data()}) == expected_ndcg
    np.testing.assert_allclose(MODEL.embed_texts(create_data()), [MATRIX[row].mean(0) for row in HISTORIES], atol=1e-6)


def test_queries_accept_spark_dataframe(spark, expected_ndcg, log_file):
    dataframe = spark.createDataFrame(pa.table(FRAME))
    assert list_recommendations(dataframe, id_column="user", master="in-process") == compute_expected_recommendations()
    assert compute_ndcg(dataframe, column="items", master="in-process") == expected_ndcg
    assert MODEL.embed_texts(dataframe).tolist() == MODEL.embed_texts(HISTORIES).tolist()
    events = spark.createDataFrame(pa.table(pd.read_csv(log_file)))
    assert list_recommendations(events, master="in-process", **EVENT_OPTIONS) == compute_expected_recommendations()


@pytest.mark.parametrize("histories", [[], 7, FRAME[:0], pd.DataFrame({"a": [1], "b": [2]})])
def test_recommend_rejects_data_without_histories(histories):
    with pytest.raises(SparkvecError):
        sparkvec.recommend(MODEL, histories)


@pytest.mark.parametrize("read_log", [str, pd.read_csv])
def test_event_log_gives_one_history_for_each_group(log_file, read_log, expected_ndcg):
    table = sparkvec.recommend(MODEL, read_log(log_file), k=3, **EVENT_OPTIONS).to_arrow()
    assert [*map(int, table["user"].to_pylist())] == [7, 7, 7, 8, 8, 8, 9, 9, 9]
    assert table["item"].to_pylist() == compute_expected_recommendations()
    assert compute_ndcg(read_log(log_file), **EVENT_OPTIONS) == expected_ndcg
    table = sparkvec.recommend(MODEL, read_log(log_file), k=1, column="item", group_by=["shop", "user"]).to_arrow()
    assert table.column_names == ["shop", "user", "rank", "item", "score"]
    assert table["shop"].to_pylist() == ["a", "a", "b"]


def test_recommend_rejects_event_log_without_group_by(log_file):
    with pytest.raises(SparkvecError, match="--column item --group-by user --order-by"):
        sparkvec.recommend(MODEL, log_file, column="item", id_column="user")
    event_model = Vectors(MODEL.keys, MATRIX, settings=EVENT_OPTIONS)
    events = pd.DataFrame({"user": [7, 8, 8], "item": [1, 1, 2], "event": [0, 1, 2]})
    with pytest.raises(SparkvecError, match="--column item --group-by USER --order-by"):
        sparkvec.recommend(event_model, events, column="item")
    assert len(sparkvec.recommend(event_model, events, k=1, column="item", id_column="event")) == 3


@pytest.mark.parametrize(("name", "header"), [("baskets.txt", True), ("baskets.csv", False)])
def test_queries_split_text_at_separator_of_model(tmp_path, name, header, expected_ndcg):
    model = Vectors([f"item {index}" for index in range(12)], MATRIX, settings={"separator": ",", "header": header})
    lines = [", ".join(model.words[index] for index in history) for history in HISTORIES]
    (tmp_path / name).write_text("\n".join(lines))
    expected = [model.words[index] for index in compute_expected_recommendations()]
    assert list_recommendations(tmp_path / name, model) == list_recommendations(lines, model) == expected
    assert compute_ndcg(tmp_path / name, model) == expected_ndcg


def test_recommend_reads_nested_field(tmp_path):
    frame = pd.DataFrame({"user": [7, 8, 9], "events": [[{"aid": item} for item in row] for row in HISTORIES]})
    frame.to_json(tmp_path / "sessions.jsonl", orient="records", lines=True)
    for histories in (frame, tmp_path / "sessions.jsonl"):
        assert list_recommendations(histories, column="events.aid") == compute_expected_recommendations()


def test_event_log_takes_groups_and_order_from_partitions(tmp_path):
    for user, history in enumerate(HISTORIES):
        for day, item in enumerate(history, 8):
            (directory := tmp_path / f"user={user}/day={day}").mkdir(parents=True)
            (directory / "events.csv").write_text(f"item\n{item}\n")
    assert list_recommendations(tmp_path, column="item", group_by="user") == compute_expected_recommendations()
