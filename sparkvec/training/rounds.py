"""The loop that every model shares: train a round, commit its checkpoint, and at the end export the vectors."""

import logging
import math
import time
from dataclasses import replace

from sparkvec.backends.machine import release_memory
from sparkvec.run_directory.manifest import CheckpointMetadata, Json, assign_part_names
from sparkvec.run_directory.writer import RunWriter
from sparkvec.storage.paths import StoragePath
from sparkvec.training.epochs import EpochMonitor, EpochResult, list_score_entries
from sparkvec.training.exporting import read_first_vectors, write_vector_files
from sparkvec.training.progress import ProgressDisplay, print_epoch_scores
from sparkvec.training.progress_reporting import add_losses
from sparkvec.training.trainer import CheckpointFiles, Trainer, TrainingContext

log = logging.getLogger(__name__)


def _compute_mean_losses(metadata: CheckpointMetadata) -> list[float | None]:
    return [loss_sum / term_count if term_count else None for loss_sum, term_count in metadata.epoch_loss_totals]


def _find_ended_epoch(progress: float, epoch_count: int) -> int | None:
    """The number of the epoch that ends at the fraction `progress` of the run, unless that is the last."""
    epoch = round(progress * epoch_count)
    return epoch if epoch < epoch_count and math.isclose(progress * epoch_count, epoch, rel_tol=1e-12) else None


def _save_checkpoint(writer: RunWriter, state: CheckpointFiles, metadata: CheckpointMetadata) -> None:
    files: dict[str, StoragePath] = {}
    for directory, directory_files in state.items():
        files |= assign_part_names(directory, directory_files, "")
    writer.save_checkpoint(files, metadata)


def train_in_rounds(
    context: TrainingContext,
    trainer: Trainer,
    writer: RunWriter,
    metadata: CheckpointMetadata,
    monitor: EpochMonitor | None,
) -> tuple[dict[str, StoragePath], Json]:
    """Train from the last committed round. Returns the files to publish, and the metrics.

    Args:
        context: The run.
        trainer: Its model.
        writer: Its directory, which may have a checkpoint.
        metadata: That of the checkpoint, or of a run without rounds.
        monitor: Scores each epoch but the last, which the caller scores on the finished vectors.
    """
    plan = context.plan
    epoch_count = context.settings.epoch_count
    start_time = time.perf_counter() - metadata.elapsed_seconds
    monitor_seconds = metadata.monitor_seconds
    loss_totals = dict(enumerate(metadata.epoch_loss_totals))
    first_round = metadata.completed_round_count
    if writer.checkpoint:
        log.info("Resuming after round %d of %d", first_round, plan.round_count)
        state = writer.checkpoint.group_files(writer.root)
    else:
        state = trainer.initialize_state()

    initial_progress = trainer.get_progress(first_round)
    with ProgressDisplay(trainer.total_work, trainer.work_unit, epoch_count, initial_progress) as display:
        for round_index in range(first_round, plan.round_count):
            job_directory = context.allocate_job_directory()
            start, stop = map(trainer.get_progress, (round_index, round_index + 1))
            with display.monitor_job(job_directory, plan.replica_count, start, stop):
                state, results = trainer.train_round(round_index, state, job_directory)
            release_memory()  # in-process, the allocators would keep what the replicas freed
            for result in results:
                add_losses(loss_totals, result.losses)
            metadata = replace(
                metadata, completed_round_count=round_index + 1, epoch_loss_totals=[*loss_totals.values()]
            )
            losses = _compute_mean_losses(metadata)

            # An epoch's scores are committed with its checkpoint, and only then does the user's callback run.
            epoch_result = None
            if monitor and stop > start and (epoch := _find_ended_epoch(stop, epoch_count)):
                score_start_time = time.perf_counter()
                export = trainer.prepare_export(state, round_index + 1, include_subwords=False)
                vectors = read_first_vectors(context, export, writer.specs["vectors"].settings, monitor.row_count)
                epoch_result = EpochResult(
                    epoch, epoch_count, losses[epoch - 1], monitor.score_vectors(vectors), vectors
                )
                metadata = replace(metadata, scores=metadata.scores + list_score_entries(epoch, epoch_result.scores))
                monitor_seconds += time.perf_counter() - score_start_time
            metadata = replace(
                metadata, elapsed_seconds=time.perf_counter() - start_time, monitor_seconds=monitor_seconds
            )
            _save_checkpoint(writer, state, metadata)
            display.update_progress(stop, next(filter(None, reversed(losses)), math.nan))
            if monitor and epoch_result:
                print_epoch_scores(epoch_result)
                callback_start_time = time.perf_counter()
                monitor.run_callback(epoch_result)
                monitor_seconds += time.perf_counter() - callback_start_time

    export_start_time = time.perf_counter()
    files = write_vector_files(context, trainer.prepare_export(state, plan.round_count))
    seconds = {"train": export_start_time - start_time - monitor_seconds}
    if monitor_seconds:
        seconds["score"] = monitor_seconds
    seconds["export"] = time.perf_counter() - export_start_time
    return files, {"seconds": seconds, "loss": _compute_mean_losses(metadata), "scores": metadata.scores}
