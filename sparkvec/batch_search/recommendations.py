"""Recommendations for many histories, as a table."""

import zlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvec.backends.selection import Session
from sparkvec.batch_search.output import METRICS_NAME, finish_search, open_output_directory
from sparkvec.batch_search.result_table import ResultTable
from sparkvec.batch_search.searcher import open_searcher
from sparkvec.batch_search.sequence_files import (
    ColumnNames,
    SequenceLayout,
    SequenceSource,
    concatenate_columns,
    iter_sequence_batches,
    open_sequence_source,
)
from sparkvec.batch_search.tasks import RECOMMENDATION_COLUMNS, search_recommendations, write_results
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy
from sparkvec.recommendation.recommender import Recommender
from sparkvec.run_directory.manifest import StageSpec
from sparkvec.search.approximate import require_faiss
from sparkvec.search.row_lists import RowLists
from sparkvec.storage.paths import PathLike
from sparkvec.vectors import Key, ModelSource, load

STAGE_NAME = "recommendations"
DEFAULT_ID_COLUMN = "row"


def _has_repeats(values: pa.Array | pa.ChunkedArray) -> bool:
    values = values.drop_null()
    return len(values.unique()) < len(values)


def _read_histories(
    recommender: Recommender, source: SequenceSource, layout: SequenceLayout, settings: Mapping[str, Any]
) -> tuple[RowLists, pa.Table]:
    """The known rows of each history, and its values in `id_column` or `group_by`, or without those its index."""
    id_batches = []
    batches = []
    max_length = 0
    scalar_column = None
    for sequences, id_columns, column in iter_sequence_batches(source, layout):
        scalar_column = scalar_column or column
        if reserved_names := id_columns.keys() & RECOMMENDATION_COLUMNS:
            raise SparkvecError(f"id_column cannot be {min(reserved_names)!r}, which is the name of an output column.")
        id_batches.append(id_columns)
        batches.append(recommender.encode_histories(sequences))
        max_length = max(max_length, np.diff(to_numpy(sequences.offsets)).max(initial=0))
    if not any(len(batch.rows) for batch in batches):
        raise SparkvecError(
            f"The model has none of the items in {source.location}. Each row must be a history, as an array or with "
            f"{repr(layout.separator) if layout.separator else 'spaces'} between its items; for an event log, set "
            f"--group-by. The vocabulary starts {str(recommender.keys[:3].to_pylist())[1:-1]}."
        )
    lengths = np.concatenate([batch.lengths for batch in batches])
    history_rows = RowLists.from_lengths(lengths, np.concatenate([batch.rows for batch in batches]))
    id_columns = {name: concatenate_columns([columns[name] for columns in id_batches]) for name in id_batches[0]}
    id_columns = id_columns or {DEFAULT_ID_COLUMN: to_arrow(np.arange(len(lengths)))}
    ids = pa.Table.from_arrays(list(id_columns.values()), list(id_columns))
    # In the column of the model's own log, an item that contains spaces was split into unknown ones.
    is_event_column = bool(settings.get("group_by")) and scalar_column == settings.get("column") and lengths.max() == 1
    if layout.id_column:
        is_event_log = (is_event_column or (scalar_column and max_length == 1)) and _has_repeats(ids[0])
    else:
        is_event_log = is_event_column and _has_repeats(to_arrow(history_rows.rows))
    if is_event_log:
        raise SparkvecError(
            f"Each row of {source.location} has one item, so it is an event, not a history. For a history for each "
            f"user, set --column {scalar_column} --group-by {layout.id_column or 'USER'} --order-by TIME. For a "
            "result for each row, set --id-column to a column of unique values."
        )
    return history_rows, ids


def recommend(
    model: ModelSource,
    histories: Any,
    out: PathLike | None = None,
    k: int = 10,
    *,
    column: str | None = None,
    id_column: str | None = None,
    group_by: ColumnNames = None,
    order_by: ColumnNames = None,
    time_format: str | None = None,
    candidates: Iterable[Key] | None = None,
    include_seen: bool = False,
    approximate: bool = False,
    spark: Session | None = None,
    master: str | None = None,
    overwrite: bool = False,
) -> ResultTable | str:
    """Recommend items for every history, as rows `row`, `rank`, `item`, `score`.

    Args:
        model: A model, or its path.
        histories: Files or data, as for `train`, with a history in each line or row. The oldest item is first. Text is
            split at the model's `separator`, or else at whitespace.
        out: The directory to write Parquet to. Without it nothing is saved, and any executors must be on this machine.
        k: The number of items for each history.
        column: A table's column of histories, or with `group_by` of items. By default its only column of arrays, else
            of text.
        id_column: A table's column, such as the user, to write instead of `row`, the history's index from 0.
        group_by: Read `histories` as an event log: rows with equal values in these columns form one history. These
            columns are written instead of `row`.
        order_by: The columns, usually a time, that order a history's events. By default the input order.
        time_format: The strptime format of the text in `order_by`.
        candidates: The only items to recommend; by default all.
        include_seen: Let the items of a history be recommended for it.
        approximate: Search a faiss index, tuned for a recall of 0.95. `out/metrics.json` has the measured recall.
        spark: Search on this session's executors, instead of in this process.
        master: Search on this Spark master, instead of in this process.
        overwrite: Replace a table in `out` that has other inputs or parameters.

    Returns:
        The table, which has `to_pandas` and `to_arrow`; or with `out` its directory, `out/recommendations`.
    """
    if k < 1:
        raise SparkvecError(f"k must be at least 1, not {k}.")
    if approximate:
        require_faiss()
    vectors = load(model)
    recommender = Recommender.from_vectors(vectors, candidates)
    if not len(recommender.candidate_rows):
        raise SparkvecError("The model has none of the items in candidates.")
    event_options = {"group_by": group_by, "order_by": order_by, "time_format": time_format}
    layout = SequenceLayout.from_models([vectors.settings], column=column, id_column=id_column, **event_options)
    history_rows, ids = _read_histories(recommender, open_sequence_source(histories), layout, vectors.settings)
    cache_key = {
        "k": k,
        "checksum": vectors.checksum(),
        "histories_checksum": zlib.crc32(history_rows.rows.data, zlib.crc32(history_rows.offsets.data)),
        "candidates_checksum": zlib.crc32(recommender.candidate_rows.data),
        "id_column": ",".join(ids.column_names) if group_by else id_column,
        "include_seen": include_seen,
        "approximate": approximate,
    }
    spec = StageSpec(cache_key, cache_key)
    with open_output_directory(out, STAGE_NAME, spec, [STAGE_NAME, METRICS_NAME], overwrite) as run:
        if approximate:
            recommender = recommender.with_approximate_index(history_rows, k, not include_seen)
        search = partial(search_recommendations, recommender, history_rows, ids, k, not include_seen)
        task = partial(write_results, search, k, run.allocate_job_directory())
        with open_searcher(spark, master, run) as searcher:
            files = searcher.map_queries(task, range(len(ids)))
        return finish_search(run, files, recommender.index if approximate else None, k, out is not None)
