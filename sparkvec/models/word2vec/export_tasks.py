"""From the trained matrices to the finished vectors, a row block at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.models.word2vec.subwords.ngram_means import compute_ngram_means, compute_word_means
from sparkvec.numerics.layout import Float32Array, Float64Array
from sparkvec.storage.array_file import read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath, generate_unique_path
from sparkvec.training.row_routing import RoutedRows
from sparkvec.vectors.subwords import write_subword_vectors


def read_block_matrix(config: Word2VecTaskConfig, name: str, block_index: int) -> Float32Array:
    """A block's stored rows of the matrix `name`."""
    return next(config.read_block(block_index, [name]))


@dataclass(frozen=True)
class FinishedModel:
    """A word's vector is its input row, plus its mean n-gram row, plus its output row if `is_sum`, minus `mean`."""

    config: Word2VecTaskConfig
    weight_scale: np.float32  # from the stored rows to the model's
    is_sum: bool
    subword_part_files: Sequence[StoragePath] = ()  # for each block, the mean n-gram row of each word
    mean: Float32Array | None = None
    frozen_rows: RoutedRows | None = None  # they replace the vectors, which the arithmetic would round

    def _read_subword_parts(self, block_index: int) -> Float32Array | None:
        return read_arrays(self.subword_part_files[block_index])["rows"] if self.subword_part_files else None

    def compose_block(self, block_index: int, subword_parts: Float32Array | None) -> Iterator[Float32Array]:
        """A block's vectors, then its output vectors."""
        vectors, *outputs = self.config.read_block(block_index, ["input", "output"][: 1 + self.is_sum])
        vectors *= self.weight_scale
        if subword_parts is not None:
            vectors += subword_parts
        if self.is_sum:
            vectors += outputs[0] * self.weight_scale
        if self.mean is not None:
            vectors -= self.mean
        if self.frozen_rows:
            self.frozen_rows.copy_block(block_index, vectors)
        yield vectors
        yield (outputs[0] if outputs else read_block_matrix(self.config, "output", block_index)) * self.weight_scale

    def read_block(self, block_index: int) -> Iterator[Float32Array]:
        """`compose_block`, with the stored n-gram means."""
        return self.compose_block(block_index, self._read_subword_parts(block_index))

    def read_residuals(self, block_index: int) -> Float32Array:
        """What the n-gram rows of a block's words leave of their vectors."""
        subword_parts = self._read_subword_parts(block_index)
        assert subword_parts is not None
        return next(self.compose_block(block_index, subword_parts)) - subword_parts


def sum_block_vectors(
    model: FinishedModel, block_index: int, subword_parts: Float32Array | None = None
) -> Float64Array:
    return np.asarray(next(model.compose_block(block_index, subword_parts)).sum(0, np.float64))


def write_subword_parts(
    model: FinishedModel, job_directory: StoragePath, block_indices: range
) -> list[tuple[StoragePath, Float64Array]]:
    """For each block, write its words' mean n-gram rows. Returns the file, and the sum of the block's vectors."""
    means = compute_word_means(model.config, partial(read_block_matrix, model.config, "ngram"), block_indices)
    results = []
    for index, parts in zip(block_indices, means, strict=True):
        parts *= model.weight_scale
        results.append((write_arrays(job_directory, {"rows": parts}), sum_block_vectors(model, index, parts)))
    return results


def write_ngram_vectors(model: FinishedModel, job_directory: StoragePath, block_indices: range) -> list[StoragePath]:
    """For each block, write a part of `subword_vectors/`: each n-gram row plus the mean residual of its words.

    An unseen word has only its n-grams. This gives them the part of the vectors that the words' own rows, and with
    `is_sum` their output rows, hold.
    """
    config, files = model.config, []
    mean_residuals = compute_ngram_means(config, model.read_residuals, block_indices)
    with config.open_tables() as reader:
        for index, vectors in zip(block_indices, mean_residuals, strict=True):
            vectors += read_block_matrix(config, "ngram", index) * model.weight_scale
            files.append(generate_unique_path(job_directory))
            write_subword_vectors(
                files[-1], reader.read_array("buckets", config.get_block_rows("ngram", index)), vectors
            )
    return files
