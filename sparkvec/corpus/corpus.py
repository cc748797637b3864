"""The corpus's stages. Each is built only when it is requested and no finished one matches."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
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
from sparkvec.corpus.vocabulary.building import build_vocabulary, check_id_spellings, encode_corpus, look_up_counts
from sparkvec.corpus.vocabulary.dictionaries import Dictionaries
from sparkvec.corpus.vocabulary.file import read_vocabulary, read_vocabulary_size, write_vocabulary
from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.numerics.layout import Int64Array
from sparkvec.run_directory.manifest import StageMetadata, assign_part_names
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.writer import RunWriter, copy_files
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.corpus.holdout import split_holdout
lazy from sparkvec.corpus.phrases.detection import detect_phrases
lazy from sparkvec.corpus.phrases.joining import write_phrases
lazy from sparkvec.corpus.sequence_filter import (
    ORDERED_REPEAT_SPAN,
    UNLIMITED,
    FilterResult,
    SequenceFilter,
    filter_sequences,
)

log = logging.getLogger(__name__)


class StageResult(NamedTuple):
    files: list[StoragePath]
    metadata: StageMetadata


@dataclass(frozen=True)
class DerivedStage:
    """A stage that a model computes from the corpus. Its Parquet files use the vocabulary's ids."""

    name: str
    setting_names: tuple[str, ...]  # that it depends on, besides the corpus's
    build: Callable[[Corpus], StageResult]


def read_vocabulary_table(files: Sequence[StoragePath]) -> pa.Table:
    """The whole vocabulary. Text is `large_string`, since it may exceed 2 GiB."""
    vocabulary = read_vocabulary(files)
    words = vocabulary["word"]
    return vocabulary if words.type == pa.int64() else vocabulary.set_column(1, "word", words.cast("large_string"))


def _subtract_counts(vocabulary: pa.Table, pretrained_counts: pa.Table | None) -> Int64Array:
    counts: Int64Array = to_numpy(vocabulary["count"])
    return counts if pretrained_counts is None else counts - look_up_counts(pretrained_counts, vocabulary["word"])


def read_corpus_counts(vocabulary_stage: StageResult, pretrained_counts: pa.Table | None) -> Int64Array:
    """Each word's count in the corpus alone. After a warm start, the vocabulary's also includes the earlier runs."""
    files, metadata = vocabulary_stage
    if metadata.get("is_accumulated"):
        return _subtract_counts(read_vocabulary(files), pretrained_counts)
    return to_numpy(read_vocabulary(files, column_names=["count"])["count"])


@dataclass
class Corpus:
    _source: CorpusSource
    settings: Settings
    _backend: Backend
    writer: RunWriter
    _pretrained_counts: pa.Table | None
    _pretrained_phrases: pa.Table | None
    stage_seconds: dict[str, float] = field(default_factory=dict, init=False)
    _partitions: list[TokenizedPartition] | None = field(default=None, init=False)
    _dictionaries: Dictionaries | None = field(default=None, init=False)
    _counts: Int64Array | None = field(default=None, init=False)

    @cached_property
    def backend(self) -> Backend:
        """The backend, started, and verified to reach the run directory."""
        self._backend.check_shared_storage(self.writer.allocate_job_directory(), self.writer.root)
        return self._backend

    @contextmanager
    def _time_stage(self, name: str) -> Iterator[Backend]:
        backend = self.backend  # its start is not part of the stage
        start_time = time.perf_counter()
        yield backend.limit_memory(self.settings.max_memory_bytes)
        release_memory()
        self.stage_seconds[name] = time.perf_counter() - start_time

    def find_cached_stage(self, stage_name: str) -> StageResult | None:
        """A finished stage of this run, or of the run that replaces the corpus as input."""
        if stage_name in self.writer.stages:
            return StageResult(self.writer.list_files(stage_name), self.writer.stages[stage_name].metadata)
        if isinstance(self._source, RunReader) and (record := self._source.stages.get(stage_name)):
            is_reusable = record.cache_key == self.writer.specs[stage_name].cache_key
            return StageResult(self._source.list_files(stage_name), record.metadata) if is_reusable else None
        return None

    def _get_finished_stage(self, stage_name: str) -> StageResult:
        result = self.find_cached_stage(stage_name)
        assert result
        return result

    def _commit_vocabulary(
        self, vocabulary: pa.Table, other_files: dict[str, StoragePath], metadata: StageMetadata
    ) -> None:
        file = write_vocabulary(self.writer.allocate_job_directory(), vocabulary)
        self.writer.commit_stage("vocab", assign_part_names("vocab", [file]) | other_files, metadata)
        self._counts = None

    def _transform_partitions(
        self, partitions: list[TokenizedPartition], backend: Backend
    ) -> tuple[list[TokenizedPartition], dict[str, StoragePath]]:
        """Apply `holdout` or `phrases`. Also returns their files, which belong to the vocabulary's stage."""
        settings = self.settings
        job_directory = self.writer.allocate_job_directory()
        output_directory = self.writer.allocate_job_directory()
        if settings.holdout:
            partitions, files = split_holdout(partitions, settings.holdout, backend, job_directory, output_directory)
            return partitions, assign_part_names("holdout", files)
        if settings.phrases:
            partitions, phrases = detect_phrases(partitions, settings, backend, job_directory, self._pretrained_phrases)
            return partitions, assign_part_names("phrases", [write_phrases(output_directory, phrases)])
        return partitions, {}

    def _filter_partitions(self, partitions: list[TokenizedPartition], backend: Backend) -> FilterResult:
        """Apply `max_repeats` and `skip_singletons`."""
        settings = self.settings
        span = UNLIMITED if settings.group_by and not settings.order_by else ORDERED_REPEAT_SPAN
        rules = SequenceFilter(settings.max_repeats or UNLIMITED, span, settings.skip_singletons)
        result = filter_sequences(partitions, rules, backend, self.writer.allocate_job_directory())
        if not any(partition.token_count for partition in result.partitions):
            raise SparkvecError(
                "No training pairs: no sequence holds two different items. Put a session in each row (--group-by does "
                "so for events), raise any --session-gap, or lower any --holdout."
            )
        if result.repeat_count or result.singleton_count:
            counts = (f"{result.repeat_count:,}", f"{result.singleton_count:,}")
            log.info("Dropped %s tokens beyond max_repeats, and %s in sequences of a single item", *counts)
        return result

    def scan_input(self) -> list[TokenizedPartition]:
        """Scan the input, and commit its vocabulary. A cached vocabulary is never combined with a new scan."""
        source = self._source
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
                result = scan_files(source, self.settings, backend, self.writer.allocate_job_directory())
            pretrained_counts = self._pretrained_counts
            requires_text = pretrained_counts is not None and pretrained_counts["word"].type != pa.int64()
            partitions = unify_word_types(result, backend, requires_text).partitions
            if not any(partition.token_count for partition in partitions):
                raise SparkvecError(f"The corpus is empty: it has 0 tokens, with {result.describe_rows()}.")
            log_level = logging.WARNING if result.skipped.total() > result.row_count / 2 else logging.INFO
            log.log(log_level, "Counted the input: %s", result.describe_rows())
            partitions, other_files = self._transform_partitions(partitions, backend)
            repeat_count = singleton_count = 0
            if self.settings.max_repeats or self.settings.skip_singletons:
                partitions, repeat_count, singleton_count = self._filter_partitions(partitions, backend)
            token_count = sum(partition.token_count for partition in partitions)
            self._dictionaries = Dictionaries([partition.counts_file for partition in partitions], backend)
            release_memory()
            vocabulary = build_vocabulary(partitions, self._dictionaries, self.settings, pretrained_counts)
            self._check_cached_vocabulary(vocabulary)
            if pretrained_counts is not None and self.settings.preset == "items":
                check_id_spellings(vocabulary["word"], pretrained_counts["word"])
            counts = _subtract_counts(vocabulary, pretrained_counts)
            dropped_token_count = token_count - int(counts.sum())
            metadata: StageMetadata = {
                "token_count": token_count,
                "dropped_token_count": dropped_token_count,
                "repeated_token_count": repeat_count,
                "singleton_token_count": singleton_count,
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
                source_files = self._source.list_files("vocab", directory)
                other_files |= copy_files(directory, source_files, self.writer.allocate_job_directory())
            self._commit_vocabulary(vocabulary, other_files, metadata | {"is_corpus_directory": False})
        return self.writer.list_files("vocab")

    def read_vocabulary(self) -> pa.Table:
        """Call this after the stages that may scan the input."""
        return read_vocabulary_table(self._get_vocabulary_files())

    def read_accumulated_counts(self) -> Int64Array:
        """Each word's count in the vocabulary, which after a warm start includes the earlier runs."""
        return to_numpy(read_vocabulary(self._get_vocabulary_files(), column_names=["count"])["count"])

    def read_counts(self) -> Int64Array:
        """See `read_corpus_counts`. Every call returns the same array, which must not be modified."""
        self._get_vocabulary_files()
        if self._counts is None:
            self._counts = read_corpus_counts(self._get_finished_stage("vocab"), self._pretrained_counts)
            release_memory()
        return self._counts

    def get_shards(self) -> list[Shard]:
        if not self.find_cached_stage("corpus"):
            writer = self.writer
            partitions = self.scan_input()
            assert self._dictionaries
            with self._time_stage("encode"):
                shards, pair_count = encode_corpus(
                    partitions, self._dictionaries, writer.list_files("vocab"), writer.allocate_job_directory()
                )
                files = assign_part_names("corpus", [shard.file for shard in shards], ".blocks")
                block_counts = [shard.block_count for shard in shards]
                writer.commit_stage("corpus", files, {"block_counts": block_counts, "adjacent_pair_count": pair_count})
            writer.delete_unreferenced_files()
        shard_files, metadata = self._get_finished_stage("corpus")
        return list(map(Shard, shard_files, metadata["block_counts"], strict=True))

    def get_trainable_shards(self) -> list[Shard]:
        shards = self.get_shards()
        vocabulary_size = read_vocabulary_size(self._get_vocabulary_files())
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
                self.writer.commit_stage(stage.name, assign_part_names(stage.name, files), metadata)
            self.writer.delete_unreferenced_files()
        return self._get_finished_stage(stage.name)
