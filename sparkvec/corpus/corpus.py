"""The corpus's stages. Each is built only when it is requested and no finished one matches."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from sparkvec.backends.machine import release_memory
from sparkvec.backends.protocol import Backend
from sparkvec.config import Settings
from sparkvec.corpus.accounting import TokenizedPartition
from sparkvec.corpus.encoding import Shard
from sparkvec.corpus.scan import scan_files, unify_word_types
from sparkvec.corpus.sources.arguments import CorpusSource, ScannedSource
from sparkvec.corpus.sources.files import FileSource
from sparkvec.corpus.vocabulary.building import build_vocabulary, encode_corpus, look_up_counts
from sparkvec.corpus.vocabulary.dictionaries import Dictionaries
from sparkvec.corpus.vocabulary.file import read_vocabulary, read_vocabulary_size, write_vocabulary
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Int64Array
from sparkvec.run_directory.manifest import Json, assign_part_names
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.writer import RunWriter
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.corpus.holdout import split_holdout
lazy from sparkvec.corpus.phrases.detection import detect_phrases
lazy from sparkvec.corpus.phrases.joining import write_phrases

log = logging.getLogger(__name__)


class StageResult(NamedTuple):
    files: list[StoragePath]
    metadata: Json


@dataclass(frozen=True)
class DerivedStage:
    """A stage that a model computes from the corpus. Its Parquet files use the vocabulary's ids."""

    name: str
    setting_names: tuple[str, ...]  # that it depends on, besides the corpus's
    build: Callable[[Corpus], StageResult]


class Corpus:
    def __init__(
        self,
        source: CorpusSource,
        settings: Settings,
        backend: Backend,
        writer: RunWriter,
        pretrained_counts: pa.Table | None,
        pretrained_phrases: pa.Table | None,
    ) -> None:
        self.settings, self.writer = settings, writer
        self._source, self._backend, self._pretrained_counts = source, backend, pretrained_counts
        self._pretrained_phrases = pretrained_phrases
        self._partitions: list[TokenizedPartition] | None = None
        self._dictionaries: Dictionaries | None = None
        self._counts: Int64Array | None = None
        self.stage_seconds: dict[str, float] = {}

    @cached_property
    def backend(self) -> Backend:
        """The backend, started, and verified to reach the run directory."""
        self._backend.check_shared_storage(self.writer.allocate_job_directory(), self.writer.root)
        return self._backend

    @contextmanager
    def _time_stage(self, name: str) -> Iterator[Backend]:
        backend, start_time = self.backend, time.perf_counter()
        yield backend.limit_memory(self.settings.max_memory_bytes)
        release_memory()
        self.stage_seconds[name] = time.perf_counter() - start_time

    def find_cached_stage(self, stage_name: str) -> StageResult | None:
        """A finished stage of this run, or of the run that replaces the corpus as input."""
        writer, source = self.writer, self._source
        if stage_name in writer.stages:
            return StageResult(writer.list_files(stage_name), writer.stages[stage_name].metadata)
        record = source.stages.get(stage_name) if isinstance(source, RunReader) else None
        if isinstance(source, RunReader) and record and record.cache_key == writer.specs[stage_name].cache_key:
            return StageResult(source.list_files(stage_name), record.metadata)
        return None

    def _get_finished_stage(self, stage_name: str) -> StageResult:
        result = self.find_cached_stage(stage_name)
        assert result
        return result

    def _commit_vocabulary(self, vocabulary: pa.Table, other_files: dict[str, StoragePath], metadata: Json) -> None:
        file = write_vocabulary(self.writer.allocate_job_directory(), vocabulary)
        self.writer.commit_stage("vocab", assign_part_names("vocab", [file]) | other_files, **metadata)
        self._counts = None

    def _transform_partitions(
        self, partitions: list[TokenizedPartition], backend: Backend
    ) -> tuple[list[TokenizedPartition], dict[str, StoragePath]]:
        """Apply `holdout` or `phrases`. Also returns their files, which belong to the vocabulary's stage."""
        settings, job_directory = self.settings, self.writer.allocate_job_directory()
        output_directory = self.writer.allocate_job_directory()
        if settings.holdout:
            partitions, files = split_holdout(partitions, settings.holdout, backend, job_directory, output_directory)
            return partitions, assign_part_names("holdout", files)
        if settings.phrases:
            partitions, phrases = detect_phrases(partitions, settings, backend, job_directory, self._pretrained_phrases)
            return partitions, assign_part_names("phrases", [write_phrases(output_directory, phrases)])
        return partitions, {}

    def scan_input(self) -> list[TokenizedPartition]:
        """Scan the input, and commit its vocabulary. A cached vocabulary is never combined with a new scan."""
        writer, source = self.writer, self._source
        if self._partitions is not None:
            return self._partitions
        if isinstance(source, RunReader):
            raise SparkvecError(
                f"{source.root} does not hold the encoded corpus that this run needs. Pass the raw corpus as CORPUS, "
                "or a directory that `sparkvec vocab` or `sparkvec cooccur` wrote."
            )
        with self._time_stage("count") as backend:
            if isinstance(source, ScannedSource):
                result = source.result
            else:
                result = scan_files(source, self.settings, backend, writer.allocate_job_directory())
            pretrained_counts = self._pretrained_counts
            requires_text = pretrained_counts is not None and pretrained_counts["word"].type != pa.int64()
            partitions = unify_word_types(result, backend, requires_text).partitions
            if not any(partition.token_count for partition in partitions):
                raise SparkvecError(f"The corpus is empty: it has 0 tokens, with {result.describe_rows()}.")
            log.log(
                logging.WARNING if result.skipped.total() > result.row_count / 2 else logging.INFO,
                "Counted the input: %s",
                result.describe_rows(),
            )
            partitions, other_files = self._transform_partitions(partitions, backend)
            token_count = sum(partition.token_count for partition in partitions)
            self._dictionaries = Dictionaries([partition.counts_file for partition in partitions], backend)
            release_memory()
            vocabulary = build_vocabulary(partitions, self._dictionaries, self.settings, pretrained_counts)
            self._check_cached_vocabulary(vocabulary)
            counts = self._subtract_pretrained_counts(vocabulary)
            dropped_token_count = token_count - int(counts.sum())
            metadata = {
                "token_count": token_count,
                "dropped_token_count": dropped_token_count,
                "rows": result.summarize_rows(),
                "is_accumulated": pretrained_counts is not None,
                "is_corpus_directory": isinstance(source, FileSource) and source.is_output_directory,
            }
            self._commit_vocabulary(vocabulary, other_files, metadata)
            self._counts = counts
            del vocabulary
        log.info(
            "Counted %s tokens, and kept %s words; min_count and max_vocab dropped %s tokens",
            *(f"{count:,}" for count in (token_count, len(counts), dropped_token_count)),
        )
        self._partitions = partitions
        return partitions

    def _subtract_pretrained_counts(self, vocabulary: pa.Table) -> Int64Array:
        counts: Int64Array = to_numpy(vocabulary["count"])
        if self._pretrained_counts is None:
            return counts
        return counts - look_up_counts(self._pretrained_counts, vocabulary["word"])

    def _check_cached_vocabulary(self, vocabulary: pa.Table) -> None:
        """A fingerprint only samples a large corpus, so an edit can go unnoticed until the corpus is counted again."""
        derived_stage_names = self.writer.published_stages.keys() - {"vocab", "corpus", "vectors"}
        if derived_stage_names and "vocab" in self.writer.stages:
            cached_vocabulary = self.read_vocabulary().select(vocabulary.column_names).cast(vocabulary.schema)
            if not cached_vocabulary.equals(vocabulary):
                raise SparkvecError(
                    f"The corpus has changed since {self.writer.root} was counted, but its files' sizes and "
                    "modification times have not. Touch the files, or choose another --out."
                )

    def _get_vocabulary_files(self) -> list[StoragePath]:
        if not self.find_cached_stage("vocab"):
            self.scan_input()
        if "vocab" not in self.writer.stages:  # every run directory has its own copy
            assert isinstance(self._source, RunReader)
            files, metadata = self._get_finished_stage("vocab")
            vocabulary = read_vocabulary(files)
            other_files: dict[str, StoragePath] = {}
            for directory in ("holdout", "phrases"):
                other_files |= self.writer.copy_files(directory, self._source.list_files("vocab", directory))
            self._commit_vocabulary(vocabulary, other_files, metadata | {"is_corpus_directory": False})
        return self.writer.list_files("vocab")

    def read_vocabulary(self) -> pa.Table:
        """Call this after the stages that may scan the input. Text is `large_string`, since it may exceed 2 GiB."""
        vocabulary = read_vocabulary(self._get_vocabulary_files())
        words = vocabulary["word"]
        return vocabulary if words.type == pa.int64() else vocabulary.set_column(1, "word", words.cast("large_string"))

    def read_accumulated_counts(self) -> Int64Array:
        """Each word's count in the vocabulary, which after a warm start includes the earlier runs."""
        return to_numpy(read_vocabulary(self._get_vocabulary_files(), column_names=["count"])["count"])

    def read_counts(self) -> Int64Array:
        """Each word's count in this corpus. After a warm start, the vocabulary's also includes the earlier runs.

        Every call returns the same array, which must not be modified.
        """
        files = self._get_vocabulary_files()
        if self._counts is None:
            if self.writer.stages["vocab"].metadata.get("is_accumulated"):
                self._counts = self._subtract_pretrained_counts(read_vocabulary(files))
            else:
                self._counts = self.read_accumulated_counts()
            release_memory()
        return self._counts

    def get_shards(self) -> list[Shard]:
        if not self.find_cached_stage("corpus"):
            writer, partitions = self.writer, self.scan_input()
            assert self._dictionaries
            with self._time_stage("encode"):
                shards, pair_count = encode_corpus(
                    partitions, self._dictionaries, writer.list_files("vocab"), writer.allocate_job_directory()
                )
                files = assign_part_names("corpus", [shard.file for shard in shards], ".blocks")
                block_counts = [shard.block_count for shard in shards]
                writer.commit_stage("corpus", files, block_counts=block_counts, adjacent_pair_count=pair_count)
            writer.delete_unreferenced_files()
        shard_files, metadata = self._get_finished_stage("corpus")
        return list(map(Shard, shard_files, metadata["block_counts"], strict=True))

    def get_trainable_shards(self) -> list[Shard]:
        shards, vocabulary_size = self.get_shards(), read_vocabulary_size(self._get_vocabulary_files())
        if vocabulary_size < 2 or not self._get_finished_stage("corpus").metadata["adjacent_pair_count"]:
            raise SparkvecError(
                f"No training pairs: the corpus has {self._get_finished_stage('vocab').metadata['token_count']:,} "
                f"tokens, {vocabulary_size:,} word(s) at min_count = {self.settings.min_count}, and no row that holds "
                "two of them. Put a sentence or a session in each row (--group-by does so for events), or lower "
                "--min-count."
            )
        return shards

    def prepare_input(self) -> None:
        """Build what a model or a derived stage reads: the encoded corpus, or a scanned table of counts."""
        if "corpus" in self.writer.specs:
            self.get_trainable_shards()
        else:
            self.scan_input()

    def get_or_build_stage(self, stage: DerivedStage) -> StageResult:
        if not self.find_cached_stage(stage.name):
            self.prepare_input()
            with self._time_stage(stage.name):
                files, metadata = stage.build(self)
                self.writer.commit_stage(stage.name, assign_part_names(stage.name, files), **metadata)
            self.writer.delete_unreferenced_files()
        return self._get_finished_stage(stage.name)
