"""A trainer's state as vectors: in Parquet files, or the first words in the driver's memory."""

from functools import partial

import numpy as np

from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.run_directory.manifest import Json, assign_part_names
from sparkvec.run_directory.writer import copy_files
from sparkvec.storage.array_file import read_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.export_tasks import export_shard
from sparkvec.training.trainer import ModelExport, TrainingContext
from sparkvec.training.warm_start import GLOBAL_PARAMETER_DIRECTORY
from sparkvec.vectors import Vectors
from sparkvec.vectors.io.run_files import MODEL_PHRASES_DIRECTORY
from sparkvec.vectors.row_store import freeze_array
lazy from sparkvec.corpus.phrases.joining import read_phrases


def _select_shards(context: TrainingContext, row_count: int | None) -> list[tuple[int, slice]]:
    """The index and the rows of each parameter shard that has some of the first `row_count` rows."""
    return [(index, rows) for index, rows in enumerate(context.word_shards) if not row_count or rows.start < row_count]


def write_vector_files(
    context: TrainingContext, export: ModelExport, row_count: int | None = None
) -> dict[str, StoragePath]:
    """Stage the model's files, with at least its first `row_count` words. Returns them by their published names."""
    directories = ["vectors", "output_vectors"] if context.settings.keep_output else ["vectors"]
    job_directory = context.allocate_job_directory()
    vocabulary_files = context.stages["vocab"].files
    task = partial(
        export_shard, export.read_shard, len(directories), vocabulary_files, context.weight_limit, job_directory
    )
    shard_files = context.backend.map_tasks(task, _select_shards(context, row_count))
    files = dict(export.extra_files)
    for directory, matrix_files in zip(directories, zip(*shard_files, strict=True), strict=True):
        files |= assign_part_names(directory, matrix_files)
    return files | copy_files(MODEL_PHRASES_DIRECTORY, context.phrase_files, job_directory)


def read_first_vectors(context: TrainingContext, export: ModelExport, stored_settings: Json, row_count: int) -> Vectors:
    """The first `row_count` words as `load` would give them, without a subword table. This writes no file."""
    settings = context.settings
    row_count = min(row_count, len(context.counts))
    matrices = np.empty((2 if settings.keep_output else 1, row_count, settings.dim), np.float32)
    for shard_index, rows in _select_shards(context, row_count):
        for matrix, values in zip(matrices, export.read_shard(shard_index), strict=False):
            context.weight_limit.check_weights(values)
            matrix[rows] = values[: row_count - rows.start]
    freeze_array(matrices)
    vocabulary = read_vocabulary(context.stages["vocab"].files, slice(row_count))
    keys = vocabulary["word"].combine_chunks()
    counts = to_numpy(vocabulary["count"])
    output_vectors = None
    if settings.keep_output:
        output_vectors = Vectors(keys, matrices[1], counts, stored_settings)
        for name, file in export.extra_files.items():
            if name.startswith(GLOBAL_PARAMETER_DIRECTORY) and "embedding_mean" in (arrays := read_arrays(file)):
                output_vectors.settings["embedding_mean"] = arrays["embedding_mean"].tolist()
    phrases = next(map(read_phrases, context.phrase_files), None)
    return Vectors(keys, matrices[0], counts, stored_settings, output_vectors=output_vectors, phrases=phrases)
