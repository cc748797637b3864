"""The loop that every model shares: train a round, commit its checkpoint, and at the end export the vectors."""

import logging
import math
import time
from collections.abc import Sequence

from sparkvec.run_directory.manifest import Json, StageRecord, assign_part_names
from sparkvec.storage.paths import StoragePath
from sparkvec.training.epochs import EpochMonitor, EpochResult, describe_epoch, list_score_entries
from sparkvec.training.exporting import read_first_vectors, write_vector_files
from sparkvec.training.progress import ProgressDisplay, print_message
from sparkvec.training.trainer import CheckpointFiles, Trainer, TrainingContext

log = logging.getLogger(__name__)


def _compute_mean_losses(epoch_loss_totals: Sequence[Sequence[float]]) -> list[float | None]:
    return [loss_sum / term_count if term_count else None for loss_sum, term_count in epoch_loss_totals]


def read_checkpoint_files(root: StoragePath, checkpoint: StageRecord) -> CheckpointFiles:
    """The state that `checkpoint` records in the run directory `root`."""
    state: CheckpointFiles = {}
    for name, source in checkpoint.files.items():
        state.setdefault(name.partition("/")[0], []).append(root / source)
    return state


def _restore_checkpoint(context: TrainingContext, trainer: Trainer) -> tuple[CheckpointFiles, Json]:
    """The files and the metadata of the last committed round, or those of the start."""
    checkpoint, plan = context.writer.checkpoint, context.plan
    if not checkpoint:
        return trainer.initialize_state(), {
            "completed_round_count": 0,
            "plan": {"replicas": plan.replica_count, "rounds": plan.round_count},
            "is_epoch_aligned": plan.is_epoch_aligned,
            "has_working_sets": plan.has_working_sets,
            "initial_thread_count": plan.thread_count,
            "epoch_loss_totals": [[0.0, 0] for _ in range(context.settings.epoch_count)],
            "elapsed_seconds": 0.0,
        }
    log.info("Resuming after round %d of %d", checkpoint.metadata["completed_round_count"], plan.round_count)
    return read_checkpoint_files(context.writer.root, checkpoint), dict(checkpoint.metadata)


def _find_ended_epoch(progress: float, epoch_count: int) -> int | None:
    """The number of the epoch that ends at the fraction `progress` of the run, unless that is the last."""
    epoch = round(progress * epoch_count)
    return epoch if epoch < epoch_count and math.isclose(progress * epoch_count, epoch, rel_tol=1e-12) else None


def train_in_rounds(
    context: TrainingContext, trainer: Trainer, input_metadata: Json, monitor: EpochMonitor | None
) -> tuple[dict[str, StoragePath], Json]:
    """Train from the last committed round. Returns the files to publish, and the metrics.

    Args:
        context: The run.
        trainer: Its model.
        input_metadata: Further entries for each checkpoint's metadata.
        monitor: Scores each epoch but the last, which the caller scores on the finished vectors.
    """
    writer, plan, epoch_count = context.writer, context.plan, context.settings.epoch_count
    start_time = time.perf_counter()
    state, metadata = _restore_checkpoint(context, trainer)
    metadata = {"scores": [], "monitor_seconds": 0.0, **metadata, **input_metadata}
    first_round, loss_totals = metadata["completed_round_count"], metadata["epoch_loss_totals"]
    start_time -= metadata["elapsed_seconds"]

    def score_epoch(monitor: EpochMonitor, epoch: int, completed_round_count: int) -> EpochResult:
        score_start_time = time.perf_counter()
        export = trainer.prepare_export(state, completed_round_count, include_subwords=False)
        vectors = read_first_vectors(context, export, monitor.row_count)
        scores = monitor.score_vectors(vectors)
        metadata["scores"] = metadata["scores"] + list_score_entries(epoch, scores)
        metadata["monitor_seconds"] += time.perf_counter() - score_start_time
        return EpochResult(epoch, epoch_count, _compute_mean_losses(loss_totals)[epoch - 1], scores, vectors)

    with ProgressDisplay(
        trainer.total_work, trainer.work_unit, epoch_count, trainer.get_progress(first_round)
    ) as display:
        for round_index in range(first_round, plan.round_count):
            job_directory = writer.allocate_job_directory()
            start, stop = trainer.get_progress(round_index), trainer.get_progress(round_index + 1)
            with display.monitor_job(job_directory, plan.replica_count, start, stop):
                state, results = trainer.train_round(round_index, state, job_directory)
            for result in results:
                for index, (loss_sum, term_count) in result.losses.items():
                    loss_totals[index] = [loss_totals[index][0] + loss_sum, loss_totals[index][1] + term_count]
            # An epoch's scores are committed with its checkpoint, and only then does the user's callback run.
            epoch = _find_ended_epoch(stop, epoch_count) if stop > start else None
            epoch_result = score_epoch(monitor, epoch, round_index + 1) if monitor and epoch else None
            files: dict[str, StoragePath] = {}
            for directory, directory_files in state.items():
                files |= assign_part_names(directory, directory_files, "")
            metadata |= {"completed_round_count": round_index + 1, "elapsed_seconds": time.perf_counter() - start_time}
            writer.save_checkpoint(files, **metadata)
            display.update_progress(stop, next(filter(None, reversed(_compute_mean_losses(loss_totals))), math.nan))
            if monitor and epoch_result:
                if epoch_result.scores:
                    print_message(describe_epoch(epoch_result.epoch, epoch_count, epoch_result.scores))
                callback_start_time = time.perf_counter()
                monitor.run_callback(epoch_result)
                metadata["monitor_seconds"] += time.perf_counter() - callback_start_time

    export_start_time, monitor_seconds = time.perf_counter(), metadata["monitor_seconds"]
    files = write_vector_files(context, trainer.prepare_export(state, plan.round_count))
    seconds = {"train": export_start_time - start_time - monitor_seconds}
    seconds |= {"score": monitor_seconds} if monitor_seconds else {}
    seconds["export"] = time.perf_counter() - export_start_time
    return files, {"seconds": seconds, "loss": _compute_mean_losses(loss_totals), "scores": metadata["scores"]}
