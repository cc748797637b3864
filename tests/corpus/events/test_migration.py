import numpy as np
import pyarrow as pa
import pytest

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.corpus.counting_tasks import compute_partition_checksum
from sparkvec.corpus.events.migration import sort_ties_by_item
from sparkvec.corpus.scan import scan_table
from sparkvec.corpus.sources.tables import SpooledTable, spool_batches
from sparkvec.models.registry import resolve_settings
from sparkvec.storage.paths import StoragePath


@pytest.mark.parametrize("item_type", [int, str])
def test_sort_ties_by_item_equals_scan_in_item_order(tmp_path, item_type):
    users, times, items = np.random.default_rng(0).integers([[9], [4], [30]], size=(3, 200))
    events = pa.table({"user": users, "time": times, "item": items.astype(item_type)})
    item_ranks = np.unique(items.astype(item_type), return_inverse=True)[1]
    untied_events = events.set_column(1, "time", pa.array((times * 30 + item_ranks) * 200 + np.arange(200)))
    settings = resolve_settings({"column": "item", "group_by": "user", "order_by": "time"})
    directory = StoragePath.from_uri(tmp_path)
    backend = InProcessBackend()
    checksums = []
    for table in (events, untied_events):
        spooled_table = SpooledTable(table.schema, spool_batches(table.to_batches(), directory), backend)
        [partition] = scan_table(spooled_table, settings, backend, directory).partitions
        checksums.append(compute_partition_checksum(sort_ties_by_item(partition)))
    assert checksums[0] == checksums[1]
