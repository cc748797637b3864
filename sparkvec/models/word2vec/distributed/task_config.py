"""What the tasks of a word2vec round share: the schedule, the tables, and the model's files."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sparkvec.backends.cancellation import raise_if_cancelled
from sparkvec.models.word2vec.distributed.shard_files import SLOT_COUNT, UsageMasks, iter_stored_rows
from sparkvec.models.word2vec.kernels.batch_trainer import ModelSpec
from sparkvec.models.word2vec.schedule import Schedule
from sparkvec.numerics.layout import Float32Array
from sparkvec.numerics.rng import derive_rng_key, fill_uniform
from sparkvec.storage.array_file import ArrayFileReader
from sparkvec.storage.paths import StoragePath

FORMAT_1_TABLE_NAMES = ("keep_thresholds", "target_table", "trainable_mask", "input_curvature", "output_curvature")
MIN_LEARNING_RATE_RATIO = 1e-4
# The usage masks of each matrix. Every round uses all rows of the others.
MASK_NAMES = frozendict(input="word", output="word", ngram="ngram")


@dataclass(frozen=True)
class Word2VecTaskConfig:
    spec: ModelSpec
    schedule: Schedule
    tables_file: StoragePath
    rate: float
    replica_rate_scale: float  # by which replicas multiply `rate`
    weight_decay: float
    initial_scale: float
    concurrent_block_count: int | None  # with subwords, the limit for the batches of all threads together
    row_blocks: Sequence[slice]  # of the vocabulary
    model_files: Sequence[StoragePath]  # one for each row block, for each generation from the oldest; none at first
    usage_files: Sequence[StoragePath] = ()  # with working sets, each replica's masks for this window
    slot: int = 0  # the first that has not been trained

    def get_learning_rate(self, step: float) -> float:
        return self.rate * self.replica_rate_scale * max(1 - step / self.schedule.total_steps, MIN_LEARNING_RATE_RATIO)

    def get_weight_scale(self, step: float) -> float:
        """The factor α by which weight decay has shrunk the model. Its logarithm falls with the learning rate.

        The model is α times the stored rows. So scores are multiplied by α², the stored rows take the usual updates,
        and decay costs no memory traffic, on any number of replicas.
        """
        return math.exp(-self.weight_decay * (1 - (1 - step / self.schedule.total_steps) ** 2))

    def open_tables(self) -> ArrayFileReader:
        return ArrayFileReader(self.tables_file, FORMAT_1_TABLE_NAMES)

    def get_block_rows(self, matrix_name: str, block_index: int) -> slice:
        """A block holds the same fraction of every matrix."""
        rows, row_count = self.row_blocks[block_index], self.spec.row_counts[matrix_name]
        return slice(*(row * row_count // self.spec.vocabulary_size for row in (rows.start, rows.stop)))

    def get_block_files(self, block_index: int) -> Sequence[StoragePath]:
        return self.model_files[block_index :: len(self.row_blocks)]

    def read_usage_masks(self, replica_index: int, block_index: int | None = None) -> dict[str, UsageMasks]:
        """For each matrix, the replica's masks of the rows in a block, by default of all rows."""
        masks, rows = {}, {}
        for name, row_count in self.spec.row_counts.items():
            rows[name] = slice(0, row_count) if block_index is None else self.get_block_rows(name, block_index)
            masks[name] = np.broadcast_to(~np.uint32(0), rows[name].stop - rows[name].start)
        if self.usage_files:
            with ArrayFileReader(self.usage_files[replica_index]) as reader:
                for name in masks.keys() & MASK_NAMES.keys() - {"output"}:
                    masks[name] = reader.read_array(MASK_NAMES[name], rows[name])
            masks["output"] = masks["input"]
        return masks

    def read_block(
        self, block_index: int, matrix_names: Sequence[str] = (), slot_count: int = SLOT_COUNT + 1
    ) -> Iterator[Float32Array]:
        """The block's rows before this round, for each of `matrix_names`, by default those of `spec.row_counts`.

        With `slot_count`, only the rows that are used within that many slots are defined.
        """
        raise_if_cancelled()
        dim, files, matrices = self.spec.dim, self.get_block_files(block_index), {}
        for name in matrix_names or self.spec.row_counts:
            rows = self.get_block_rows(name, block_index)
            matrices[name] = np.empty((rows.stop - rows.start, dim), np.float32)
            if not files and name == "input":
                rng_key = derive_rng_key(self.schedule.seed)
                fill_uniform(matrices[name], dim, rows.start, 1, self.initial_scale / dim, rng_key)
            elif not files:
                matrices[name][:] = name == "position"
        slots = range(self.slot, min(self.slot + slot_count, SLOT_COUNT + 1))
        for name, ids, values in iter_stored_rows(files, list(matrices), slots):
            if isinstance(ids, slice):
                matrices[name] = values
            else:
                matrices[name][ids] = values
        return iter(matrices.values())
