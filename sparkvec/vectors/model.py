"""`Vectors`: a vocabulary with a vector for each word.

It inherits storage and lookups from `table.py`, searches from `similarity.py`, and gensim's names from `gensim_api.py`.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from sparkvec.numerics.arrow_conversion import to_lists
from sparkvec.numerics.layout import Float32Array
from sparkvec.search.arguments import InvalidArgumentError, validate_integer
from sparkvec.search.exact import normalize_rows
from sparkvec.vectors.gensim_api import GensimMembers
from sparkvec.vectors.io.parquet_columns import build_key_columns
from sparkvec.vectors.key_lookup import Key
lazy from sparkvec.recommendation import recommender as recommendation
lazy from sparkvec.vectors import text_embedding

TOKENIZER_SETTINGS = ("tokenizer", "lowercase", "language")


class Vectors(GensimMembers):
    """Word or item vectors. Row i of `matrix` is the vector of `keys[i]`.

    Args:
        keys: The words, or integer item ids.
        matrix: One row for each key. It is stored as float32.
        counts: Each key's count in the corpus, if known.
        settings: The training settings. Those of the tokenizer are applied to query words.
        subwords: The n-gram table for words outside the vocabulary, or a function that reads it on first use.
        output_vectors: The model's output vectors, or a function that reads them on first use.
        phrases: The table of word pairs that were joined in training, or a function that reads it on first use.
    """

    def recommend(
        self,
        history: Key | Iterable[Key],
        topn: int = 10,
        exclude: Key | Iterable[Key] | None = None,
        candidates: Iterable[Key] | None = None,
        exclude_seen: bool = True,
    ) -> list[tuple[Key, float]]:
        """The items most likely to follow `history`, with their scores, best first.

        Args:
            history: Items, oldest first. Unknown items are skipped; if none is known, the result is the most popular.
            topn: The maximum number of results.
            exclude: Further items not to recommend.
            candidates: The only items to recommend; by default all.
            exclude_seen: Exclude the items of `history` from the result.
        """
        topn = validate_integer("topn", topn)
        return self._pair_keys_with_scores(
            *recommendation.recommend(self, history, topn, exclude, candidates, exclude_seen)
        )

    def embed_texts(self, texts: Any, normalize: bool = False) -> Float32Array:
        """The mean of the word vectors of each text, as `sparkvec.ml`'s `transform` computes it.

        Texts pass through the model's tokenizer and phrases. A word outside the vocabulary gets its vector from the
        subwords, or is skipped. A text that is null or has no word with a vector gives zeros.

        Args:
            texts: Strings, or lists of tokens or item ids: any iterable, or a pandas or Arrow column. A single string
                gives one vector instead of a matrix.
            normalize: Normalize each result to unit length.
        """
        is_single_text = isinstance(texts, str)
        means = text_embedding.embed_texts(self, [texts] if is_single_text else texts)
        means = means[0] if is_single_text else means
        return normalize_rows(means) if normalize else means

    def to_arrow(self) -> pa.Table:
        """A table with the columns of a run's `vectors/` directory: `id`, `word`, `count` and `vector`."""
        blocks = [to_lists(block) for _, block in self.iter_blocks()]
        columns = build_key_columns(0, self.keys, self.counts)
        return pa.table(columns | {"vector": pa.chunked_array(blocks, pa.list_(pa.float32()))})

    def to_pandas(self) -> Any:
        """`to_arrow` as a pandas DataFrame. Each `vector` is a NumPy array."""
        return self.to_arrow().to_pandas()

    def to_spark(self, spark: Any) -> Any:
        """`to_arrow` as a Spark DataFrame. It passes through the driver, so read a large run's `vectors/` instead.

        Args:
            spark: A `SparkSession`.
        """
        if not hasattr(spark, "createDataFrame"):
            raise InvalidArgumentError.from_value("spark", "a SparkSession", spark)
        return spark.createDataFrame(self.to_arrow())
