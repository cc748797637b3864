"""The interface between a model and the rest of sparkvec."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.backends.machine import release_memory
from sparkvec.backends.protocol import Backend
from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus, DerivedStage, StageResult, read_vocabulary_table
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array, Float64Array, Int64Array
from sparkvec.run_directory.manifest import Json
from sparkvec.storage.paths import StoragePath, generate_unique_path
from sparkvec.training.export_tasks import WeightLimit
from sparkvec.training.planner import CostModel, Plan, partition_model_rows
from sparkvec.training.progress_reporting import ReplicaResult
from sparkvec.vectors import Vectors

MAX_WEIGHT_RATIO = 50  # converged weights are near 1, and reach about 10 with a high rate and no decay

type CheckpointFiles = dict[str, Sequence[StoragePath]]  # by directory, all the files from which the next round starts


class ModelExport(NamedTuple):
    # A picklable function from an index into `word_shards` to that shard's vectors, then its output vectors.
    read_shard: Callable[[int], Iterable[Float32Array]]
    extra_files: dict[str, StoragePath]  # to publish with the vectors, by their names in the run directory


@dataclass(frozen=True)
class TrainingContext:
    """The inputs of a trainer. A run and the export of a checkpoint each build one."""

    settings: Settings
    plan: Plan
    initial_thread_count: int  # of each replica when the run began; it fixes layouts that a resumed run must keep
    backend: Backend
    job_root: StoragePath  # for the files that the trainer writes
    stages: Mapping[str, StageResult]  # the finished ones; in the export of a checkpoint, only `vocab` has its files
    phrase_files: Sequence[StoragePath]
    counts: Int64Array  # by word id, in this corpus alone
    pretrained_vectors: Sequence[Vectors]  # for a warm start: the vectors, then any output vectors

    @property
    def word_shards(self) -> list[slice]:
        return partition_model_rows(len(self.counts), self.settings.dim, self.plan.has_working_sets)

    @cached_property
    def pretrained_rows(self) -> Int64Array:
        """For each word, its row in `pretrained_vectors`, or −1."""
        if not self.pretrained_vectors:
            return np.full(len(self.counts), -1)
        words = self.read_vocabulary()["word"]
        rows = pc.index_in(words, self.pretrained_vectors[0].keys.cast(words.type)).fill_null(-1)
        release_memory()  # the hash table of the keys
        return np.asarray(rows.to_numpy(), np.int64)

    @cached_property
    def weight_limit(self) -> WeightLimit:
        """A warm start may have any scale. Its output vectors are as much smaller as its vectors are larger."""
        scale = max(1, (self.settings.initial_scale or 0) / self.settings.dim)
        if self.pretrained_vectors:
            peak = max(float(np.abs(rows).max()) for _, rows in self.pretrained_vectors[0].iter_blocks())
            scale = max(scale, peak, 1 / max(peak, 1e-3))
        return WeightLimit(MAX_WEIGHT_RATIO * scale, self.settings.rate)

    def allocate_job_directory(self) -> StoragePath:
        return generate_unique_path(self.job_root)

    def map_indices[R](self, task: Callable[[int], R], task_count: int, thread_count: int = 1) -> list[R]:
        """Return `task(index)` for each index below `task_count`, from the backend."""
        return self.backend.map_tasks(task, [(index,) for index in range(task_count)], thread_count)

    def read_vocabulary(self) -> pa.Table:
        return read_vocabulary_table(self.stages["vocab"].files)

    def estimate_pretrained_counts(self) -> Float64Array:
        """By word id, the occurrences that its pretrained vector represents, times `init_weight`."""
        counts = np.asarray(to_numpy(self.read_vocabulary()["count"]) - self.counts, np.float64)
        if self.pretrained_vectors and self.pretrained_vectors[0].counts is None:
            # The estimates from rank are too low for the frequent words of a file that is not in frequency order.
            shared_counts = np.where(self.pretrained_rows >= 0, self.counts, 0)
            counts = np.maximum(counts, shared_counts * (counts.sum() / self.counts.sum()))
        return counts * self.settings.init_weight


class Trainer(Protocol):
    """The class describes a model before any data is read. An instance drives one run."""

    required_stages: ClassVar[Sequence[DerivedStage]]  # besides the vocabulary and the encoded corpus
    unused_setting_names: ClassVar[frozenset[str]]
    work_unit: ClassVar[str]  # what `total_work` counts
    total_work: int
    effective_settings: Json  # where the model or a warm start takes precedence over the settings

    @staticmethod
    def get_default_settings(explicit_settings: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults that differ from those declared in `Settings`."""

    @staticmethod
    def list_setting_conflicts(settings: Settings) -> Iterable[str]:
        """A message for each combination of `settings` that the model does not support."""

    @staticmethod
    def derive_settings(settings: Settings, corpus: Corpus) -> dict[str, Any]:
        """The effective value of each setting that is None because its default depends on `corpus`."""

    @staticmethod
    def create_cost_model(settings: Settings, corpus: Corpus) -> CostModel:
        """The cost of training on `corpus` with the effective `settings`."""

    def __init__(self, context: TrainingContext) -> None: ...

    def get_progress(self, round_index: int) -> float:
        """The fraction of the run that precedes a round."""

    def initialize_state(self) -> CheckpointFiles: ...

    def train_round(
        self, round_index: int, state: CheckpointFiles, job_directory: StoragePath
    ) -> tuple[CheckpointFiles, list[ReplicaResult]]:
        """Run a round. Its replicas report progress in `job_directory`."""

    def prepare_export(
        self, state: CheckpointFiles, completed_round_count: int, include_subwords: bool = True
    ) -> ModelExport:
        """Compute the vectors of the `state` after any round, and with `include_subwords` any subword table.

        Like the constructor, this uses only the metadata of the corpus's stages, and the vocabulary.
        """
