"""The driver's side of a word2vec export: the passes that the finished vectors depend on."""

from dataclasses import replace
from functools import partial

import numpy as np

from sparkvec.models.word2vec.export_tasks import (
    FinishedModel,
    sum_shard_vectors,
    write_feature_vectors,
    write_subword_parts,
)
from sparkvec.models.word2vec.spec import Matrix
from sparkvec.models.word2vec.subwords.feature_means import estimate_feature_shard_bytes, estimate_word_shard_bytes
from sparkvec.models.word2vec.warm_start import WarmStart
from sparkvec.numerics.layout import Float32Array
from sparkvec.run_directory.manifest import assign_part_names
from sparkvec.storage.paths import StoragePath
from sparkvec.training.shard_runner import ShardRunner
from sparkvec.training.trainer import ModelExport, TrainingContext
from sparkvec.training.warm_start import write_global_parameters


def _collect_global_parameters(model: FinishedModel) -> dict[str, Float32Array]:
    """What a warm start needs, besides the vectors and the output vectors, to restore the objective."""
    store = model.store
    parameters = {}
    if Matrix.POSITION in store.spec.row_counts:
        shards = [store.read_matrix(Matrix.POSITION, index) for index in store.shard_indices]
        parameters["position_weights"] = np.concatenate(shards)
    if model.mean is not None:
        parameters["embedding_mean"] = model.mean
    return parameters


def prepare_model_export(
    context: TrainingContext, model: FinishedModel, warm_start: WarmStart | None, include_subwords: bool
) -> ModelExport:
    """Compute the feature means and the offset that `model` lacks.

    It only adds files to a new job directory. Without `include_subwords`, those lack `subword_vectors/`.
    """
    store = model.store
    runner = ShardRunner.from_context(context, sum(store.spec.row_counts.values()))
    job_directory = context.allocate_job_directory()
    has_subwords = Matrix.FEATURE in store.spec.row_counts
    if has_subwords:
        task = partial(write_subword_parts, model, job_directory)
        part_files, shard_sums = zip(*runner.map_chunks(task, estimate_word_shard_bytes(store)), strict=True)
        model = replace(model, subword_part_files=part_files)
    if warm_start:  # it subtracts the offset that it added, so that words without updates keep their vectors
        mean = None if warm_start.input_offset is None else warm_start.input_offset * model.weight_scale
        frozen_rows = warm_start.route_vectors(runner, job_directory) if context.settings.freeze else None
        model = replace(model, mean=mean, frozen_rows=frozen_rows)
    elif context.settings.center:
        if not has_subwords:
            shard_sums = tuple(runner.map_shards(partial(sum_shard_vectors, model), len(store.word_shards)))
        model = replace(model, mean=(np.sum(shard_sums, axis=0) / store.spec.vocabulary_size).astype(np.float32))

    files: dict[str, StoragePath] = {}
    if has_subwords and include_subwords:
        write_task = partial(write_feature_vectors, model, job_directory)
        parts = runner.map_chunks(write_task, estimate_feature_shard_bytes(store))
        files |= assign_part_names("subword_vectors", parts)
    if context.settings.keep_output and (parameters := _collect_global_parameters(model)):
        files |= write_global_parameters(job_directory, parameters)
    return ModelExport(model.read_shard, files)
