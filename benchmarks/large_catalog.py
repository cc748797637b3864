"""Train on a synthetic event log with a large catalog, with and without a memory limit.

    python benchmarks/large_catalog.py [--events N] [--items N] [--directory DIR] [TRAIN FLAGS...]

Prints each run's time by stage, the peak resident memory of each kind of process, and the purity in each popularity
band: the fraction of an item's 10 nearest neighbors that are in its planted group. Other flags, such as --epochs and
--master, go to `sparkvec train`. synthetic_log.py describes the log.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measure import SPARKVEC, measure_command
from synthetic_log import GROUP_SIZE, SESSION_GAP_SECONDS, STRING_ID_PREFIX, Catalog, write_log

NEIGHBOR_COUNT, QUERIES_PER_BAND, ROWS_PER_BATCH = 10, 100, 1 << 14
EVENT_FLAGS = ["--column=item", "--group-by=user", "--order-by=time", f"--session-gap={SESSION_GAP_SECONDS}"]


def iter_vectors(run_directory: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of item ids and their vectors."""
    for path in sorted((run_directory / "vectors").glob("*.parquet")):
        for batch in pq.ParquetFile(path, pre_buffer=False).iter_batches(ROWS_PER_BATCH, columns=["word", "vector"]):
            ids = batch["word"]
            ids = ids if ids.type == pa.int64() else pc.utf8_ltrim(ids, STRING_ID_PREFIX).cast(pa.int64())
            yield ids.to_numpy(), batch["vector"].flatten().to_numpy().reshape(len(batch), -1)


def measure_purity(run_directory: Path, catalog: Catalog) -> dict[str, float]:
    """Exact cosine neighbors of a sample of each band, among all items, in two passes over the vectors."""
    rng, indices = np.random.default_rng(0), np.argsort(catalog.ids)
    is_query = np.zeros(len(indices), bool)
    for start, stop in catalog.bands:
        is_query[catalog.ids[start + rng.choice(stop - start, QUERIES_PER_BAND, replace=False)]] = True
    batches = [(ids[is_query[ids]], vectors[is_query[ids]]) for ids, vectors in iter_vectors(run_directory)]
    query_ids, queries = map(np.concatenate, zip(*batches, strict=True))
    top_scores = np.full((len(queries), NEIGHBOR_COUNT), -np.inf, np.float32)
    top_ids = np.zeros(top_scores.shape, np.int64)
    for ids, vectors in iter_vectors(run_directory):
        scores = queries @ (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)).T
        for row in np.flatnonzero(scores.max(axis=1) > top_scores[:, 0]):
            is_candidate = (scores[row] > top_scores[row, 0]) & (ids != query_ids[row])
            candidate_scores = np.append(top_scores[row], scores[row, is_candidate])
            order = np.argsort(candidate_scores)[-NEIGHBOR_COUNT:]
            top_scores[row], top_ids[row] = candidate_scores[order], np.append(top_ids[row], ids[is_candidate])[order]
    query_indices = indices[query_ids]
    is_match = indices[top_ids] // GROUP_SIZE == query_indices[:, None] // GROUP_SIZE
    return {
        f"{start + 1:,}–{stop:,}": float(is_match[(start <= query_indices) & (query_indices < stop)].mean())
        for start, stop in catalog.bands
    }


def run_command(name: str, arguments: list[object], directory: Path, catalog: Catalog) -> float:
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        run_directory = Path(temporary_directory, "run")
        measurement = measure_command([*SPARKVEC, *arguments, "--out", run_directory])
        print(f"{name}: {measurement.seconds:.1f} s, peak RSS in MiB {measurement.peak_rss_mib}", flush=True)
        if arguments[0] == "train":
            metrics = json.loads((run_directory / "metrics.json").read_text())
            print("  seconds:", ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in metrics["seconds"].items()))
            print("  plan:", metrics["plan"], flush=True)
            purity = measure_purity(run_directory, catalog)
            print("  purity by rank:", ", ".join(f"{band}: {value:.3f}" for band, value in purity.items()), flush=True)
    return measurement.seconds


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--events", type=int, default=200_000_000)
    parser.add_argument("--items", type=int, default=10_000_000)
    parser.add_argument(
        "--format", choices=["parquet", "csv", "txt"], default="parquet", help="txt has a session a line"
    )
    parser.add_argument("--string-ids", action="store_true")
    parser.add_argument("--directory", type=Path, help="keeps the log for later runs; default: a temporary one")
    parser.add_argument("--max-memory", default="2g", help="of the limited run; default: %(default)s")
    parser.add_argument(
        "--runs",
        nargs="*",
        choices=["vocab", "limited", "unlimited"],
        default=["limited", "unlimited"],
        help="vocab runs only the stages before training; default: limited unlimited",
    )
    arguments, flags = parser.parse_known_args()
    if not 0 < arguments.items <= arguments.events or arguments.items % GROUP_SIZE:
        parser.error(f"--items {arguments.items} must be a positive multiple of {GROUP_SIZE}, and at most --events")
    return arguments, flags


def main() -> None:
    arguments, flags = parse_arguments()
    catalog = Catalog(arguments.items)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        id_type = "string" if arguments.string_ids else "integer"
        log = directory / f"log-{arguments.events}-{arguments.items}-{id_type}.{arguments.format}"
        if not log.exists():
            start_time = time.perf_counter()
            write_log(log, catalog, arguments.events, arguments.string_ids)
            print(f"Wrote {log} ({log.stat().st_size >> 20:,} MiB) in {time.perf_counter() - start_time:.0f} s")
        flags = [log, "--preset=items", *([] if arguments.format == "txt" else EVENT_FLAGS), *flags]
        commands = {
            "vocab": ["vocab", *flags],
            "limited": ["train", *flags, "--max-memory", arguments.max_memory],
            "unlimited": ["train", *flags],
        }
        seconds = {name: run_command(name, commands[name], directory, catalog) for name in arguments.runs}
    if {"limited", "unlimited"} <= seconds.keys():
        print(f"The limited run took {seconds['limited'] / seconds['unlimited']:.2f} times as long.")


if __name__ == "__main__":
    main()
