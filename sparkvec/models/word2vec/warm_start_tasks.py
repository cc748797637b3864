"""Writing the initial model of a warm start, a parameter shard at a time."""

from dataclasses import dataclass

import numpy as np

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.models.word2vec.distributed.parameter_store import ParameterStore
from sparkvec.models.word2vec.spec import Matrices, Matrix
from sparkvec.models.word2vec.subwords.feature_means import compute_word_means
from sparkvec.numerics.layout import Float32Array
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.row_routing import RoutedRows


@dataclass(frozen=True)
class InitialModel:
    """The inverse of `FinishedModel` for pretrained words. New words keep the initial rows of `store`."""

    store: ParameterStore
    vectors: RoutedRows
    outputs: RoutedRows | None
    features: RoutedRows | None
    position_weights: Float32Array | None
    input_offset: Float32Array | None
    is_sum: bool
    new_row_scale: float

    def read_feature_shard(self, shard_index: int) -> Float32Array:
        rows = self.store.get_shard_rows(Matrix.FEATURE, shard_index)
        matrix = np.zeros((rows.stop - rows.start, self.store.spec.dim), np.float32)
        if self.features:
            self.features.copy_shard(shard_index, matrix)
        return matrix

    def build_shard(self, shard_index: int, subword_parts: Float32Array | None) -> Matrices:
        """A shard's rows of each matrix. `subword_parts` has the mean feature row of each of its words."""
        matrices = self.store.read_shard(shard_index, self.store.spec.row_counts)
        matrices[Matrix.INPUT] *= self.new_row_scale
        pretrained_indices = self.vectors.copy_shard(shard_index, matrices[Matrix.INPUT])
        if self.outputs:
            self.outputs.copy_shard(shard_index, matrices[Matrix.OUTPUT])
        if self.input_offset is not None:
            matrices[Matrix.INPUT] += self.input_offset
        if self.is_sum:
            matrices[Matrix.INPUT] -= matrices[Matrix.OUTPUT]
        if self.position_weights is not None and Matrix.POSITION in matrices:
            matrices[Matrix.POSITION] = self.position_weights[self.store.get_shard_rows(Matrix.POSITION, shard_index)]
        if subword_parts is not None:  # a pretrained word's own row is what its features leave of its vector
            matrices[Matrix.INPUT][pretrained_indices] -= subword_parts[pretrained_indices]
            matrices[Matrix.FEATURE] = self.read_feature_shard(shard_index)
        return matrices


def write_initial_chunk(model: InitialModel, job_directory: StoragePath, shard_indices: range) -> list[StoragePath]:
    """Write an array file for each of `shard_indices`."""
    means = compute_word_means(model.store, model.read_feature_shard, shard_indices) if model.features else None
    files = []
    for position, index in enumerate(shard_indices):
        raise_if_cancelled()
        matrices = model.build_shard(index, means[position] if means else None)
        files.append(write_arrays(job_directory, matrices.items()))
    return files
