"""Writing trained rows as the run's Parquet files, one parameter shard for each call."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.errors import DivergedError
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array
from sparkvec.storage.paths import StoragePath, generate_unique_path
from sparkvec.vectors.io.parquet import write_vectors

MAX_ABSOLUTE_WEIGHT = 1e4  # the weights of a converged model are near 1


def check_weights(matrix: Float32Array, rate: float) -> None:
    """Raise `DivergedError` if `matrix` has a value that is huge or not a number."""
    if not (matrix.max() < MAX_ABSOLUTE_WEIGHT and matrix.min() > -MAX_ABSOLUTE_WEIGHT):
        raise DivergedError.from_rate(rate)


def export_shard(
    read_shard: Callable[[int], Iterable[Float32Array]],
    matrix_count: int,
    vocabulary_files: Sequence[StoragePath],
    rate: float,
    job_directory: StoragePath,
    shard_index: int,
    rows: slice,
) -> list[StoragePath]:
    """Write the first `matrix_count` matrices of `read_shard(shard_index)`: the vectors, then the output vectors."""
    vocabulary = read_vocabulary(vocabulary_files, rows)
    files = []
    for matrix in islice(read_shard(shard_index), matrix_count):
        check_weights(matrix, rate)
        files.append(generate_unique_path(job_directory))
        write_vectors(files[-1], rows.start, vocabulary["word"], to_numpy(vocabulary["count"]), matrix)
    return files
