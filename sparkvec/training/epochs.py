"""The result of an epoch, and the interface through which the round loop has it scored."""

from dataclasses import dataclass
from typing import Protocol

from sparkvec.run_directory.manifest import Json
from sparkvec.vectors import Vectors

type DatasetScores = dict[str, dict[str, float | None]]  # by data set, then by metric


@dataclass(frozen=True)
class EpochResult:
    """What the `callback` of `train` receives.

    Attributes:
        epoch: The number of the epoch that has ended, from 1.
        epoch_count: The number of the last epoch.
        loss: The epoch's mean loss; None if subsampling left it no prediction.
        scores: For each data set, `asked` and its metrics. A metric is None if the model covers no item.
        vectors: The model now: at least its 30,000 most frequent words. Only the last epoch's has a subword table.
    """

    epoch: int
    epoch_count: int
    loss: float | None
    scores: DatasetScores
    vectors: Vectors


class EpochMonitor(Protocol):
    @property
    def row_count(self) -> int:
        """How many of the model's first words it needs."""

    def score_vectors(self, vectors: Vectors) -> DatasetScores: ...

    def run_callback(self, result: EpochResult) -> None: ...


def list_score_entries(epoch: int, scores: DatasetScores) -> list[Json]:
    """An epoch's entries in the `scores` of metrics.json."""
    return [{"epoch": epoch, "dataset": name, **metrics} for name, metrics in scores.items()]
