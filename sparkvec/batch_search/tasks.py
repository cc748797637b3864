"""The searches that run as tasks.

The last parameter of each is a partition of the queries. The caller binds the others with `functools.partial`, and
passes the result to `Searcher.map_queries`.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.recommendation.recommender import Recommender
from sparkvec.search.analogy_search import AnalogyRule, predict_analogy_answers
from sparkvec.search.approximate import SearchIndex
from sparkvec.search.exact import SearchResult
from sparkvec.search.row_lists import RowLists
from sparkvec.storage.paths import StoragePath, generate_unique_path

RESULTS_PER_ROW_GROUP = 1 << 20
RECOMMENDATION_COLUMNS = ("rank", "item", "score")


def answer_questions(
    unit: Float32Array, group_ids: Int64Array, vocabulary_size: int, rules: Sequence[AnalogyRule], questions: Int64Array
) -> Int64Array:
    """The row that answers each of `questions`, in a column for each of `rules`."""
    return np.stack([predict_analogy_answers(unit, group_ids, questions, rule, vocabulary_size) for rule in rules], 1)


def recommend_rows(recommender: Recommender, k: int, exclude_seen: bool, history_rows: RowLists) -> Int64Array:
    """The `k` recommended rows for each of `history_rows`."""
    return recommender.recommend_rows(history_rows, k, history_rows if exclude_seen else None)[0]


def _build_result_table(queries: pa.Table, keys: pa.Array, result: SearchResult, names: Sequence[str]) -> pa.Table:
    """The columns of `queries`, then rank, result and score under `names`."""
    rows, scores = result
    is_result = rows >= 0
    query_indices, ranks = np.nonzero(is_result)
    columns = [*queries.take(to_arrow(query_indices)).columns, to_arrow(ranks.astype(np.int32) + 1)]
    columns += [keys.take(to_arrow(rows[is_result])), to_arrow(scores[is_result])]
    return pa.Table.from_arrays(columns, [*queries.column_names, *names])


def search_neighbors(keys: pa.Array, index: SearchIndex, k: int, batch: slice) -> pa.Table:
    """The `k` nearest words to each word of `keys[batch]`, other than itself."""
    own_rows = RowLists.from_matrix(np.arange(batch.start, batch.stop)[:, None])
    result = index.search_top_k(index.matrix[batch], own_rows, k)
    words = pa.Table.from_arrays([keys[batch]], ["word"])
    return _build_result_table(words, keys, result, ["rank", "neighbor", "similarity"])


def search_recommendations(
    recommender: Recommender, histories: RowLists, ids: pa.Table, k: int, exclude_seen: bool, batch: slice
) -> pa.Table:
    """`k` recommendations for each of `histories[batch]`. The columns of `ids` identify them."""
    history_rows = histories[batch]
    result = recommender.recommend_rows(history_rows, k, history_rows if exclude_seen else None)
    return _build_result_table(ids[batch], recommender.keys, result, RECOMMENDATION_COLUMNS)


def write_tables(directory: StoragePath, first_table: pa.Table, other_tables: Iterable[pa.Table] = ()) -> StoragePath:
    """Write the tables, as they are produced, to a new Parquet file in `directory`."""
    path = generate_unique_path(directory)
    with path.open_output_stream() as file, pq.ParquetWriter(file, first_table.schema) as writer:
        for table in chain([first_table], other_tables):
            writer.write_table(table)
    return path


def write_results(search: Callable[[slice], pa.Table], k: int, directory: StoragePath, queries: range) -> StoragePath:
    """Write the `k` results of `search` for each of `queries`, one row group at a time, to a file in `directory`."""
    batch_size = max(1, RESULTS_PER_ROW_GROUP // k)
    tables = (search(slice(start, min(start + batch_size, queries.stop))) for start in queries[::batch_size])
    return write_tables(directory, next(tables), tables)
