"""The directory that a search writes, and the table in it."""

import json
import logging
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvec.batch_search.result_table import ResultTable
from sparkvec.run_directory.manifest import StageSpec, assign_part_names
from sparkvec.run_directory.writer import RunWriter, acquire_run_directory
from sparkvec.search.approximate import SearchIndex
from sparkvec.storage.paths import PathLike, StoragePath

METRICS_NAME = "metrics.json"

log = logging.getLogger(__name__)


@contextmanager
def open_output_directory(
    out: PathLike | None, name: str, spec: StageSpec, output_names: Collection[str], overwrite: bool
) -> Iterator[RunWriter]:
    """Acquire `out`, or without it a temporary directory, for the single stage `name`."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="sparkvec-")) if out is None else out
        yield stack.enter_context(acquire_run_directory(directory, {name: spec}, output_names, overwrite, name))


def _report_recall(index: SearchIndex, k: int) -> dict[str, float]:
    """Log the recall of an approximate search, and return the content of metrics.json."""
    metrics = {"k": k, "recall": round(index.recall, 4), "recall_queries": index.recall_query_count}
    if index.inverted_file is None:
        log.info("Recall at %d: 1. The search was exact, since an index is no faster on these vectors.", k)
        return metrics
    log.info("Recall at %d: %.3f, against exact search on %d queries", k, index.recall, index.recall_query_count)
    metrics |= {"lists": index.inverted_file.nlist, "probes": index.probe_count}
    return metrics | {"shortlist": k * index.shortlist_factor}


def _read_part(path: StoragePath) -> pa.Table:
    with path.open_input_file() as file:
        return pq.ParquetFile(file).read()


def finish_search(
    run: RunWriter, files: Sequence[StoragePath], approximate_index: SearchIndex | None, k: int, is_saved: bool
) -> ResultTable | str:
    """If `is_saved`, publish `files` as a table and return its directory. Otherwise return their rows."""
    metrics = _report_recall(approximate_index, k) if approximate_index else {}
    if not is_saved:
        return ResultTable(pa.concat_tables(map(_read_part, files)), metrics.get("recall"))
    [name] = run.specs
    metrics_files = run.write_files({METRICS_NAME: json.dumps(metrics, indent=1).encode()}) if metrics else {}
    run.commit_stage(name, assign_part_names(name, files) | metrics_files)
    run.publish()
    return str(run.root / name)
