"""A model as one file that all the tasks of a host memory-map, and the tasks that apply and export it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkvec.corpus.tokenizer import Tokenizer
from sparkvec.numerics.arrow_conversion import to_arrow, to_keys, to_lists
from sparkvec.numerics.layout import Float32Array
from sparkvec.search.key_variants import KeyVariants, has_item_keys
from sparkvec.search.lazy_matrix import RowSource, partition_rows
from sparkvec.storage.array_file import ArrayFileReader, write_arrays
from sparkvec.storage.local_copy import get_local_copy
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors import Vectors
from sparkvec.vectors.io.parquet_columns import build_key_columns
from sparkvec.vectors.subwords import SubwordTable
lazy from sparkvec.numerics.key_index import KeyIndex
lazy from sparkvec.vectors.pooling import compute_sequence_means

VALUES_PER_BATCH = 1 << 21


class StagedModel(NamedTuple):
    file: StoragePath
    tokenizer: Tokenizer
    has_integer_keys: bool
    has_item_keys: bool
    ngram_settings: tuple[int, int, int] | None  # `min_ngram`, `max_ngram` and `bucket_count` of a subword model


def stage_model(vectors: Vectors, directory: StoragePath) -> StagedModel:
    """Write `vectors`, the index of its keys and its subword table to a new file in `directory`."""
    arrays: dict[str, Any] = {"matrix": vectors.row_source, **KeyIndex.from_keys(vectors.keys)._asdict()}
    ngram_settings = None
    if vectors.counts is not None:
        arrays["counts"] = vectors.counts
    if subwords := vectors.subwords:
        arrays |= {"buckets": subwords.buckets, "subword_matrix": subwords.row_source}
        ngram_settings = (subwords.min_ngram, subwords.max_ngram, subwords.bucket_count)
    # In descending order of element size, every array is aligned in the file.
    file = write_arrays(directory, sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize))
    tokenizer = Tokenizer.from_settings(vectors.settings, vectors.phrases)
    has_integer_keys = pa.types.is_integer(vectors.keys.type)
    return StagedModel(file, tokenizer, has_integer_keys, has_item_keys(vectors.keys, vectors.settings), ngram_settings)


def list_row_batches(matrix: RowSource) -> list[slice]:
    return partition_rows(matrix, VALUES_PER_BATCH)


def _read_keys(model: StagedModel, reader: ArrayFileReader, rows: slice) -> pa.Array:
    offsets = reader.read_array("key_offsets", slice(rows.start, rows.stop + 1))
    data = reader.read_array("key_bytes", slice(int(offsets[0]), int(offsets[-1])))
    if model.has_integer_keys:
        return to_arrow(data.view(np.int64))
    buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers).cast(pa.string())


def iter_vector_batches(model: StagedModel, row_batches: Iterator[slice]) -> Iterator[pa.RecordBatch]:
    """The columns `id`, `word`, `count` and `vector` of each range of rows."""
    with ArrayFileReader(model.file) as reader:
        for rows in row_batches:
            counts = reader.read_array("counts", rows) if "counts" in reader.names else None
            columns = build_key_columns(rows.start, _read_keys(model, reader, rows), counts)
            yield pa.record_batch(columns | {"vector": to_lists(reader.read_array("matrix", rows))})


def iter_subword_batches(model: StagedModel, row_batches: Iterator[slice]) -> Iterator[pa.RecordBatch]:
    """The columns `bucket` and `vector` of each range of the subword table's rows."""
    with ArrayFileReader(model.file) as reader:
        for rows in row_batches:
            buckets = to_arrow(reader.read_array("buckets", rows).astype(np.int32))
            yield pa.record_batch({"bucket": buckets, "vector": to_lists(reader.read_array("subword_matrix", rows))})


@lru_cache(maxsize=8)
def _map_arrays(file: StoragePath, host_directory: str) -> dict[str, NDArray[Any]]:
    with ArrayFileReader(get_local_copy(file, host_directory)) as reader:
        return {name: reader.map_array(name) for name in reader.names}


@lru_cache(maxsize=8)
def _map_key_variants(file: StoragePath, host_directory: str, parses_text_ids: bool) -> KeyVariants:
    arrays = _map_arrays(file, host_directory)
    buffers = [None, pa.py_buffer(arrays["key_offsets"]), pa.py_buffer(arrays["key_bytes"])]
    return KeyVariants(pa.Array.from_buffers(pa.large_string(), len(arrays["matrix"]), buffers), parses_text_ids)


def _to_dense_vectors(matrix: Float32Array) -> pa.Array:
    """The layout of `VectorUDT.sqlType()`. Spark's `array_to_vector` would take longer than computing the means."""
    row_count = len(matrix)
    fields = {
        "type": to_arrow(np.ones(row_count, np.int8)),  # dense
        "size": pa.nulls(row_count, pa.int32()),
        "indices": pa.nulls(row_count, pa.list_(pa.int32())),
        "values": to_lists(matrix.astype(np.float64)),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def compute_mean_vectors(model: StagedModel, sequences: pa.Array, host_directory: str) -> pa.Array:
    """The mean vector of each sequence's words. A word that has no vector, even from its n-grams, is skipped.

    Args:
        model: The result of `stage_model`.
        sequences: Text, or arrays of keys.
        host_directory: Where the tasks of this host keep their one copy of a model that is on remote storage.
    """
    arrays = _map_arrays(model.file, host_directory)
    words, word_ids, offsets = model.tokenizer(sequences)
    matrix = arrays["matrix"]
    index = KeyIndex(*(arrays[name] for name in KeyIndex._fields))
    rows = index.find_rows(words)
    if not model.has_integer_keys and len(unknown_ids := np.flatnonzero(rows < 0)):
        variants = _map_key_variants(model.file, host_directory, model.has_item_keys)
        unknown_words = words.take(to_arrow(unknown_ids)).to_pylist()
        rows[unknown_ids] = variants.find_rows(unknown_words, lambda keys: index.find_rows(to_keys(keys)).astype(int))
    unseen_vectors = np.empty((0, matrix.shape[1]), np.float32)
    if model.ngram_settings:
        unseen_ids = np.flatnonzero(rows < 0)
        subwords = SubwordTable(arrays["buckets"], arrays["subword_matrix"], *model.ngram_settings)
        unseen_vectors = subwords.compute_vectors(words.take(to_arrow(unseen_ids)))
        rows[unseen_ids] = np.where(unseen_vectors.any(axis=1), len(matrix) + np.arange(len(unseen_ids)), -1)
    return _to_dense_vectors(compute_sequence_means(matrix, unseen_vectors, rows.take(word_ids), offsets))
