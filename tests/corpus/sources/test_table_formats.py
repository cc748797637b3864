import base64
import json
import pickle
import struct
from collections import Counter

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkvec
from sparkvec.corpus.sources import table_formats
from sparkvec.corpus.sources.files import open_files
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import resolve_settings
from tests.storage.file_systems import RemoteHandler, create_remote_path

TEXTS = pa.table({"text": ["a b", "deleted", "c d"], "day": [1, 1, 2]})
COUNTS = dict.fromkeys("abcd", 1)


@pytest.fixture
def delta_root(tmp_path):
    root = tmp_path / "lake/my table"
    deltalake.write_deltalake(root, TEXTS, partition_by=["day"])
    deltalake.DeltaTable(root).delete("text = 'deleted'")
    return root


def read_actions(root):
    lines = (root / f"_delta_log/{0:020}.json").read_text().splitlines()
    return {name: action for line in lines for name, action in json.loads(line).items()}


def write_actions(root, actions):
    lines = [json.dumps({name: action}) + "\n" for name, action in actions.items()]
    (root / f"_delta_log/{0:020}.json").write_text("".join(lines))


def test_delta_table_is_read_at_current_snapshot(runner, delta_root):
    assert runner.count_words(delta_root) == COUNTS
    sparkvec.vocab(delta_root, runner.directory, min_count=1)
    deltalake.DeltaTable(delta_root).delete("day = 2")
    with pytest.raises(SparkvecError, match="another corpus"):
        sparkvec.vocab(delta_root, runner.directory, min_count=1)
    assert runner.count_words(delta_root) == {"a": 1, "b": 1}
    deltalake.DeltaTable(delta_root).delete()
    with pytest.raises(SparkvecError, match=r"snapshot .* has 0 rows"):
        runner.count_words(delta_root)


def test_remote_delta_table_is_read_from_last_checkpoint(runner, delta_root):
    class RecordingHandler(RemoteHandler):
        def on_call(self, operation, path):
            paths.append(path)

    paths = []
    deltalake.DeltaTable(delta_root).create_checkpoint()
    deltalake.write_deltalake(delta_root, pa.table({"text": ["e"], "day": [3]}), mode="append")
    assert runner.count_words(create_remote_path(delta_root, RecordingHandler())) == COUNTS | {"e": 1}
    assert not any(path.endswith(f"{0:020}.json") for path in paths)


def test_delta_splits_can_be_sent_to_executors(delta_root):
    source = open_files([delta_root], resolve_settings({}), None)
    [splits] = pickle.loads(pickle.dumps(source.split_groups))
    assert sorted(split.default_values["day"].as_py() for split in splits) == [1, 2]


def test_delta_log_supplies_partition_values_and_added_columns(runner, tmp_path):
    root = tmp_path / "events"
    events = {"user": ["a/b c%", "a/b c%", None, "a/b c%"], "day": [10, 9, 1, 100], "item": ["y", "x", "n", "z"]}
    deltalake.write_deltalake(root, pa.table(events), partition_by=["user", "day"])
    settings = {"group_by": "user", "order_by": "day", "preset": "text"}
    assert runner.read_sequences(root, column="item", **settings) == [["x", "y", "z"]]
    assert runner.rows["skipped"] == {"missing_group": 1}
    deltalake.write_deltalake(root, pa.table(events | {"brand": list("qpnr")}), mode="append", schema_mode="merge")
    assert runner.read_sequences(root, column="brand", **settings) == [["p", "q", "r"]]
    assert runner.rows["skipped"] == {"missing_group": 2, "missing_item": 3}


@pytest.mark.parametrize("pattern", ["..", "../*", "*", "**/*.parquet", "day=1", "day=*/*", "_delta_log"])
def test_path_into_delta_table_is_rejected(runner, delta_root, pattern):
    for corpus in (f"{delta_root}/{pattern}", sorted(delta_root.glob("*/*.parquet")), sorted(delta_root.iterdir())):
        with pytest.raises(SparkvecError, match=f"Delta table {delta_root}.*Pass {delta_root} itself"):
            runner.count_words(corpus)


@pytest.mark.parametrize("storage_type", ["i", "u", None])
def test_delta_table_with_deletion_vector_is_rejected(runner, tmp_path, storage_type):
    root = tmp_path / "table"
    deltalake.write_deltalake(root, TEXTS, configuration={"delta.enableDeletionVectors": "true"})
    if storage_type is None:
        assert runner.count_words(root) == COUNTS | {"deleted": 1}
        return
    # The magic number, and one 32-bit Roaring bitmap with one array container, which holds row 1.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    location = base64.z85encode(bitmap + bytes(2) if storage_type == "i" else bytes(16)).decode()
    actions = read_actions(root)
    vector = {"storageType": storage_type, "pathOrInlineDv": location, "sizeInBytes": len(bitmap), "cardinality": 1}
    actions["add"]["deletionVector"] = vector
    write_actions(root, actions)
    with pytest.raises(SparkvecError, match=r"has deletion vectors.*\.scan\(\)"):
        runner.count_words(root)
    if storage_type == "i":
        assert runner.count_words(deltalake.DeltaTable(root).scan()) == COUNTS


def test_delta_table_with_column_mapping_is_rejected(runner, tmp_path):
    root = tmp_path / "table"
    deltalake.write_deltalake(root, TEXTS, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(SparkvecError, match=r"uses column mapping.*\.scan\(\)"):
        runner.count_words(root, column="text")
    assert runner.count_words(deltalake.DeltaTable(root).scan(), column="text") == COUNTS | {"deleted": 1}


def test_incomplete_delta_table_is_rejected(runner, delta_root):
    next(delta_root.glob("day=2/*")).unlink()
    with pytest.raises(SparkvecError, match="lacks its file day=2/"):
        runner.count_words(delta_root)
    (delta_root / f"_delta_log/{1:020}.json").write_text("{")
    with pytest.raises(SparkvecError, match="Cannot read the files of the Delta table"):
        runner.count_words(delta_root)


def test_delta_table_without_library_names_the_extra(runner, delta_root, monkeypatch):
    monkeypatch.setattr(table_formats, "find_spec", lambda name: None)
    with pytest.raises(SparkvecError, match=r"Install sparkvec\[delta\]"):
        runner.count_words(delta_root)


@pytest.mark.parametrize(
    ("table_format", "log_name"), [("hudi", ".hoodie/hoodie.properties"), ("iceberg", "metadata/v1.metadata.json")]
)
def test_hudi_and_iceberg_tables_are_rejected(runner, write_file, tmp_path, table_format, log_name):
    root = tmp_path / "lake/table"
    write_file(f"lake/table/{log_name}", "{}")
    files = [write_file(f"lake/table/data/day=1/{name}.parquet", b"PAR1") for name in "ab"]
    for corpus in (root, root.parent, root / "data", root / "**/*.parquet", root / "data/*/*", files, files[0]):
        with pytest.raises(SparkvecError, match=rf'spark\.read\.format\("{table_format}"\)\.load\("{root}"\)'):
            runner.count_words(corpus)


def test_unrelated_metadata_directory_is_not_a_table(runner, write_file, tmp_path):
    write_file("metadata/notes.json", "{}")
    pq.write_table(TEXTS, tmp_path / "a.parquet")
    assert runner.count_words(tmp_path / "a.parquet") == COUNTS | {"deleted": 1}


@pytest.mark.parametrize("pattern", ["", "*.txt"])
def test_streaming_sink_is_read_without_uncommitted_files(runner, write_file, tmp_path, pattern):
    for name in ("a", "b", "uncommitted"):
        write_file(f"sink/part-{name}.txt", name)
    for log_name, name in (("9.compact", "a"), ("10", "b")):
        entry = {"path": f"file:///moved/part-{name}.txt", "size": 1, "isDir": False, "action": "add"}
        write_file(f"sink/_spark_metadata/{log_name}", f"v1\n{json.dumps(entry)}")
    assert runner.count_words(tmp_path / "sink" / pattern) == {"a": 1, "b": 1}


def test_table_detection_calls_do_not_grow_with_partition_count(write_file, tmp_path):
    class CountingHandler(RemoteHandler):
        def on_call(self, operation, path):
            calls[operation] += 1

    listing_counts = []
    for partition_count in (10, 50):
        for index in range(partition_count):
            write_file(f"{partition_count}/day={index}/part-0.parquet", b"PAR1")
        calls = Counter()
        root = create_remote_path(tmp_path / str(partition_count), CountingHandler())
        open_files([root], resolve_settings({}), root / "out")
        listing_counts.append(calls.total())
    assert listing_counts[0] == listing_counts[1]


def test_load_reads_current_snapshot_of_delta_table(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"word": ["kept", "deleted"], "vector": [[1.0, 0.0], [0.0, 1.0]]}))
    deltalake.DeltaTable(tmp_path).delete("word = 'deleted'")
    assert list(sparkvec.load(tmp_path).words) == ["kept"]
