"""The searches that run as tasks, each on a partition of the queries."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkvec.batch_search.shared_value import SharedValue
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.recommendation.recommender import Recommender
from sparkvec.search.analogy_search import AnalogyRule, predict_analogy_answers
from sparkvec.search.approximate import SearchIndex
from sparkvec.search.exact import SearchResult
from sparkvec.search.row_lists import RowLists
from sparkvec.storage.paths import StoragePath, generate_unique_path

RESULTS_PER_ROW_GROUP = 1 << 20


class AnalogyModel(NamedTuple):
    unit: Float32Array
    group_ids: Int64Array
    vocabulary_size: int


class NeighborModel(NamedTuple):
    keys: pa.Array
    search_index: SearchIndex


class HistoryTable(NamedTuple):
    ids: pa.Array
    history_rows: RowLists


def answer_questions(
    model: SharedValue[AnalogyModel], questions: Int64Array, rules: Sequence[AnalogyRule]
) -> Int64Array:
    """The row that answers each of `questions`, in a column for each of `rules`."""
    unit, group_ids, vocabulary_size = model.value
    return np.stack([predict_analogy_answers(unit, group_ids, questions, rule, vocabulary_size) for rule in rules], 1)


def recommend_rows(model: SharedValue[Recommender], history_rows: RowLists, k: int, exclude_seen: bool) -> Int64Array:
    """The `k` recommended rows for each of `history_rows`."""
    return model.value.recommend_rows(history_rows, k, history_rows if exclude_seen else None)[0]


def _split_queries(queries: range, k: int) -> Iterator[slice]:
    step = max(1, RESULTS_PER_ROW_GROUP // k)
    return (slice(start, min(start + step, queries.stop)) for start in queries[::step])


def _build_result_table(query_keys: pa.Array, keys: pa.Array, result: SearchResult, names: Sequence[str]) -> pa.Table:
    """The columns query, rank, result and score, under `names`."""
    rows, scores = result
    is_result = rows >= 0
    query_indices, ranks = np.nonzero(is_result)
    columns = [query_keys.take(to_arrow(query_indices)), to_arrow(ranks.astype(np.int32) + 1)]
    return pa.Table.from_arrays([*columns, keys.take(to_arrow(rows[is_result])), to_arrow(scores[is_result])], names)


def _write_tables(directory: StoragePath, tables: Iterator[pa.Table]) -> StoragePath:
    path, first_table = generate_unique_path(directory), next(tables)
    with path.open_output_stream() as file, pq.ParquetWriter(file, first_table.schema) as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)
    return path


def write_neighbors(model: SharedValue[NeighborModel], rows: range, k: int, directory: StoragePath) -> StoragePath:
    """Write the `k` nearest words to each of `rows`, as a Parquet file in `directory`."""
    keys, index = model.value

    def search_batch(batch: slice) -> pa.Table:
        own_rows = RowLists.from_matrix(np.arange(batch.start, batch.stop)[:, None])
        result = index.search_top_k(index.matrix[batch], own_rows, k)
        return _build_result_table(keys[batch], keys, result, ["word", "rank", "neighbor", "similarity"])

    return _write_tables(directory, map(search_batch, _split_queries(rows, k)))


def write_recommendations(
    model: SharedValue[tuple[Recommender, HistoryTable]],
    indices: range,
    k: int,
    exclude_seen: bool,
    id_column: str,
    directory: StoragePath,
) -> StoragePath:
    """Write `k` recommendations for the histories at `indices`, as a Parquet file in `directory`."""
    recommender, histories = model.value

    def search_batch(batch: slice) -> pa.Table:
        history_rows = histories.history_rows[batch]
        result = recommender.recommend_rows(history_rows, k, history_rows if exclude_seen else None)
        return _build_result_table(histories.ids[batch], recommender.keys, result, [id_column, "rank", "item", "score"])

    return _write_tables(directory, map(search_batch, _split_queries(indices, k)))
