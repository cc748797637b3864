"""Recognizing the inputs of an earlier version's run, whose fingerprints its manifest alone cannot convert."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkvec.backends.selection import BackendSelector
from sparkvec.corpus.sources.arguments import CorpusSource, ScannedSource, compute_table_fingerprint
from sparkvec.corpus.sources.files import FileSource
from sparkvec.corpus.sources.fingerprint import hash_value
from sparkvec.corpus.sources.listing import list_input_files
from sparkvec.corpus.sources.table_formats import FileEntry
from sparkvec.corpus.vocabulary.building import look_up_counts
from sparkvec.corpus.vocabulary.dictionaries import Dictionaries
from sparkvec.corpus.vocabulary.file import read_vocabulary
from sparkvec.numerics.arrow_conversion import to_numpy
from sparkvec.run_directory.migration import FORMAT_1_FINGERPRINT_PREFIX
from sparkvec.run_directory.reader import RunReader
lazy from sparkvec.corpus.events.migration import sort_ties_by_item


def _compute_format_1_fingerprint(files: Sequence[FileEntry]) -> str:
    return hash_value([(path.name, info.size, info.mtime_ns) for path, info in files])


@dataclass(frozen=True)
class FingerprintMigration:
    run: RunReader  # the output directory
    source: CorpusSource
    init: str | None
    overwrite: bool
    backends: BackendSelector

    def matches_fingerprint(self, name: str, stored_fingerprint: str) -> bool:
        """Whether the cache key entry `name` holds an earlier version's fingerprint of this command's input.

        Those fingerprints are weaker, so a command that replaces a finished result does not rely on them.
        """
        digest = stored_fingerprint.removeprefix(FORMAT_1_FINGERPRINT_PREFIX)
        replaces_vectors = self.overwrite and "vectors" in self.run.stages and not self.run.manifest.pending
        if replaces_vectors or isinstance(self.source, RunReader):
            return False
        if digest == stored_fingerprint:
            return name == "corpus_fingerprint" and digest == self._compute_item_order_fingerprint()
        if name == "init_fingerprint":
            return digest == _compute_format_1_fingerprint(list_input_files([str(self.init)]))
        if isinstance(self.source, FileSource):
            return digest == _compute_format_1_fingerprint(self.source.files)
        return self._has_stored_vocabulary(self.source)

    def _compute_item_order_fingerprint(self) -> str | None:
        """Version 0.2.0's fingerprint of a table that has tied events; None for any other source."""
        partitions = self.source.partitions if isinstance(self.source, ScannedSource) else []
        if not any(partition.ties_file for partition in partitions):
            return None
        backend = self.backends.select_backend()
        sorted_partitions = backend.map_tasks(sort_ties_by_item, [(partition,) for partition in partitions])
        return compute_table_fingerprint(sorted_partitions, backend)

    def _has_stored_vocabulary(self, source: ScannedSource) -> bool:
        """A table's format 1 fingerprint depends on how Spark partitioned it, so the word counts are compared."""
        pending = self.run.manifest.pending
        record = (pending and pending.stages.get("vocab")) or self.run.stages.get("vocab")
        token_count = sum(partition.token_count for partition in source.partitions)
        if not record or record.metadata["token_count"] != token_count:
            return False
        count_files = [partition.counts_file for partition in source.partitions]
        counts = Dictionaries(count_files, self.backends.select_backend()).sum_counts(1)
        vocabulary = read_vocabulary(record.list_files(self.run.root, "vocab"))
        return bool((look_up_counts(counts, vocabulary["word"]) == to_numpy(vocabulary["count"])).all())
