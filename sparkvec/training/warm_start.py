"""Warm starts: the pretrained model's rows, under the new vocabulary's ids."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.config import Settings, get_implied_value
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_arrow
from sparkvec.numerics.layout import Float32Array, Float64Array, Int64Array
from sparkvec.run_directory.manifest import assign_part_names
from sparkvec.run_directory.reader import RunReader
from sparkvec.search.lazy_matrix import VALUES_PER_CHUNK, LazyMatrix, RowSource, partition_rows
from sparkvec.storage.array_file import read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.row_routing import RoutedRows, sort_chunk
from sparkvec.training.shard_runner import ShardRunner
from sparkvec.vectors import Vectors
from sparkvec.vectors.model import TOKENIZER_SETTINGS

GLOBAL_PARAMETER_DIRECTORY = "global_parameters"
MAX_PRETRAINED_WEIGHT = 5000
KEYS_PER_BATCH = 1 << 16
ESTIMATED_MIN_COUNT = 100  # of a vector file's last word; published files are cut off far above the usual min_count


def _get_stored_setting(pretrained: Vectors, name: str) -> Any:
    return pretrained.settings.get(name, get_implied_value(name))


def get_inherited_settings(pretrained: Vectors) -> dict[str, Any]:
    """The settings that a warm start takes from its model, unless they are explicit."""
    names = (*TOKENIZER_SETTINGS, "phrases", "phrase_threshold")
    settings = {name: pretrained.settings[name] for name in names if name in pretrained.settings}
    if "min_count" in pretrained.settings:  # a run, which was trained as text if it is older than the presets
        settings["preset"] = pretrained.settings.get("preset", "text")
    if subwords := pretrained.subwords:
        settings |= {"subwords": True, "buckets": subwords.bucket_count}
        settings |= {"min_ngram": max(subwords.min_ngram, 1), "max_ngram": subwords.max_ngram}
    if pretrained.settings.get("keep_output"):  # the output vectors were trained for these scores
        settings["logit_offset"] = _get_stored_setting(pretrained, "logit_offset")
    return settings | {"dim": pretrained.dim}


def load_pretrained_vectors(pretrained: Vectors, settings: Settings) -> list[Vectors]:
    """Validate the model of `settings.init`, and add its output vectors if this run can use them."""
    assert settings.init
    if settings.dim != pretrained.dim:
        raise SparkvecError(f"--init has dim {pretrained.dim}, but --dim is {settings.dim}. Omit --dim.")
    if not all(np.abs(rows).max() < MAX_PRETRAINED_WEIGHT for _, rows in pretrained.iter_blocks()):
        raise SparkvecError(
            f"--init has values that are not finite, or above {MAX_PRETRAINED_WEIGHT:g}. Scale it down."
        )
    objective_names = ["model", "loss", "logit_offset", "position_weights"]
    if settings.position_weights:
        objective_names.append("window")
    has_same_objective = all(
        _get_stored_setting(pretrained, name) == getattr(settings, name) for name in objective_names
    )
    if has_same_objective and pretrained.output_vectors:
        return [pretrained, pretrained.output_vectors]
    return [pretrained]


def compute_init_fingerprint(pretrained_vectors: Sequence[Vectors]) -> str:
    """The SHA-256 of `repr((words, checksums))`, without a Python object for every word."""
    keys = pretrained_vectors[0].keys
    digest = hashlib.sha256(b"([")
    for start in range(0, len(keys), KEYS_PER_BATCH):
        separator = ", " if start else ""
        digest.update((separator + repr(keys[start : start + KEYS_PER_BATCH].to_pylist())[1:-1]).encode())
    digest.update(f"], {[vectors.checksum() for vectors in pretrained_vectors]})".encode())
    return digest.hexdigest()[:32]


def write_global_parameters(job_directory: StoragePath, arrays: Mapping[str, Float32Array]) -> dict[str, StoragePath]:
    """Write the parameters that belong to no word. Returns the file to publish, by its name."""
    return assign_part_names(GLOBAL_PARAMETER_DIRECTORY, [write_arrays(job_directory, arrays)], ".arrays")


def read_global_parameters(settings: Settings) -> dict[str, Float32Array]:
    """The arrays that the run `settings.init` published from `write_global_parameters`."""
    run = RunReader.try_open(str(settings.init))
    files = run.list_files("vectors", GLOBAL_PARAMETER_DIRECTORY) if run else []
    return read_arrays(files[0]) if files else {}


def get_pretrained_counts(pretrained: Vectors) -> pa.Table:
    """The `word` and `count` that the new corpus's counts are added to.

    A vector file has no counts, so they are estimated from its order by Zipf's law. That also preserves the order.
    """
    counts = pretrained.counts
    if counts is None:
        counts = ESTIMATED_MIN_COUNT * len(pretrained) // np.arange(1, len(pretrained) + 1)
    return pa.table({"word": pretrained.keys, "count": to_arrow(counts)})


def compute_new_fractions(new_counts: NDArray[Any], pretrained_counts: NDArray[Any]) -> Float64Array:
    """new / (pretrained + new), or 1 without a pretrained count: the weight of the new corpus in a running mean."""
    total_counts = new_counts + pretrained_counts
    return np.asarray(np.divide(new_counts, total_counts, out=np.ones(len(new_counts)), where=pretrained_counts > 0))


def route_rows(
    runner: ShardRunner, matrix: RowSource, source_rows: Int64Array, shards: Sequence[slice], job_directory: StoragePath
) -> RoutedRows:
    """Arrange the rows of `matrix` so that each of the consecutive `shards` can read its own.

    Destination i gets the row `source_rows[i]`, unless that is −1. No two destinations get the same row.
    """
    destinations = np.full(len(matrix), -1, np.int32)
    destinations[source_rows[source_rows >= 0]] = np.flatnonzero(source_rows >= 0)
    destination_file = write_arrays(job_directory, {"destinations": destinations})
    shard_starts = np.array([*(rows.start for rows in shards), len(source_rows)], np.int64)
    if not isinstance(matrix, LazyMatrix):  # only this process has it
        runner = replace(runner, backend=InProcessBackend())
    source_batches = partition_rows(matrix, VALUES_PER_CHUNK)
    task = partial(sort_chunk, matrix, source_batches, destination_file, shard_starts, job_directory)
    batch_sizes = ((rows.stop - rows.start) * (4 * matrix.shape[1] + 12) for rows in source_batches)
    return RoutedRows(runner.map_chunks(task, batch_sizes), shard_starts)
