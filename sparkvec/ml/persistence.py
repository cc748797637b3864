"""Saving and loading in MLlib's layout, through Spark: `metadata/`, and for a model `data/`.

A model that has them also saves `subword_vectors/`, `output_vectors/` and `phrases/`.
"""

from typing import Any, override

import pyarrow as pa
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter
from pyspark.sql import is_remote
lazy from pyspark.ml.connect.readwrite import RemoteMLWriter

from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Float32Array
from sparkvec.run_directory.manifest import Json
from sparkvec.storage.uris import redact_secrets
from sparkvec.vectors import Vectors
from sparkvec.vectors.subwords import SubwordTable

_NGRAM_SETTING_NAMES = ("min_ngram", "max_ngram", "bucket_count")


class ParamsWriter(DefaultParamsWriter):
    instance: Any

    @override
    def _handleOverwrite(self, path: str) -> None:
        if is_remote():
            RemoteMLWriter.handleOverwrite(path, True)
        else:
            super()._handleOverwrite(path)

    def _save_metadata(self, path: str, extra_metadata: Json) -> None:
        instance = self.instance
        values = {param.name: instance.getOrDefault(param) for param in instance.params if instance.isSet(param)}
        if isinstance(values.get("init"), str):
            values["init"] = redact_secrets(values["init"])
        self.saveMetadata(instance, path, self.sparkSession, extra_metadata, values)

    @override
    def saveImpl(self, path: str) -> None:
        self._save_metadata(path, {})


class ModelWriter(ParamsWriter):
    @override
    def saveImpl(self, path: str) -> None:
        model = self.instance
        spark = self.sparkSession
        metadata = {"settings": model.vectors.settings}
        model._create_vector_rows(spark).write.parquet(f"{path}/data")
        if subwords := model.vectors.subwords:
            metadata["subwords"] = {name: int(getattr(subwords, name)) for name in _NGRAM_SETTING_NAMES}
            model._create_subword_rows(spark).write.parquet(f"{path}/subword_vectors")
        if output_vectors := model.vectors.output_vectors:
            metadata["output_settings"] = output_vectors.settings
            type(model)(output_vectors)._create_vector_rows(spark).write.parquet(f"{path}/output_vectors")
        if phrases := model.vectors.phrases:
            metadata["phrase_count"] = len(phrases)
            spark.createDataFrame(phrases).write.parquet(f"{path}/phrases")
        self._save_metadata(path, metadata)  # last, so that an interrupted save cannot be loaded


def _to_matrix(table: pa.Table, dim: int) -> Float32Array:
    return to_numpy(table["vector"].cast(pa.large_list(pa.float32())).combine_chunks().flatten()).reshape(-1, dim)


class ModelReader(DefaultParamsReader[Any]):
    """Also reads a model that MLlib saved."""

    def _read_table(self, path: str) -> pa.Table:
        return self.sparkSession.read.parquet(path).toArrow()

    def _read_vectors(self, path: str, metadata: Json) -> Vectors:
        table = self._read_table(f"{path}/data")
        counts = subwords = phrases = output_vectors = None
        if "id" in table.column_names:  # MLlib saves neither ids nor counts
            table = table.sort_by("id")
            counts = None if table["count"].null_count else to_numpy(table["count"])
        keys = table["word"].combine_chunks()
        dim = len(table["vector"][0])
        if ngram_settings := metadata.get("subwords"):
            rows = self._read_table(f"{path}/subword_vectors").sort_by("bucket")
            subwords = SubwordTable(to_numpy(rows["bucket"]), _to_matrix(rows, dim), **ngram_settings)
        if "phrase_count" in metadata:
            phrases = self._read_table(f"{path}/phrases")
        if "output_settings" in metadata:
            output_matrix = _to_matrix(self._read_table(f"{path}/output_vectors").sort_by("id"), dim)
            output_vectors = Vectors(keys, output_matrix, counts, metadata["output_settings"])
        matrix = _to_matrix(table, dim)
        return Vectors(keys, matrix, counts, metadata.get("settings"), subwords, output_vectors, phrases)

    @override
    def load(self, path: str) -> Any:
        metadata = self.loadMetadata(path, self.sparkSession)
        model = self.cls(self._read_vectors(path, metadata))._resetUid(metadata["uid"])  # type: ignore[call-arg, attr-defined]
        self.getAndSetParams(model, metadata)
        return model
