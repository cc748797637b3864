"""The initial parameters of a GloVe warm start. The driver holds one chunk of them at a time."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from sparkvec.models.glove.kernels import RATE_SCALE_COLUMN
from sparkvec.models.glove.tasks import ROWS_PER_CHUNK, GloveTaskConfig
from sparkvec.numerics.layout import Float32Array
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.shard_runner import ShardRunner
from sparkvec.training.trainer import TrainingContext
from sparkvec.training.warm_start import compute_new_fractions, route_rows


def write_initial_parameters(context: TrainingContext, config: GloveTaskConfig) -> list[list[StoragePath]]:
    """For the word matrix and the context matrix, write a file for each partition.

    A pretrained vector is w + w̃, so each matrix starts from half of it.
    """
    rate_scales = compute_new_fractions(context.counts, context.estimate_pretrained_counts())
    if context.settings.freeze:
        rate_scales[context.pretrained_rows >= 0] = 0
    partitions = range(config.partitioning.partition_count)
    word_ids = np.arange(len(context.counts))
    ids_by_chunk = {
        (partition, chunk_index): word_ids[partition :: len(partitions)][start : start + ROWS_PER_CHUNK]
        for partition in partitions
        for chunk_index, start in enumerate(range(0, len(config.partitioning.get_word_ids(partition)), ROWS_PER_CHUNK))
    }
    pretrained_rows = route_rows(
        ShardRunner.from_context(context, len(word_ids)),
        context.pretrained_vectors[0].row_source,
        context.pretrained_rows[np.concatenate(list(ids_by_chunk.values()))],
        [slice(*bounds) for bounds in pairwise(accumulate(map(len, ids_by_chunk.values()), initial=0))],
        context.allocate_job_directory(),
    )

    def iter_chunks(matrix_index: int, partition: int) -> Iterator[tuple[str, Float32Array]]:
        for shard_index, ((chunk_partition, chunk_index), ids) in enumerate(ids_by_chunk.items()):
            if chunk_partition == partition:
                parameters = config.read_chunk(matrix_index, partition, chunk_index)
                vectors = parameters[:, : config.dim]
                vectors[pretrained_rows.copy_shard(shard_index, vectors)] /= 2
                parameters[:, config.dim + RATE_SCALE_COLUMN] = rate_scales[ids]
                yield f"rows_{chunk_index}", parameters

    job_directory = context.allocate_job_directory()
    return [
        [write_arrays(job_directory, iter_chunks(matrix_index, partition)) for partition in partitions]
        for matrix_index in range(2)
    ]
