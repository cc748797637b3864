"""Writing trained rows as the run's Parquet files, one parameter shard for each call."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.errors import DivergedError
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array
from sparkvec.storage.paths import StoragePath, generate_unique_path
from sparkvec.vectors.io.parquet import write_vectors


class WeightLimit(NamedTuple):
    """The loss can stay low while a few rows diverge, so exported weights are checked too."""

    max_weight: float
    rate: float  # for the error message

    def check_weights(self, matrix: Float32Array) -> None:
        """Raise `DivergedError` if `matrix` has a value that is beyond `max_weight`, or not a number."""
        if not (matrix.max() < self.max_weight and matrix.min() > -self.max_weight):
            raise DivergedError.from_rate(self.rate)


def export_shard(
    read_shard: Callable[[int], Iterable[Float32Array]],
    matrix_count: int,
    vocabulary_files: Sequence[StoragePath],
    limit: WeightLimit,
    job_directory: StoragePath,
    shard_index: int,
    rows: slice,
) -> list[StoragePath]:
    """Write the first `matrix_count` matrices of `read_shard(shard_index)`: the vectors, then the output vectors."""
    vocabulary = read_vocabulary(vocabulary_files, rows)
    files = []
    for matrix in islice(read_shard(shard_index), matrix_count):
        limit.check_weights(matrix)
        files.append(generate_unique_path(job_directory))
        write_vectors(files[-1], rows.start, vocabulary["word"], to_numpy(vocabulary["count"]), matrix)
    return files
