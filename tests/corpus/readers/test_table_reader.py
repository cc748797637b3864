import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkvec.errors import SparkvecError


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".jsonl"])
def test_hive_directories_supply_columns(runner, write_file, tmp_path, suffix):
    partitions = {"x": "user=a%2Fb/day=9", "y": "user=a%2fb/day=10", "n": "user=__HIVE_DEFAULT_PARTITION__/day=1"}
    for item, directory in partitions.items():
        content = f"item\n{item}\n" if suffix == ".csv" else json.dumps({"item": item})
        file = write_file(f"item=root/{directory}/part-0{suffix}", content)
        write_file(f"item=root/{directory.partition('/')[0]}_$folder$", "")
        if suffix == ".parquet":
            pq.write_table(pa.table({"item": [item]}), file)
    root = tmp_path / "item=root"
    for corpus in (root, sorted(root.iterdir())):
        sequences = runner.read_sequences(corpus, column="item", group_by="user", order_by="day", preset="text")
        assert sequences == [["x", "y"]]
        assert runner.rows["skipped"] == {"missing_group": 1}
    assert runner.count_words(root) == dict.fromkeys(partitions, 1)
    assert runner.count_words(root, column="user") == {"a/b": 2}


def test_hive_partitions_are_in_numeric_order_without_order_by(runner, write_file, tmp_path):
    for day in (2, 10, 1):
        write_file(f"events/day={day}/part-0.csv", f"user,item\n1,item{day}\n")
    assert runner.read_sequences(tmp_path / "events", column="item", group_by="user") == [["item1", "item2", "item10"]]


def test_recbole_file_is_a_table_with_optional_type_suffixes(runner, write_file):
    content = "user_id:token\titem_id:token\ttimestamp:float\n1\tb\t2\n1\ta\t1\n"
    file = write_file("shop.inter", content)
    with pytest.raises(SparkvecError, match="Set --column"):
        runner.count_words(file)
    with pytest.raises(SparkvecError, match=r"RecBole table\. Set --input-format csv"):
        runner.count_words(write_file("shop.txt", content))
    for column in ("item_id", "item_id:token"):
        assert runner.read_sequences(file, column=column, group_by="user_id", order_by="timestamp") == [["a", "b"]]
