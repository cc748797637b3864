"""An event log as one history for each group, by the scan that `train` uses."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.config import CorpusSettings
from sparkvec.corpus.counting_tasks import read_token_ids
from sparkvec.corpus.scan import scan_table
from sparkvec.corpus.sources.tables import SpooledTable, spool_batches
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID
from sparkvec.storage.paths import StoragePath

_ROW_COLUMN = "_sparkvec_row"


def _number_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    row_count = 0
    for batch in batches:
        yield batch.append_column(_ROW_COLUMN, to_arrow(np.arange(row_count, row_count + len(batch))))
        row_count += len(batch)


def group_event_rows(batches: Iterable[pa.RecordBatch], settings: CorpusSettings) -> pa.Array:
    """For each group of `settings.group_by`, the list of its row indices in `batches`, in the order of its events.

    The scan takes each row's index for its item, so keys, times and ties are treated exactly as in training. Groups
    are in order of first appearance.
    """
    batches = _number_rows(batches)
    first_batch = next(batches)
    backend = InProcessBackend()
    row_arrays = []
    with tempfile.TemporaryDirectory(prefix="sparkvec-") as directory_name:
        directory = StoragePath.from_uri(directory_name)
        table = SpooledTable(first_batch.schema, spool_batches(chain([first_batch], batches), directory), backend)
        result = scan_table(table, settings.model_copy(update={"column": _ROW_COLUMN}), backend, directory)
        for words, token_ids in map(read_token_ids, result.partitions):
            row_arrays.append(np.append(to_numpy(words), END_OF_SEQUENCE_ID)[token_ids])  # −1 indexes the last entry
    if not row_arrays:
        raise SparkvecError(f"The log has no event with a group and a time: {result.describe_rows()}.")
    marked_rows = np.concatenate(row_arrays)
    is_end = marked_rows == END_OF_SEQUENCE_ID
    rows = marked_rows[~is_end]
    end_positions = np.flatnonzero(is_end)
    offsets = np.union1d([0], end_positions - np.arange(len(end_positions)))
    group_order = np.argsort(np.minimum.reduceat(rows, offsets[:-1]))
    return pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(rows)).take(to_arrow(group_order))
