"""Working sets: a replica holds only the rows that its partition of a round uses.

Negatives are drawn from the working set alone. A word's weight is q(w) · n(w) / count(w), where q is the usual negative
distribution and n(w) the word's occurrences in the *other* half of the partition. Its expectation is proportional to
q(w), however the occurrences are clustered. Occurrences in the same half would favour words of the context's own topic.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, override

import numpy as np
from numpy.typing import NDArray

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.models.word2vec.distributed.parameter_store import ParameterStore, ShardRows, TrainingPass
from sparkvec.models.word2vec.distributed.shard_files import (
    ROUNDS_PER_LOOKAHEAD,
    UsageMasks,
    group_rows_by_next_use,
    iter_stored_rows,
)
from sparkvec.models.word2vec.sampling import build_alias_table
from sparkvec.models.word2vec.schedule import Schedule, ShuffleBuffer, prefetch_buffers
from sparkvec.models.word2vec.spec import Matrix
from sparkvec.models.word2vec.subwords.composition import FeatureTables, read_feature_lists, select_feature_tables
from sparkvec.numerics.jit import kernel
from sparkvec.numerics.layout import Int32Array, Int64Array
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.paths import StoragePath

WORD_MASKS_NAME = "word"  # in a usage file; they apply to the input and the output matrix


@kernel
def _mark_tokens(token_ids: Int32Array, bit: np.uint32, masks: UsageMasks) -> None:
    for token_id in token_ids:
        if token_id >= 0:
            masks[np.uint32(token_id)] |= bit


@kernel
def _mark_features(word_masks: UsageMasks, indptr: Int64Array, feature_rows: Int32Array, masks: UsageMasks) -> None:
    for i in range(len(word_masks)):
        for k in range(indptr[i], indptr[i + 1]):
            masks[feature_rows[k]] |= word_masks[i]


@kernel
def _renumber_tokens(token_ids: Int32Array, local_ids: Int32Array) -> None:
    for i in range(len(token_ids)):
        if token_ids[i] >= 0:
            token_ids[i] = local_ids[np.uint32(token_ids[i])]


@kernel
def _count_tokens(token_ids: Int32Array, counts: Int64Array) -> None:
    for token_id in token_ids:
        if token_id >= 0:
            counts[np.uint32(token_id)] += 1


def scan_usage(
    store: ParameterStore, schedule: Schedule, rounds: Sequence[range], job_directory: StoragePath, replica_index: int
) -> StoragePath:
    """Write the replica's usage masks for a lookahead. `rounds` has the steps of each of its rounds."""
    word_masks = np.zeros(store.spec.vocabulary_size, np.uint32)
    for round_offset, steps in enumerate(rounds):
        for buffer in schedule.read_buffers(steps, replica_index):
            raise_if_cancelled()
            _mark_tokens(buffer.blocks.ravel(), np.uint32(1 << round_offset), word_masks)
    arrays = {WORD_MASKS_NAME: word_masks}
    if store.spec.feature_row_count is not None:
        arrays[Matrix.FEATURE] = np.zeros(store.spec.feature_row_count, np.uint32)
        with store.open_tables() as reader:
            for word_ids in store.word_shards:
                _mark_features(word_masks[word_ids], *read_feature_lists(reader, word_ids), arrays[Matrix.FEATURE])
    return write_arrays(job_directory, arrays)


class WorkingSetStore(ParameterStore):
    """A round reads exactly the rows that it uses, and appends them as a new generation of grouped files."""

    @override
    def seek_round(self, round_index: int) -> Self:
        """After the last round of a lookahead, the offset is ROUNDS_PER_LOOKAHEAD, whose group holds every row."""
        return replace(self, round_offset=(round_index - 1) % ROUNDS_PER_LOOKAHEAD + 1 if round_index else 0)

    @override
    def look_ahead(self, scan_usage: Callable[[], Sequence[StoragePath]]) -> Self:
        if self.round_offset % ROUNDS_PER_LOOKAHEAD:
            return self
        return replace(self.replace_files(usage=scan_usage()), round_offset=0)

    @override
    def read_usage_masks(self, replica_index: int, rows: Mapping[Matrix, slice]) -> dict[Matrix, UsageMasks]:
        masks = super().read_usage_masks(replica_index, rows)  # every round uses all position weights
        with ArrayFileReader(self.files.usage[replica_index]) as reader:
            masks[Matrix.INPUT] = masks[Matrix.OUTPUT] = reader.read_array(WORD_MASKS_NAME, rows[Matrix.INPUT])
            if Matrix.FEATURE in rows:
                masks[Matrix.FEATURE] = reader.read_array(Matrix.FEATURE, rows[Matrix.FEATURE])
        return masks

    @override
    def load_rows(self, shard_index: int, targets: Mapping[Matrix, ShardRows]) -> None:
        round_offsets = range(self.round_offset, self.round_offset + 1)
        for matrix, ids, values in iter_stored_rows(self.get_shard_files(shard_index), targets, round_offsets):
            assert ids is not None, "a lookahead begins by grouping every row"
            target = targets[matrix]
            target.values[target.ids.searchsorted(ids)] = values

    @override
    def encode_rows(self, matrix: Matrix, rows: ShardRows, masks: UsageMasks, offset: int) -> dict[str, NDArray[Any]]:
        return group_rows_by_next_use(matrix, rows.ids, rows.values, masks, offset)

    @override
    def add_generation(self, files: Sequence[StoragePath]) -> Self:
        return self.replace_files(model=[*self.files.model, *files])

    @override
    def get_broadcast_index(self, replica_index: int) -> int:
        return replica_index

    @override
    def read_feature_tables(self, reader: ArrayFileReader, word_ids: Int64Array) -> FeatureTables:
        return select_feature_tables(reader.read_rows, word_ids)[0]

    @override
    def list_passes(self, schedule: Schedule, steps: range, replica_index: int, ids: Int64Array) -> list[TrainingPass]:
        """A pass for each half of the partition, with negatives from the other half."""
        local_ids = np.empty(self.spec.vocabulary_size, np.int32)
        local_ids[ids] = np.arange(len(ids))

        def read_half(half: int) -> Iterator[ShuffleBuffer]:
            for buffer in schedule.read_buffers(steps, replica_index, half):
                _renumber_tokens(buffer.blocks.ravel(), local_ids)
                yield buffer

        counts = np.zeros((2, len(ids)), np.int64)
        for half in range(2):
            for buffer in read_half(half):
                raise_if_cancelled()
                _count_tokens(buffer.blocks.ravel(), counts[half])
        with self.open_tables() as reader:
            negative_weights = reader.read_rows("negative_weights", ids).astype(np.float64)
        passes = []
        for half, other_half in ((0, 1), (1, 0)):
            weights = negative_weights * counts[other_half if counts[other_half].any() else half]
            passes.append((build_alias_table(weights / weights.sum()), prefetch_buffers(read_half(half))))
        return passes
