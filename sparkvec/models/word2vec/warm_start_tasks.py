"""Writing the initial model of a warm start, a row block at a time."""

from dataclasses import dataclass

import numpy as np

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.models.word2vec.subwords.ngram_means import compute_word_means
from sparkvec.numerics.layout import Float32Array
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.row_routing import RoutedRows


@dataclass(frozen=True)
class InitialModel:
    """The inverse of `FinishedModel` for pretrained words. New words keep the initial rows of `config`."""

    config: Word2VecTaskConfig
    vectors: RoutedRows
    outputs: RoutedRows | None
    ngrams: RoutedRows | None
    position_weights: Float32Array | None
    input_offset: Float32Array | None
    is_sum: bool
    new_row_scale: float

    def read_ngram_block(self, block_index: int) -> Float32Array:
        rows = self.config.get_block_rows("ngram", block_index)
        matrix = np.zeros((rows.stop - rows.start, self.config.spec.dim), np.float32)
        if self.ngrams:
            self.ngrams.copy_block(block_index, matrix)
        return matrix

    def build_block(self, block_index: int, subword_parts: Float32Array | None) -> dict[str, Float32Array]:
        """A block's rows of each matrix. `subword_parts` has the mean n-gram row of each of its words."""
        config = self.config
        matrices = dict(zip(config.spec.row_counts, config.read_block(block_index), strict=True))
        matrices["input"] *= self.new_row_scale
        pretrained_indices = self.vectors.copy_block(block_index, matrices["input"])
        if self.outputs:
            self.outputs.copy_block(block_index, matrices["output"])
        if self.input_offset is not None:
            matrices["input"] += self.input_offset
        if self.is_sum:
            matrices["input"] -= matrices["output"]
        if self.position_weights is not None and "position" in matrices:
            matrices["position"] = self.position_weights[config.get_block_rows("position", block_index)]
        if subword_parts is not None:  # a pretrained word's own row is what its n-grams leave of its vector
            matrices["input"][pretrained_indices] -= subword_parts[pretrained_indices]
            matrices["ngram"] = self.read_ngram_block(block_index)
        return matrices


def write_initial_chunk(model: InitialModel, job_directory: StoragePath, block_indices: range) -> list[StoragePath]:
    """Write an array file for each of `block_indices`."""
    means = compute_word_means(model.config, model.read_ngram_block, block_indices) if model.ngrams else None
    files = []
    for position, index in enumerate(block_indices):
        raise_if_cancelled()
        files.append(write_arrays(job_directory, model.build_block(index, means[position] if means else None)))
    return files
