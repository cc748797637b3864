"""Updating the model, one row block to a call: merge the replicas' deltas, store the rows, and broadcast them.

The stored rows are float32. Replicas receive rows and return deltas in 16 bits, so a row is never rounded
itself. Neither file holds ids, since the usage masks give them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparkvec.models.word2vec.distributed.merge import Curvature, ReplicaDeltas, accumulate_deltas, merge_deltas
from sparkvec.models.word2vec.distributed.shard_files import SLOT_COUNT, UsageMasks, route_rows, select_used_rows
from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.numerics.quantization import quantize_rows
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath


@dataclass(frozen=True)
class BlockUpdate:
    """The arguments of one job. Without `delta_files`, it only prepares the round `config.slot`."""

    config: Word2VecTaskConfig  # of the model to read
    usage_config: Word2VecTaskConfig  # of the masks and the slot; it differs where a window begins
    delta_files: Sequence[Sequence[StoragePath]]  # by replica
    curvatures: Mapping[str, Curvature]  # a matrix without one is merged by the mean
    validation_rows: Mapping[str, Int64Array]  # these count as used in every round
    is_compacting: bool  # write every row, not only those in use
    is_broadcasting: bool
    is_trial: bool  # write only the validation file
    model_directory: StoragePath
    exchange_directory: StoragePath


class BlockFiles(NamedTuple):
    model: StoragePath | None
    broadcast: StoragePath | None  # each replica's rows for the next round
    validation: StoragePath | None  # the `ReplicaDeltas` of the validation rows


class _Matrix(NamedTuple):
    """One matrix's part of a block."""

    rows: Float32Array
    replica_masks: list[UsageMasks]
    masks: UsageMasks  # of all replicas and the validation batch
    validation_ids: Int64Array


def _read_matrices(update: BlockUpdate, block_index: int) -> dict[str, _Matrix]:
    config, matrices = update.config, {}
    replica_masks = [
        update.usage_config.read_usage_masks(index, block_index) for index in range(config.schedule.replica_count)
    ]
    blocks = config.read_block(block_index, slot_count=SLOT_COUNT + 1 if update.is_compacting else 2)
    for name, values in zip(config.spec.row_counts, blocks, strict=True):
        rows, ids = config.get_block_rows(name, block_index), update.validation_rows.get(name, np.empty(0, np.int64))
        validation_ids = ids[(ids >= rows.start) & (ids < rows.stop)] - rows.start
        masks = np.bitwise_or.reduce([masks[name] for masks in replica_masks])
        masks[validation_ids] = ~np.uint32(0)
        matrices[name] = _Matrix(values, [masks[name] for masks in replica_masks], masks, validation_ids)
    return matrices


class _UsedRows(NamedTuple):
    """The rows of a block that one slot uses."""

    ids: Int64Array
    indices: Int64Array  # for each id in `ids`, its index there

    @classmethod
    def from_masks(cls, masks: UsageMasks, slot: int) -> _UsedRows:
        return cls(select_used_rows(masks, slot), np.cumsum(masks >> slot & 1, dtype=np.int64) - 1)


def _merge_matrices(update: BlockUpdate, matrices: Mapping[str, _Matrix], block_index: int) -> dict[str, NDArray[Any]]:
    """Merge the rows in use, in place. Returns the arrays of the validation file."""
    config, deltas_by_matrix = update.config, {}
    validation_arrays: dict[str, NDArray[Any]] = {}
    used_rows = {name: _UsedRows.from_masks(matrix.masks, config.slot) for name, matrix in matrices.items()}
    with config.open_tables() as reader:
        for name, (ids, _) in used_rows.items():
            base = matrices[name].rows.take(ids, axis=0)
            weights = reader.read_array(f"{name}_curvature", config.get_block_rows(name, block_index))[ids]
            deltas_by_matrix[name] = ReplicaDeltas(base, np.zeros_like(base), np.zeros(len(ids), np.float32), weights)
    for replica_index, files in enumerate(update.delta_files):  # in a fixed order, for bitwise reproducible sums
        with ArrayFileReader(files[block_index % len(files)]) as reader:
            for name, deltas in deltas_by_matrix.items():
                ids = select_used_rows(matrices[name].replica_masks[replica_index], config.slot)
                accumulate_deltas(deltas, used_rows[name].indices[ids], reader.read_array(f"{name}_{block_index}"))
    for name, deltas in deltas_by_matrix.items():
        indices = used_rows[name].indices[matrices[name].validation_ids]
        validation_arrays |= {f"{name}_{field}": array[indices] for field, array in deltas._asdict().items()}
        if not update.is_trial:
            rows = merge_deltas(deltas, len(update.delta_files), update.curvatures.get(name))
            matrices[name].rows[used_rows[name].ids] = rows
    return validation_arrays


def _iter_broadcast_arrays(
    config: Word2VecTaskConfig, matrices: Mapping[str, _Matrix], slot: int
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Without working sets, all replicas read the arrays of the first."""
    for name, matrix in matrices.items():
        ids, used_indices = _UsedRows.from_masks(matrix.masks, slot)
        rows = quantize_rows(matrix.rows.take(ids, axis=0), config.spec.dim)
        for replica_index, masks in enumerate(matrix.replica_masks[: len(config.usage_files) or 1]):
            yield f"{name}_{replica_index}", rows.take(used_indices[select_used_rows(masks, slot)], axis=0)


def update_block(update: BlockUpdate, block_index: int) -> BlockFiles:
    config, matrices = update.usage_config, _read_matrices(update, block_index)
    next_slot = config.slot + bool(update.delta_files and config.usage_files)
    validation_file = broadcast_file = None
    if update.delta_files:
        validation_arrays = _merge_matrices(update, matrices, block_index)
        if update.validation_rows:
            validation_file = write_arrays(update.exchange_directory, validation_arrays)
    if update.is_trial:
        return BlockFiles(None, None, validation_file)
    if update.is_broadcasting:
        broadcast_file = write_arrays(update.exchange_directory, _iter_broadcast_arrays(config, matrices, next_slot))
    arrays = {}
    for name, (rows, _, masks, _) in matrices.items():
        if not config.usage_files:
            arrays[name] = rows
        elif update.is_compacting:
            arrays |= route_rows(name, np.arange(len(rows)), rows, masks, next_slot)
        else:
            ids = select_used_rows(masks, config.slot)
            arrays |= route_rows(name, ids, rows.take(ids, axis=0), masks, next_slot)
    return BlockFiles(write_arrays(update.model_directory, arrays), broadcast_file, validation_file)
