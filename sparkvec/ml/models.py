"""Fitted models, with the methods of MLlib's `Word2VecModel`."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, override

import numpy as np
import pyarrow as pa
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vector, VectorUDT
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import ArrayType, IntegralType, StringType
lazy from pyspark.sql.pandas.functions import arrow_udf

from sparkvec.backends.spark.dataframe import get_column
from sparkvec.backends.spark.executor import get_host_directory
from sparkvec.backends.spark.task_runner import read_task_indices
from sparkvec.batch_search.shared_value import SharedValue
from sparkvec.errors import SparkvecError
from sparkvec.ml.params import VectorParams
from sparkvec.ml.persistence import ModelReader, ModelWriter
from sparkvec.ml.staging import allocate_shared_directory
from sparkvec.recommendation.recommender import Recommender
from sparkvec.search.lazy_matrix import RowSource
from sparkvec.vectors import Key, Vectors, transform_tasks
from sparkvec.vectors.transform_tasks import StagedModel

_BATCHES_PER_TASK = 16  # about 128 MB of vectors
_RECALL_SAMPLE_ROWS = 2000

log = logging.getLogger(__name__)


class VectorsModel(Model, VectorParams, MLReadable[Any], MLWritable):
    """Applies word or item vectors to a DataFrame.

    Args:
        vectors: Any vectors, such as those of `sparkvec.load`. They stay available as the attribute `vectors`.
    """

    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self._staged_models: list[StagedModel] = []  # at most one, in a list that the model's copies share
        super().__init__()

    @classmethod
    @override
    def read(cls) -> ModelReader:
        return ModelReader(cls)  # type: ignore[arg-type]

    @override
    def write(self) -> ModelWriter:
        return ModelWriter(self)

    @override
    def _get_default_settings(self) -> Mapping[str, Any]:
        """The values that the vectors were trained with, including those derived from the corpus."""
        return {**super()._get_default_settings(), **self.vectors.settings, "dim": self.vectors.dim, "init": None}

    @property
    def _key_type(self) -> str:
        return "long" if pa.types.is_integer(self.vectors.keys.type) else "string"

    def _stage_model(self, spark: SparkSession) -> StagedModel:
        """Write the vectors, once, where executors can read them."""
        if not self._staged_models:
            self._staged_models.append(transform_tasks.stage_model(self.vectors, allocate_shared_directory(spark)))
        return self._staged_models[0]

    def _create_rows(
        self,
        spark: SparkSession,
        matrix: RowSource,
        iter_batches: Callable[[StagedModel, Iterator[slice]], Iterator[pa.RecordBatch]],
        schema: str,
    ) -> DataFrame:
        staged_model = self._stage_model(spark)
        row_batches = transform_tasks.list_row_batches(matrix)

        def read_rows(indices: Any) -> Iterator[pa.RecordBatch]:
            return iter_batches(staged_model, map(row_batches.__getitem__, read_task_indices(indices)))

        task_count = len(row_batches) // _BATCHES_PER_TASK + 1
        return spark.range(len(row_batches), numPartitions=task_count).mapInArrow(read_rows, schema)

    def _create_vector_rows(self, spark: SparkSession) -> DataFrame:
        schema = f"id int, word {self._key_type}, count long, vector array<float>"
        return self._create_rows(spark, self.vectors.row_source, transform_tasks.iter_vector_batches, schema)

    def _create_subword_rows(self, spark: SparkSession) -> DataFrame:
        assert self.vectors.subwords
        schema = "bucket int, vector array<float>"
        return self._create_rows(spark, self.vectors.subwords.row_source, transform_tasks.iter_subword_batches, schema)

    def getVectors(self) -> DataFrame:
        """The vocabulary, with the columns `word` and `vector`."""
        rows = self._create_vector_rows(SparkSession.active())
        return rows.select("word", array_to_vector(rows["vector"]).alias("vector"))

    def findSynonymsArray(self, word: Key | Vector, num: int) -> list[tuple[Key, float]]:
        """The nearest words and their cosine similarities, in descending order.

        Args:
            word: A word, which is excluded from the result, or a vector.
            num: The number of words to return.
        """
        if isinstance(word, str | int | np.integer):
            return self.vectors.most_similar([word], topn=num)
        vector = np.asarray(word.toArray() if isinstance(word, Vector) else word, np.float32)
        return self.vectors.most_similar([vector], topn=num)

    def findSynonyms(self, word: Key | Vector, num: int) -> DataFrame:
        """Like `findSynonymsArray`, as a DataFrame with the columns `word` and `similarity`.

        Args:
            word: A word, which is excluded from the result, or a vector.
            num: The number of words to return.
        """
        neighbors = self.findSynonymsArray(word, num)
        return SparkSession.active().createDataFrame(neighbors, f"word {self._key_type}, similarity double")

    def _select_sequences(self, dataset: DataFrame, input_name: str, output_name: str) -> Column:
        """The column `input_name`. For a model of events, a single item counts as a sequence of one."""
        column = get_column(dataset, input_name)
        data_type = dataset.select(column).schema[0].dataType
        if self.vectors.settings.get("group_by") and not isinstance(data_type, ArrayType):
            column = functions.array(column)
            data_type = ArrayType(data_type)
        element_type = data_type.elementType if isinstance(data_type, ArrayType) else None
        if self._key_type == "long":
            is_valid = isinstance(element_type, IntegralType)
            expected = "arrays of integers"
        else:
            is_valid = isinstance(element_type or data_type, StringType)
            expected = "text, or arrays of strings"
        if not is_valid:
            raise SparkvecError(
                f"Column {input_name!r} is {data_type.simpleString()}, but this model takes {expected}."
            )
        if output_name in dataset.columns:
            raise SparkvecError(f"Column {output_name!r} already exists. Choose another outputCol.")
        return column

    def recommend(
        self,
        dataset: DataFrame,
        numItems: int = 10,
        *,
        historyCol: str | None = None,
        outputCol: str = "recommendations",
        candidates: Iterable[Key] | None = None,
        excludeSeen: bool = True,
        approximate: bool = False,
    ) -> DataFrame:
        """Add a column with each row's best next items, as an array of (`item`, `score`). Executors compute it.

        Args:
            dataset: A DataFrame with a column of histories.
            numItems: The maximum number of items for each history.
            historyCol: Arrays of items, oldest first; by default `inputCol`. Unknown items are skipped.
            outputCol: The name of the new column.
            candidates: The only items to recommend; by default all.
            excludeSeen: Leave each history's own items out of its results.
            approximate: Search a faiss index. Its recall is measured on the first histories, and logged.
        """
        if numItems < 1:
            raise SparkvecError(f"numItems must be at least 1, not {numItems}.")
        histories = self._select_sequences(dataset, historyCol or self.getInputCol(), outputCol)
        if isinstance(dataset.select(histories).schema[0].dataType, StringType):
            separator = self.vectors.settings.get("separator")
            pattern = r"\s+" if separator in (None, " ") else rf"^\s+|\s*{re.escape(str(separator))}\s*|\s+$"
            histories = functions.split(histories, pattern)
        recommender = Recommender.from_vectors(self.vectors, candidates)
        if approximate:
            sample = recommender.encode_histories(dataset.select(histories).limit(_RECALL_SAMPLE_ROWS).toArrow()[0])
            recommender = recommender.with_approximate_index(sample or None, numItems, excludeSeen)
            log.info("Approximate search has recall %.3f at %d", recommender.index.recall, numItems)
        shared_recommender = SharedValue(recommender, allocate_shared_directory(dataset.sparkSession))

        @arrow_udf(f"array<struct<item: {self._key_type}, score: float>>")  # type: ignore[call-overload, untyped-decorator]
        def recommend_items(history_batch: pa.Array) -> pa.Array:
            return shared_recommender.value.recommend_batch(history_batch, numItems, excludeSeen)

        return dataset.select("*", recommend_items(histories).alias(outputCol))

    @override
    def _transform(self, dataset: DataFrame) -> DataFrame:
        """Add the mean vector of each row's words, or zeros if none of them has a vector."""
        sequences = self._select_sequences(dataset, self.getInputCol(), self.getOutputCol())
        staged_model = self._stage_model(dataset.sparkSession)

        @arrow_udf(VectorUDT())  # type: ignore[call-overload, untyped-decorator]
        def compute_mean_vectors(batch: pa.Array) -> pa.Array:
            return transform_tasks.compute_mean_vectors(staged_model, batch, get_host_directory())

        means = compute_mean_vectors(sequences)
        metadata = {"ml_attr": {"num_attrs": self.vectors.dim}}  # VectorAssembler reads the size here
        return dataset.select("*", means.alias(self.getOutputCol(), metadata=metadata))


class Word2VecModel(VectorsModel, default_model="skipgram"):
    """The model that `Word2Vec` fits. `load` also reads a model that MLlib saved."""


class GloVeModel(VectorsModel, default_model="glove"):
    """The model that `GloVe` fits."""
