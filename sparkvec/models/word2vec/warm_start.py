"""The initial matrices and the row rates of a word2vec warm start."""

from contextlib import suppress
from functools import partial

import numpy as np

from sparkvec.models.word2vec.distributed.parameter_store import ParameterStore
from sparkvec.models.word2vec.spec import Matrix
from sparkvec.models.word2vec.subwords.feature_means import estimate_word_shard_bytes
from sparkvec.models.word2vec.subwords.tables import SubwordTables
from sparkvec.models.word2vec.warm_start_tasks import InitialModel, write_initial_chunk
from sparkvec.numerics.layout import Float32Array, Float64Array, Int32Array
from sparkvec.storage.paths import StoragePath
from sparkvec.training.row_routing import RoutedRows
from sparkvec.training.shard_runner import ShardRunner
from sparkvec.training.trainer import TrainingContext
from sparkvec.training.warm_start import compute_new_fractions, read_global_parameters, route_rows
from sparkvec.vectors import Vectors
from sparkvec.vectors.features import FeatureExtractor, NgramExtractor
from sparkvec.vectors.subwords import SubwordTable

SAMPLE_ROW_COUNT = 10_000  # the most frequent pretrained words, from which their norm and covariance are estimated
TYPICAL_NORM_RANGE = (2.0, 6.0)  # of the input vectors for which the learning rates are chosen
MAX_CENTERED_MEAN_RATIO = 0.1  # of the mean's norm to a typical vector's


def _choose_common_offset(vectors: Vectors, sample: Float32Array, norm: float) -> Float32Array | None:
    """A vector to add to centred inputs during training, along their direction of least variance.

    Output vectors learn their bias through the inputs' common direction. Without one, they draw new words into it.
    """
    row_sum = np.sum([rows.sum(0, np.float64) for _, rows in vectors.iter_blocks()], axis=0)
    if np.linalg.norm(row_sum / len(vectors)) > MAX_CENTERED_MEAN_RATIO * norm:
        return None
    rows = sample.astype(np.float64)
    return np.asarray(np.linalg.eigh(rows.T @ rows)[1][:, 0] * norm / 2, np.float32)


class WarmStart:
    def __init__(self, context: TrainingContext, extractor: FeatureExtractor | None) -> None:
        self._context = context
        settings = context.settings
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
        self._subwords: SubwordTable | None = None  # the pretrained feature rows, if their ids mean the same here
        if (
            extractor
            and (table := self._vectors.subwords)
            and NgramExtractor(table.min_ngram, table.max_ngram, table.bucket_count) == extractor
        ):
            self._subwords = table

    @property
    def is_centered(self) -> bool:
        """Whether the export subtracts an offset from the vectors."""
        return self.input_offset is not None

    @property
    def feature_ids(self) -> Int32Array:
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
            return fractions, np.where(context.pretrained_rows < 0, fractions, 0) if is_output_frozen else fractions
        # Inputs σ times as long need outputs σ times as short. Rates of σ² and σ⁻² then give the usual dynamics.
        return fractions * self._norm_ratio**2, np.full(len(fractions), self._norm_ratio**-2)

    def scale_feature_steps(self, tables: SubwordTables) -> None:
        """Slow each feature row in proportion to its pretrained count, since it moves every word that has it."""
        context = self._context
        step_scales = tables.feature_tables.feature_step_scales
        step_scales *= compute_new_fractions(
            tables.sum_over_words(context.counts), tables.sum_over_words(self._pretrained_counts)
        )
        if context.settings.freeze:
            step_scales[tables.sum_over_words(context.pretrained_rows >= 0) > 0] = 0

    def route_vectors(self, runner: ShardRunner, job_directory: StoragePath) -> RoutedRows:
        """The pretrained vectors, by this model's parameter shards."""
        return self._route_word_rows(self._vectors, runner, job_directory)

    def _route_word_rows(self, vectors: Vectors, runner: ShardRunner, job_directory: StoragePath) -> RoutedRows:
        context = self._context
        return route_rows(runner, vectors.row_source, context.pretrained_rows, context.word_shards, job_directory)

    def write_initial_shards(self, store: ParameterStore, tables: SubwordTables | None) -> list[StoragePath]:
        """Write the initial model: one array file for each parameter shard."""
        runner = ShardRunner.from_context(self._context, sum(store.spec.row_counts.values()))
        routing_directory = self._context.allocate_job_directory()
        features = None
        shard_sizes = [0] * len(store.word_shards)
        if tables and self._subwords:
            source_rows = self.feature_ids.searchsorted(tables.feature_ids)
            source_rows[source_rows == self.feature_ids.searchsorted(tables.feature_ids, "right")] = -1
            shards = [store.get_shard_rows(Matrix.FEATURE, index) for index in store.shard_indices]
            features = route_rows(runner, self._subwords.row_source, source_rows, shards, routing_directory)
            shard_sizes = list(estimate_word_shard_bytes(store))
        model = InitialModel(
            store,
            self.route_vectors(runner, routing_directory),
            self._route_word_rows(self._outputs, runner, routing_directory) if self._outputs else None,
            features,
            self._position_weights,
            self.input_offset,
            self.is_sum,
            self._norm_ratio,
        )
        task = partial(write_initial_chunk, model, self._context.allocate_job_directory())
        files = runner.map_chunks(task, shard_sizes)
        with suppress(OSError):  # a speculative attempt may still be writing there
            routing_directory.delete()
        return files
