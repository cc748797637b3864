"""Recommendations for every history in a file, as a table."""

import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvec.backends.selection import Session
from sparkvec.batch_search.output import METRICS_NAME, finish_search, open_output_directory
from sparkvec.batch_search.result_table import ResultTable
from sparkvec.batch_search.searcher import open_searcher
from sparkvec.batch_search.sequence_files import iter_sequence_batches, list_paths
from sparkvec.batch_search.tasks import search_recommendations, write_results
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.recommendation.recommender import Recommender
from sparkvec.run_directory.manifest import StageSpec
from sparkvec.search.approximate import require_faiss
from sparkvec.search.row_lists import RowLists
from sparkvec.storage.paths import PathLike, StoragePath
from sparkvec.vectors import Key, ModelSource, load

STAGE_NAME = "recommendations"
DEFAULT_ID_COLUMN = "row"


def _read_histories(
    recommender: Recommender, paths: list[StoragePath], column: str | None, id_column: str | None
) -> tuple[RowLists, pa.Array]:
    """The known rows of each history, and its value in `id_column`, or without that its index."""
    id_arrays: list[Any] = []
    batches = []
    for sequences, ids in iter_sequence_batches(paths, column, id_column):
        id_arrays.append(ids)
        batches.append(recommender.encode_histories(sequences))
    if not any(len(batch.rows) for batch in batches):
        raise SparkvecError(
            f"The model has none of the items in {paths[0]}. Each row must be a history, with spaces between its items "
            f"or as an array. The vocabulary starts {str(recommender.keys[:3].to_pylist())[1:-1]}."
        )
    lengths = np.concatenate([batch.lengths for batch in batches])
    history_rows = RowLists.from_lengths(lengths, np.concatenate([batch.rows for batch in batches]))
    if not id_column:
        return history_rows, to_arrow(np.arange(len(lengths)))
    if len({ids.type for ids in id_arrays}) > 1:
        id_arrays = [ids.cast(pa.large_string()) for ids in id_arrays]
    return history_rows, pa.concat_arrays(id_arrays)


def recommend(
    model: ModelSource,
    histories: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    k: int = 10,
    *,
    column: str | None = None,
    id_column: str | None = None,
    candidates: Iterable[Key] | None = None,
    include_seen: bool = False,
    approximate: bool = False,
    spark: Session | None = None,
    master: str | None = None,
    overwrite: bool = False,
) -> ResultTable | str:
    """Recommend items for every history in files, as rows `row`, `rank`, `item`, `score`.

    Args:
        model: A model, or its path.
        histories: Text with a history on each line, or Parquet, JSON Lines or CSV. The oldest item is first.
        out: The directory to write Parquet to. Without it nothing is saved, and any executors must be on this machine.
        k: The number of items for each history.
        column: A table's column of histories. By default its only column of arrays, else of text.
        id_column: A table's column, such as the user, to write instead of `row`, the history's index from 0.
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
    if id_column in ("rank", "item", "score"):
        raise SparkvecError(f"id_column cannot be {id_column!r}, which is the name of an output column.")
    if approximate:
        require_faiss()
    vectors = load(model)
    recommender = Recommender.from_vectors(vectors, candidates)
    if not len(recommender.candidate_rows):
        raise SparkvecError("The model has none of the items in candidates.")
    history_rows, ids = _read_histories(recommender, list_paths(histories), column, id_column)
    cache_key = {
        "k": k,
        "checksum": vectors.checksum(),
        "histories_checksum": zlib.crc32(history_rows.rows.data, zlib.crc32(history_rows.offsets.data)),
        "candidates_checksum": zlib.crc32(recommender.candidate_rows.data),
        "id_column": id_column,
        "include_seen": include_seen,
        "approximate": approximate,
    }
    spec = StageSpec(cache_key, cache_key)
    with open_output_directory(out, STAGE_NAME, spec, [STAGE_NAME, METRICS_NAME], overwrite) as run:
        if approximate:
            recommender = recommender.with_approximate_index(history_rows, k, not include_seen)
        id_name = id_column or DEFAULT_ID_COLUMN
        search = partial(search_recommendations, recommender, history_rows, ids, id_name, k, not include_seen)
        task = partial(write_results, search, k, run.allocate_job_directory())
        with open_searcher(spark, master, run) as searcher:
            files = searcher.map_queries(task, range(len(ids)))
        return finish_search(run, files, recommender.index if approximate else None, k, out is not None)
