"""Selecting the merge's damping factor by the loss that each candidate gives on a small sample of the corpus.

The damping of lowest loss mostly suppresses noise, at the cost of progress. That suits a run of few rounds. One of many
has time to anneal the noise, so it takes the least damping whose loss is within a tolerance of the lowest.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sparkvec.corpus.block_source import BlockRange
from sparkvec.models.word2vec.distributed.merge import Curvature, ReplicaDeltas, estimate_curvature, merge_deltas
from sparkvec.models.word2vec.kernels.batch_trainer import BatchTrainer
from sparkvec.models.word2vec.sampling_tables import (
    NEGATIVE_SIGMOID_DERIVATIVE,
    POSITIVE_SIGMOID_DERIVATIVE,
    SamplingTables,
)
from sparkvec.models.word2vec.schedule import Schedule
from sparkvec.models.word2vec.spec import Matrices, Matrix
from sparkvec.models.word2vec.subwords.composition import (
    SubwordMatrices,
    compose_rows,
    select_feature_tables,
)
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, TOKENS_PER_BLOCK, Int32Array, allocate_aligned_matrix
from sparkvec.numerics.rng import RngPurpose, derive_rng_key
from sparkvec.storage.array_file import read_arrays
from sparkvec.storage.paths import StoragePath

DAMPING_FACTORS = (1.5, 3, 6, 20)  # multiples of the estimated curvature; a higher one is closer to the mean
TOLERANCE_ROUND_COUNTS = (24, 48)  # the tolerance rises from 0 to MAX_TOLERANCE between these round counts
MAX_TOLERANCE = 0.03
# Accept an applied merge if loss <= min_loss + GAIN_TOLERANCE * (mean_loss - min_loss) + LOSS_TOLERANCE * min_loss.
GAIN_TOLERANCE = 0.1
LOSS_TOLERANCE = 3e-4
# Both matrices move at once, so a direction of low curvature does not stay so. This fraction of its
# eigenvalue's distance to the mean eigenvalue is added.
EIGENVALUE_SHRINKAGE = 2 / 3
SAMPLE_OFFSET_COUNT = 32
BLOCKS_PER_OFFSET = 8
SAMPLED_TOKENS_PER_BLOCK = 128


def _sample_token_ids(schedule: Schedule) -> Int32Array:
    """The start of a few blocks at each of several random offsets in the corpus."""
    rng = np.random.default_rng([schedule.seed, 0, RngPurpose.VALIDATION_BATCH])
    shard_sizes = np.array(schedule.source.block_counts)
    shard_indices = rng.choice(len(shard_sizes), SAMPLE_OFFSET_COUNT, p=shard_sizes / shard_sizes.sum()).tolist()
    ranges = []
    for shard_index in shard_indices:
        block_count = min(int(shard_sizes[shard_index]), BLOCKS_PER_OFFSET)
        start = int(rng.integers(shard_sizes[shard_index] - block_count + 1))
        ranges.append(BlockRange(shard_index, start, block_count))
    token_ids = schedule.source.read_blocks(0, ranges)[:, :SAMPLED_TOKENS_PER_BLOCK].copy()
    token_ids[:, -1] = END_OF_SEQUENCE_ID
    return token_ids


def _scale_moment(moment: Curvature, factor: float) -> Curvature:
    shrinkage = EIGENVALUE_SHRINKAGE * np.maximum(moment.eigenvalues.mean() - moment.eigenvalues, 0)
    return moment._replace(eigenvalues=(moment.eigenvalues + shrinkage) * np.float32(factor))


def select_damping(
    candidate_losses: Sequence[float], mean_loss: float, applied_loss: float, round_count: int
) -> tuple[int | None, bool]:
    """Select a merge by its validation loss.

    Args:
        candidate_losses: The loss of each candidate, from the least damping to the most.
        mean_loss: The loss of the plain mean.
        applied_loss: The loss with the last round's curvatures.
        round_count: The number of rounds in the run.

    Returns:
        The candidate's index, or None for the mean; and whether `applied_loss` is within the tolerance.
    """
    min_loss = min(mean_loss, *candidate_losses)  # a NaN is never less
    max_loss = min_loss * (1 + np.interp(round_count, TOLERANCE_ROUND_COUNTS, (0, MAX_TOLERANCE)))
    index = next((index for index, loss in enumerate(candidate_losses) if loss <= max_loss), None)
    max_applied_loss = max(max_loss, min_loss + GAIN_TOLERANCE * (mean_loss - min_loss) + LOSS_TOLERANCE * min_loss)
    return index, bool(applied_loss <= max_applied_loss)


class ValidationBatch:
    """A batch of windows, renumbered to the `rows` that it uses. Its size does not depend on the model's."""

    def __init__(self, tables: SamplingTables, schedule: Schedule) -> None:
        self._spec = tables.spec
        self._replica_count = schedule.replica_count
        token_ids = _sample_token_ids(schedule)
        self._trainer = BatchTrainer(self._spec, tables.sampler, tables.row_tables, token_ids.size)
        self._trainer.prepare_batch(token_ids, derive_rng_key(schedule.seed, 0, RngPurpose.VALIDATION_BATCH))
        batch = self._trainer.batch
        position_count = self._trainer.position_count
        self._batches_per_block = TOKENS_PER_BLOCK / token_ids.size
        group_count = int(batch.group_indptr[position_count])
        group_size = self._spec.target_group_size
        word_ids, target_ids = self._trainer.get_row_ids().values()
        input_rows, word_ids[:] = np.unique(word_ids, return_inverse=True)
        batch.word_ids[position_count:] = 0  # the kernel reads the row of one word past a window's end
        output_rows, target_ids[:] = np.unique(target_ids, return_inverse=True)
        # At rate 0, only the offsets affect the loss.
        logit_offsets = tables.row_tables.logit_offsets[output_rows]
        self._trainer.row_tables = tables.row_tables._replace(logit_offsets=logit_offsets)
        self.rows = {Matrix.INPUT: input_rows.astype(np.int64), Matrix.OUTPUT: output_rows.astype(np.int64)}
        if Matrix.POSITION in self._spec.row_counts:
            self.rows[Matrix.POSITION] = np.arange(self._spec.row_counts[Matrix.POSITION])
        if tables.subwords:
            arrays = tables.collect_arrays()
            self._feature_tables, self.rows[Matrix.FEATURE] = select_feature_tables(
                lambda name, ids: arrays[name][ids], self.rows[Matrix.INPUT]
            )

        is_valid, labels = (
            np.unpackbits(masks[:group_count, None], axis=1, count=group_size, bitorder="little").ravel()
            for masks in (batch.valid_masks, batch.label_masks)
        )
        is_positive = labels | (self._spec.loss == "hierarchical")
        derivatives = is_valid * np.where(is_positive, POSITIVE_SIGMOID_DERIVATIVE, NEGATIVE_SIGMOID_DERIVATIVE)
        self._input_weights = np.bincount(word_ids).astype(np.float64)
        self._output_weights = np.bincount(target_ids, derivatives)
        self._pair_count = int((batch.window_stops[:position_count] - batch.window_starts[:position_count] - 1).sum())

    def _merge_matrices(
        self, deltas_by_matrix: Mapping[Matrix, ReplicaDeltas], curvatures: Mapping[Matrix, Curvature]
    ) -> Matrices:
        """The merged rows as the training kernel reads them."""
        matrices = {}
        for name, deltas in deltas_by_matrix.items():
            matrices[name] = allocate_aligned_matrix(*deltas.base.shape)
            matrices[name][:, : self._spec.dim] = merge_deltas(deltas, self._replica_count, curvatures.get(name))
        if Matrix.FEATURE in matrices:
            words = matrices[Matrix.INPUT]
            composed, bases = (allocate_aligned_matrix(*words.shape) for _ in range(2))
            subword_matrices = SubwordMatrices(words, matrices[Matrix.FEATURE], composed, bases)
            compose_rows(np.arange(len(words), dtype=np.int32), self._feature_tables, subword_matrices)
            matrices[Matrix.INPUT] = composed
        return matrices

    def _estimate_moments(self, matrices: Matrices) -> dict[Matrix, tuple[Curvature, int]]:
        """For each matrix, the second moment of the rows that it is multiplied with, and its updates in the batch."""
        inputs, outputs = (matrices[name][:, : self._spec.dim] for name in (Matrix.INPUT, Matrix.OUTPUT))
        if Matrix.POSITION in matrices:
            typical_weights = np.sqrt(np.square(matrices[Matrix.POSITION][:, : self._spec.dim]).mean(0))
            inputs = inputs * typical_weights
            outputs = outputs * typical_weights
        # An input row is updated by each window that holds it. CBOW updates an output row once for a whole window.
        output_update_count = self._trainer.position_count if self._spec.is_cbow else self._pair_count
        input_moment = (estimate_curvature(outputs, self._output_weights), self._pair_count)
        output_moment = (estimate_curvature(inputs, self._input_weights), output_update_count)
        return {Matrix.INPUT: input_moment, Matrix.FEATURE: input_moment, Matrix.OUTPUT: output_moment}

    def select_curvatures(
        self,
        files: Sequence[StoragePath],
        applied_curvatures: Mapping[Matrix, Curvature],
        cumulative_rate: float,
        weight_scale: float,
        round_count: int,
    ) -> tuple[dict[Matrix, Curvature], bool]:
        """The curvatures for the deltas of `rows` in `files`, and whether `applied_curvatures` are within tolerance.

        `cumulative_rate` is a replica's learning rate times its step count. A matrix without a curvature is merged
        by the mean.
        """
        if not self._pair_count:
            return {}, True
        shards = list(map(read_arrays, files))
        deltas_by_matrix = {
            name: ReplicaDeltas(
                *(np.concatenate([shard[f"{name}_{field}"] for shard in shards]) for field in ReplicaDeltas._fields)
            )
            for name in self.rows
        }

        def compute_loss(matrices: Matrices) -> float:
            return self._trainer.train_batch(matrices, 0.0, 0.0, weight_scale)[0]

        means = self._merge_matrices(deltas_by_matrix, {})
        if not np.isfinite(mean_loss := compute_loss(means)):
            return {}, True
        moments = self._estimate_moments(means)
        update_rate = cumulative_rate * self._batches_per_block
        candidates = [
            {
                name: _scale_moment(moment, damping_factor * update_rate * update_count)
                for name, (moment, update_count) in moments.items()
            }
            for damping_factor in DAMPING_FACTORS
        ]
        losses = [compute_loss(self._merge_matrices(deltas_by_matrix, curvatures)) for curvatures in candidates]
        applied_loss = compute_loss(self._merge_matrices(deltas_by_matrix, applied_curvatures))
        index, is_within_tolerance = select_damping(losses, mean_loss, applied_loss, round_count)
        return {} if index is None else candidates[index], is_within_tolerance
