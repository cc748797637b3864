"""Accounting for every input row: it is read, or skipped for a named reason."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from sparkvec.storage.paths import StoragePath


class TokenizedPartition(NamedTuple):
    """Token ids into the partition's own dictionary, with `END_OF_SEQUENCE_ID` after each sequence."""

    token_ids_file: StoragePath
    counts_file: StoragePath  # the dictionary: `word` and `count`
    token_count: int
    unique_word_count: int
    weights_file: StoragePath | None = None  # of the rows, in a table of counts
    has_integer_words: bool = False
    sequence_count: int = 0  # sequence ends that directly follow a token
    # A line of text may span partitions. Each id is a token or a sequence end.
    has_ids: bool = False
    starts_with_token: bool = False
    ends_with_token: bool = False
    # Of an event log. See `events/ties.py`.
    ties_file: StoragePath | None = None  # None if no token is tied, or without `order_by`
    is_unordered: bool = False  # whether the events of each sequence are all tied


@dataclass
class ScanResult:
    partitions: list[TokenizedPartition] = field(default_factory=list)
    row_count: int = 0  # read or skipped
    skipped: Counter[str] = field(default_factory=Counter)

    @classmethod
    def concatenate(cls, results: Iterable[Self]) -> Self:
        total = cls()
        for result in results:
            total.partitions += result.partitions
            total.row_count += result.row_count
            total.skipped += result.skipped
        return total

    def skip_rows(self, reason: str, row_count: int = 1) -> None:
        """Record rows that `row_count` does not include yet."""
        self.row_count += row_count
        self.skipped[reason] += row_count

    def count_empty_rows(self) -> Self:
        """Where each row is a sequence, record those that gave no token as skipped."""
        sequence_count = 0
        follows_token = False
        for partition in self.partitions:
            if partition.has_ids:
                sequence_count += partition.sequence_count
                if follows_token and not partition.starts_with_token:  # its first id ends an earlier sequence
                    sequence_count += 1
                follows_token = partition.ends_with_token
        self.skipped["empty"] += self.row_count - self.skipped.total() - sequence_count
        return self

    def summarize_rows(self) -> dict[str, Any]:
        """The `rows` of metrics.json."""
        return {"read": self.row_count - self.skipped.total(), "skipped": dict(sorted((+self.skipped).items()))}

    def describe_rows(self) -> str:
        rows = self.summarize_rows()
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in rows["skipped"].items())
        return f"{rows['read']:,} rows read, {self.skipped.total():,} skipped" + (f" ({reasons})" if reasons else "")
