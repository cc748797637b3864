"""Which events a model was trained on, as far as the manifest of its run shows."""

import math
from typing import NamedTuple, Self

from sparkvec.run_directory.manifest import StageRecord

TRAINING_CORPORA_KEY = "training_corpora"  # among the stored settings of a hybrid, which has several


def _list_column_names(setting: list[str] | str | None) -> list[str]:
    names = [setting] if isinstance(setting, str) else setting or []
    return [part.strip().casefold() for name in names for part in name.split(",")]


class TrainingCorpus(NamedTuple):
    """A corpus's fingerprint, and the settings that decide which of its events were held out."""

    fingerprint: str
    holdout: int
    column: list[str]  # empty if it was inferred
    group_by: list[str]
    order_by: list[str]
    session_gap: float | None

    @classmethod
    def list_from_stage[Metadata](cls, stage: StageRecord[Metadata]) -> list[Self]:
        """The corpus of a run's stage or checkpoint, or those of a hybrid's parts."""
        key = stage.cache_key
        if "corpus_fingerprint" not in key:
            return [cls(*values) for values in stage.settings.get(TRAINING_CORPORA_KEY, [])]
        column, group_by, order_by = (_list_column_names(key.get(name)) for name in ("column", "group_by", "order_by"))
        holdout = key.get("holdout", 0)
        return [cls(key["corpus_fingerprint"], holdout, column, group_by, order_by, key.get("session_gap"))]

    def includes_targets_of(self, other: TrainingCorpus) -> bool:
        """Whether training on this corpus saw the last items of the sequences that `other` held out."""
        if self.fingerprint != other.fingerprint or (self.column and other.column and self.column != other.column):
            return False
        if not self.holdout:
            return True
        if not self.group_by or not other.group_by:
            return False
        # The last event of a sequence is also the last of a part of it, so only a finer split holds it out too.
        gap, other_gap = (math.inf if corpus.session_gap is None else corpus.session_gap for corpus in (self, other))
        is_finer_split = set(self.group_by) >= set(other.group_by) and gap <= other_gap
        return self.order_by != other.order_by or not is_finer_split
