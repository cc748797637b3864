"""Every word's nearest neighbours, as a table."""

from functools import partial
from typing import Any

from sparkvec.backends.selection import Session
from sparkvec.batch_search.output import METRICS_NAME, finish_search, open_output_directory
from sparkvec.batch_search.result_table import ResultTable
from sparkvec.batch_search.searcher import open_searcher
from sparkvec.batch_search.tasks import search_neighbors, write_results
from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import StageSpec
from sparkvec.search.approximate import SearchIndex, build_approximate_index, require_faiss, select_recall_sample
from sparkvec.search.row_lists import RowLists
from sparkvec.storage.paths import PathLike
from sparkvec.vectors import ModelSource, load

STAGE_NAME = "neighbors"


def neighbors(
    model: ModelSource,
    out: PathLike | None = None,
    k: int = 10,
    top: int | None = None,
    spark: Session | None = None,
    master: str | None = None,
    overwrite: bool = False,
    approximate: bool = False,
) -> ResultTable | str:
    """Find each word's nearest words by cosine, as rows `word`, `rank`, `neighbor`, `similarity`.

    Args:
        model: A model, or its path.
        out: The directory to write Parquet to. Without it nothing is saved, and any executors must be on this machine.
        k: The number of neighbours for each word.
        top: Use only this many of the model's first words.
        spark: Search on this session's executors, instead of in this process.
        master: Search on this Spark master, instead of in this process.
        overwrite: Replace a table in `out` that has another model or other parameters.
        approximate: Search a faiss index, tuned for a recall of 0.95. `out/metrics.json` has the measured recall.

    Returns:
        The table, which has `to_pandas` and `to_arrow`; or with `out` its directory, `out/neighbors`.
    """
    if k < 1:
        raise SparkvecError(f"k must be at least 1, not {k}.")
    if approximate:
        require_faiss()
    vectors = load(model, top)
    if len(vectors) < 2:
        raise SparkvecError(f"neighbors needs a model of at least 2 words, not {len(vectors)}.")
    cache_key: dict[str, Any] = {"k": k, "vocabulary_size": len(vectors), "checksum": vectors.checksum()}
    output_names = [STAGE_NAME]
    if approximate:
        cache_key["approximate"] = True
        output_names.append(METRICS_NAME)
    with open_output_directory(out, STAGE_NAME, StageSpec(cache_key, cache_key), output_names, overwrite) as run:
        k = min(k, len(vectors) - 1)
        index = SearchIndex(vectors.unit)
        if approximate:
            rows = select_recall_sample(len(vectors))
            index = build_approximate_index(vectors.unit, vectors.unit[rows], RowLists.from_matrix(rows[:, None]), k)
        search = partial(search_neighbors, vectors.keys, index, k)
        task = partial(write_results, search, k, run.allocate_job_directory())
        with open_searcher(spark, master, run) as searcher:
            files = searcher.map_queries(task, range(len(vectors)))
        return finish_search(run, files, index if approximate else None, k, out is not None)
