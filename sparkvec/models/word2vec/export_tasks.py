"""From the trained matrices to the finished vectors, a parameter shard at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkvec.models.word2vec.distributed.parameter_store import ParameterStore
from sparkvec.models.word2vec.spec import Matrix
from sparkvec.models.word2vec.subwords.feature_means import compute_feature_means, compute_word_means
from sparkvec.numerics.layout import Float32Array, Float64Array
from sparkvec.storage.array_file import read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath, generate_unique_path
from sparkvec.training.row_routing import RoutedRows
from sparkvec.vectors.subwords import write_subword_vectors


@dataclass(frozen=True)
class FinishedModel:
    """A word's vector is its input row, plus its mean feature row, plus its output row if `is_sum`, minus `mean`."""

    store: ParameterStore
    weight_scale: np.float32  # from the stored rows to the model's
    is_sum: bool
    subword_part_files: Sequence[StoragePath] = ()  # for each shard, the mean feature row of each word
    mean: Float32Array | None = None
    frozen_rows: RoutedRows | None = None  # they replace the vectors, which the arithmetic would round

    def _read_subword_parts(self, shard_index: int) -> Float32Array | None:
        return read_arrays(self.subword_part_files[shard_index])["rows"] if self.subword_part_files else None

    def compose_shard(self, shard_index: int, subword_parts: Float32Array | None) -> Iterator[Float32Array]:
        """A shard's vectors, then its output vectors."""
        vectors = self.store.read_matrix(Matrix.INPUT, shard_index)
        vectors *= self.weight_scale
        if subword_parts is not None:
            vectors += subword_parts
        if self.is_sum:
            outputs = self.store.read_matrix(Matrix.OUTPUT, shard_index)
            vectors += outputs * self.weight_scale
        if self.mean is not None:
            vectors -= self.mean
        if self.frozen_rows:
            self.frozen_rows.copy_shard(shard_index, vectors)
        yield vectors
        if not self.is_sum:
            outputs = self.store.read_matrix(Matrix.OUTPUT, shard_index)
        yield outputs * self.weight_scale

    def read_shard(self, shard_index: int) -> Iterator[Float32Array]:
        """`compose_shard`, with the stored feature means."""
        return self.compose_shard(shard_index, self._read_subword_parts(shard_index))

    def read_residuals(self, shard_index: int) -> Float32Array:
        """What the feature rows of a shard's words leave of their vectors."""
        subword_parts = self._read_subword_parts(shard_index)
        assert subword_parts is not None
        return next(self.compose_shard(shard_index, subword_parts)) - subword_parts


def sum_shard_vectors(
    model: FinishedModel, shard_index: int, subword_parts: Float32Array | None = None
) -> Float64Array:
    return np.asarray(next(model.compose_shard(shard_index, subword_parts)).sum(0, np.float64))


def write_subword_parts(
    model: FinishedModel, job_directory: StoragePath, shard_indices: range
) -> list[tuple[StoragePath, Float64Array]]:
    """For each shard, write its words' mean feature rows. Returns the file, and the sum of the shard's vectors."""
    means = compute_word_means(model.store, partial(model.store.read_matrix, Matrix.FEATURE), shard_indices)
    results = []
    for index, parts in zip(shard_indices, means, strict=True):
        parts *= model.weight_scale
        results.append((write_arrays(job_directory, {"rows": parts}), sum_shard_vectors(model, index, parts)))
    return results


def write_feature_vectors(model: FinishedModel, job_directory: StoragePath, shard_indices: range) -> list[StoragePath]:
    """For each shard, write a part of `subword_vectors/`: each feature row plus the mean residual of its words.

    An unseen word has only its features. This gives them the part of the vectors that the words' own rows, and with
    `is_sum` their output rows, hold.
    """
    store = model.store
    files = []
    mean_residuals = compute_feature_means(store, model.read_residuals, shard_indices)
    with store.open_tables() as reader:
        for index, vectors in zip(shard_indices, mean_residuals, strict=True):
            vectors += store.read_matrix(Matrix.FEATURE, index) * model.weight_scale
            files.append(generate_unique_path(job_directory))
            feature_ids = reader.read_array("buckets", store.get_shard_rows(Matrix.FEATURE, index))
            write_subword_vectors(files[-1], feature_ids, vectors)
    return files
