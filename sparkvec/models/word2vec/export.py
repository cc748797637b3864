"""The driver's side of a word2vec export: the passes that the finished vectors depend on."""

from dataclasses import replace
from functools import partial

import numpy as np

from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.models.word2vec.export_tasks import (
    FinishedModel,
    read_block_matrix,
    sum_block_vectors,
    write_ngram_vectors,
    write_subword_parts,
)
from sparkvec.models.word2vec.subwords.ngram_means import estimate_ngram_block_bytes, estimate_word_block_bytes
from sparkvec.models.word2vec.warm_start import WarmStart
from sparkvec.numerics.layout import Float32Array
from sparkvec.run_directory.manifest import assign_part_names
from sparkvec.storage.paths import StoragePath
from sparkvec.training.block_runner import BlockRunner
from sparkvec.training.trainer import ModelExport, TrainingContext
from sparkvec.training.warm_start import write_global_parameters


def _collect_global_parameters(model: FinishedModel) -> dict[str, Float32Array]:
    """What a warm start needs, besides the vectors and the output vectors, to restore the objective."""
    config, parameters = model.config, {}
    if "position" in config.spec.row_counts:
        blocks = {index: config.get_block_rows("position", index) for index in range(len(config.row_blocks))}
        parameters["position_weights"] = np.concatenate(
            [read_block_matrix(config, "position", index) for index, rows in blocks.items() if rows.stop > rows.start]
        )
    return parameters if model.mean is None else parameters | {"embedding_mean": model.mean}


def prepare_model_export(
    context: TrainingContext,
    config: Word2VecTaskConfig,
    warm_start: WarmStart | None,
    is_sum: bool,
    is_centered: bool,
    step: int,
    include_subwords: bool = True,
) -> ModelExport:
    """Prepare to read the finished vectors of the model in `config`, which has reached the schedule's `step`.

    It only adds files to a new job directory. Without `include_subwords`, those lack `subword_vectors/`.
    """
    runner = BlockRunner.from_context(context, sum(config.spec.row_counts.values()))
    job_directory, has_subwords = context.writer.allocate_job_directory(), "ngram" in config.spec.row_counts
    model = FinishedModel(config, np.float32(config.get_weight_scale(step)), is_sum)
    if has_subwords:
        results = runner.map_chunks(
            partial(write_subword_parts, model, job_directory), estimate_word_block_bytes(config)
        )
        model, block_sums = replace(model, subword_part_files=[file for file, _ in results]), [s for _, s in results]
    if warm_start:  # it subtracts the offset that it added, so that words without updates keep their vectors
        mean = None if warm_start.input_offset is None else warm_start.input_offset * model.weight_scale
        frozen_rows = warm_start.route_vectors(runner, job_directory) if context.settings.freeze else None
        model = replace(model, mean=mean, frozen_rows=frozen_rows)
    elif is_centered:
        if not has_subwords:
            block_sums = runner.map_blocks(partial(sum_block_vectors, model), len(config.row_blocks))
        model = replace(model, mean=(np.sum(block_sums, axis=0) / config.spec.vocabulary_size).astype(np.float32))

    files: dict[str, StoragePath] = {}
    if has_subwords and include_subwords:
        parts = runner.map_chunks(
            partial(write_ngram_vectors, model, job_directory), estimate_ngram_block_bytes(config)
        )
        files |= assign_part_names("subword_vectors", parts)
    if context.settings.keep_output and (parameters := _collect_global_parameters(model)):
        files |= write_global_parameters(job_directory, parameters)
    return ModelExport(model.read_block, files)
