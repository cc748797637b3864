"""The interface between a model and the rest of sparkvec."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from sparkvec.backends.protocol import Backend
from sparkvec.config import Settings
from sparkvec.corpus.corpus import Corpus, DerivedStage
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array, Float64Array, Int64Array
from sparkvec.run_directory.writer import RunWriter
from sparkvec.storage.paths import StoragePath
from sparkvec.training.planner import CostModel, Plan, partition_model_rows
from sparkvec.training.progress_reporting import ReplicaResult
from sparkvec.vectors import Vectors

type CheckpointFiles = dict[str, list[StoragePath]]  # by name, all the files from which the next round starts

log = logging.getLogger(__name__)


class ModelExport(NamedTuple):
    # A picklable function from an index into `row_blocks` to that block's vectors, then its output vectors.
    read_block: Callable[[int], Iterable[Float32Array]]
    extra_files: dict[str, StoragePath]  # to publish with the vectors, by their names in the run directory


@dataclass(frozen=True)
class TrainingContext:
    settings: Settings
    plan: Plan
    corpus: Corpus
    writer: RunWriter
    counts: Int64Array  # by word id, in this corpus alone
    pretrained_vectors: Sequence[Vectors]  # for a warm start: the vectors, then any output vectors
    pretrained_rows: Int64Array  # for each word, its row in those, or −1

    @property
    def backend(self) -> Backend:
        return self.corpus.backend

    @property
    def initial_thread_count(self) -> int:
        """Threads for each replica when the run began. A resumed run may have other threads, but not another layout."""
        checkpoint = self.writer.checkpoint
        return int(checkpoint.metadata["initial_thread_count"]) if checkpoint else self.plan.thread_count

    @property
    def row_blocks(self) -> list[slice]:
        return partition_model_rows(len(self.counts), self.settings.dim, self.plan.has_working_sets)

    def estimate_pretrained_counts(self) -> Float64Array:
        """By word id, the occurrences that its pretrained vector represents, times `init_weight`."""
        counts = np.asarray(to_numpy(self.corpus.read_vocabulary()["count"]) - self.counts, np.float64)
        if self.pretrained_vectors and self.pretrained_vectors[0].counts is None:
            # The estimates from rank are too low for the frequent words of a file that is not in frequency order.
            counts = np.maximum(counts, self.counts * (self.pretrained_rows >= 0) * (counts.sum() / self.counts.sum()))
        return counts * self.settings.init_weight

    def record_effective_settings(self, **values: Any) -> None:
        """Log and store those of `values` that differ from `settings`: the model's defaults, or those of `init`."""
        if differences := {name: value for name, value in values.items() if value != getattr(self.settings, name)}:
            text = ", ".join(f"{name} = {value}" for name, value in differences.items())
            log.info("Using %s%s", text, ", to stay in the space of --init" if self.pretrained_vectors else "")
            self.writer.record_settings("vectors", differences)


class Trainer(Protocol):
    """The class describes a model before any data is read. An instance drives one run."""

    required_stages: ClassVar[Sequence[DerivedStage]]  # besides the vocabulary and the encoded corpus
    unused_setting_names: ClassVar[frozenset[str]]
    work_unit: ClassVar[str]  # what `total_work` counts
    total_work: int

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

        Like the constructor, this uses only the metadata of the corpus's stages, whose files may be gone.
        """
