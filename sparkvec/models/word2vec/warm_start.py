"""The initial matrices and the row rates of a word2vec warm start."""

from contextlib import suppress
from functools import partial

import numpy as np

from sparkvec.models.word2vec.distributed.task_config import Word2VecTaskConfig
from sparkvec.models.word2vec.subwords.ngram_means import estimate_word_block_bytes
from sparkvec.models.word2vec.subwords.tables import SubwordTables
from sparkvec.models.word2vec.warm_start_tasks import InitialModel, write_initial_chunk
from sparkvec.numerics.layout import Float32Array, Float64Array, Int32Array
from sparkvec.storage.paths import StoragePath
from sparkvec.training.block_runner import BlockRunner
from sparkvec.training.row_routing import RoutedRows
from sparkvec.training.trainer import TrainingContext
from sparkvec.training.warm_start import compute_new_fractions, read_global_parameters, route_rows
from sparkvec.vectors import Vectors
from sparkvec.vectors.subwords import SubwordTable

SAMPLE_ROW_COUNT = 10_000  # the most frequent pretrained words, from which their norm and covariance are estimated
TYPICAL_NORM_RANGE = (2.0, 6.0)  # of the input vectors for which the learning rates are chosen
MAX_CENTERED_MEAN_RATIO = 0.1  # of the mean's norm to a typical vector's


def _choose_common_offset(vectors: Vectors, sample: Float32Array, norm: float) -> Float32Array | None:
    """A vector to add to centred inputs during training, along their direction of least variance.

    Output vectors learn their bias through the inputs' common direction. Without one, they draw new words into it.
    """
    row_sum = np.sum([block.sum(0, np.float64) for _, block in vectors.iter_blocks()], axis=0)
    if np.linalg.norm(row_sum / len(vectors)) > MAX_CENTERED_MEAN_RATIO * norm:
        return None
    rows = sample.astype(np.float64)
    return np.asarray(np.linalg.eigh(rows.T @ rows)[1][:, 0] * norm / 2, np.float32)


class WarmStart:
    def __init__(self, context: TrainingContext) -> None:
        settings, self._context = context.settings, context
        self._vectors, *output_vectors = context.pretrained_vectors
        self._outputs = output_vectors[0] if output_vectors else None
        global_parameters = read_global_parameters(settings) if self._outputs else {}
        self._position_weights = global_parameters.get("position_weights")
        # Without the output vectors, the pretrained vectors serve as input vectors, however they were derived.
        self.is_sum = bool(self._outputs) and self._vectors.settings.get("embedding") == "sum"
        # Added to every input vector for training, and subtracted at export.
        self.input_offset: Float32Array | None = global_parameters.get("embedding_mean")
        self._pretrained_counts = context.estimate_pretrained_counts()
        self._norm_ratio = 1.0  # σ, by which the pretrained vectors are longer than usual
        if settings.init_weight and not self._outputs:
            sample = self._vectors.row_source[:SAMPLE_ROW_COUNT]
            norm = max(float(np.linalg.norm(sample, axis=1).mean()), 1e-3)
            self._norm_ratio = norm / float(np.clip(norm, *TYPICAL_NORM_RANGE))
            self.input_offset = _choose_common_offset(self._vectors, sample, norm)
        self._subwords: SubwordTable | None = self._vectors.subwords if settings.subwords else None
        if (table := self._subwords) and (table.min_ngram, table.max_ngram, table.bucket_count) != (
            settings.min_ngram,
            settings.max_ngram,
            settings.buckets,
        ):
            self._subwords = None

    @property
    def is_centered(self) -> bool:
        """Whether the export subtracts an offset from the vectors."""
        return self.input_offset is not None

    @property
    def buckets(self) -> Int32Array:
        return self._subwords.buckets if self._subwords else np.empty(0, np.int32)

    @property
    def new_token_fraction(self) -> float:
        """It scales the weight decay, which would otherwise erase what the new corpus cannot restore."""
        if self._context.settings.freeze:
            return 0.0
        token_count = int(self._context.counts.sum())
        return token_count / (token_count + float(self._pretrained_counts.sum()))

    def compute_rate_scales(self) -> tuple[Float64Array, Float64Array]:
        """The factors for the learning rates of the input rows and of the output rows."""
        context = self._context
        fractions = compute_new_fractions(context.counts, self._pretrained_counts)
        if self._outputs:
            is_output_frozen = context.settings.freeze and self.is_sum
            return fractions, fractions * (context.pretrained_rows < 0) if is_output_frozen else fractions
        # Inputs σ times as long need outputs σ times as short. Rates of σ² and σ⁻² then give the usual dynamics.
        return fractions * self._norm_ratio**2, np.full(len(fractions), self._norm_ratio**-2)

    def scale_ngram_steps(self, tables: SubwordTables) -> None:
        """Slow each n-gram row in proportion to its pretrained count, since it moves every word that has it."""
        step_scales, context = tables.ngram_tables.ngram_step_scales, self._context
        step_scales *= compute_new_fractions(
            tables.sum_over_words(context.counts), tables.sum_over_words(self._pretrained_counts)
        )
        if context.settings.freeze:
            step_scales[tables.sum_over_words(context.pretrained_rows >= 0) > 0] = 0

    def route_vectors(self, runner: BlockRunner, job_directory: StoragePath) -> RoutedRows:
        """The pretrained vectors, by this model's row blocks."""
        return self._route_word_rows(self._vectors, runner, job_directory)

    def _route_word_rows(self, vectors: Vectors, runner: BlockRunner, job_directory: StoragePath) -> RoutedRows:
        context = self._context
        return route_rows(runner, vectors.row_source, context.pretrained_rows, context.row_blocks, job_directory)

    def write_initial_blocks(self, config: Word2VecTaskConfig, tables: SubwordTables | None) -> list[StoragePath]:
        """Write the initial model: one array file for each row block."""
        writer, block_indices = self._context.writer, range(len(config.row_blocks))
        runner = BlockRunner.from_context(self._context, sum(config.spec.row_counts.values()))
        routing_directory, ngrams, block_sizes = writer.allocate_job_directory(), None, [0 for _ in block_indices]
        if tables and self._subwords:
            source_rows = self.buckets.searchsorted(tables.buckets)
            source_rows[source_rows == self.buckets.searchsorted(tables.buckets, "right")] = -1
            blocks = [config.get_block_rows("ngram", index) for index in block_indices]
            ngrams = route_rows(runner, self._subwords.row_source, source_rows, blocks, routing_directory)
            block_sizes = list(estimate_word_block_bytes(config))
        model = InitialModel(
            config,
            self.route_vectors(runner, routing_directory),
            self._route_word_rows(self._outputs, runner, routing_directory) if self._outputs else None,
            ngrams,
            self._position_weights,
            self.input_offset,
            self.is_sum,
            self._norm_ratio,
        )
        files = runner.map_chunks(partial(write_initial_chunk, model, writer.allocate_job_directory()), block_sizes)
        with suppress(OSError):  # a speculative attempt may still be writing there
            routing_directory.delete()
        return files
