"""A trainer's state as vectors: in Parquet files, or the first words in the driver's memory."""

from functools import partial
from itertools import islice

import numpy as np

from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.run_directory.manifest import assign_part_names
from sparkvec.storage.array_file import read_arrays
from sparkvec.storage.paths import StoragePath
from sparkvec.training.export_tasks import check_weights, export_block
from sparkvec.training.trainer import ModelExport, TrainingContext
from sparkvec.training.warm_start import GLOBAL_PARAMETER_DIRECTORY
from sparkvec.vectors import Vectors
from sparkvec.vectors.io.run_files import MODEL_PHRASES_DIRECTORY
lazy from sparkvec.corpus.phrases.joining import read_phrases


def _select_blocks(context: TrainingContext, row_count: int | None) -> list[tuple[int, slice]]:
    """The index and the rows of each block that has some of the first `row_count` rows."""
    return [(index, rows) for index, rows in enumerate(context.row_blocks) if not row_count or rows.start < row_count]


def write_vector_files(
    context: TrainingContext, export: ModelExport, row_count: int | None = None
) -> dict[str, StoragePath]:
    """Stage the model's files, with at least its first `row_count` words. Returns them by their published names."""
    settings, writer = context.settings, context.writer
    directories = ["vectors", "output_vectors"] if settings.keep_output else ["vectors"]
    task_arguments = (len(directories), writer.list_files("vocab"), settings.rate, writer.allocate_job_directory())
    task = partial(export_block, export.read_block, *task_arguments)
    block_files = context.backend.map_tasks(task, _select_blocks(context, row_count))
    files = dict(export.extra_files)
    for directory, matrix_files in zip(directories, zip(*block_files, strict=True), strict=True):
        files |= assign_part_names(directory, matrix_files)
    return files | writer.copy_files(MODEL_PHRASES_DIRECTORY, writer.list_files("vocab", "phrases"))


def read_first_vectors(context: TrainingContext, export: ModelExport, row_count: int) -> Vectors:
    """The first `row_count` words as `load` would give them, without a subword table. This writes no file."""
    settings, writer, row_count = context.settings, context.writer, min(row_count, len(context.counts))
    matrices = np.empty((1 + settings.keep_output, row_count, settings.dim), np.float32)
    for block_index, rows in _select_blocks(context, row_count):
        for matrix, block in zip(matrices, islice(export.read_block(block_index), len(matrices)), strict=True):
            check_weights(block, settings.rate)
            matrix[rows] = block[: row_count - rows.start]
    vocabulary = read_vocabulary(writer.list_files("vocab"), slice(row_count))
    keys, counts = vocabulary["word"].combine_chunks(), to_numpy(vocabulary["count"])
    stored_settings, output_vectors = writer.specs["vectors"].settings, None
    if settings.keep_output:
        output_vectors = Vectors(keys, matrices[1], counts, stored_settings)
        for name, file in export.extra_files.items():
            if name.startswith(GLOBAL_PARAMETER_DIRECTORY) and "embedding_mean" in (arrays := read_arrays(file)):
                output_vectors.settings["embedding_mean"] = arrays["embedding_mean"].tolist()
    phrases = next((read_phrases(file) for file in writer.list_files("vocab", "phrases")), None)
    return Vectors(keys, matrices[0], counts, stored_settings, output_vectors=output_vectors, phrases=phrases)
