"""The entries of summary.json, as a table."""

from typing import Any, override

import pyarrow as pa

from sparkvec.batch_search.result_table import TabularResult

METRIC_COLUMNS = (
    *("accuracy", "semantic", "syntactic", "accuracy_cosmul", "deviation", "shuffled_deviation"),
    *("spearman", "hit_rate", "ndcg", "mrr", "popularity_hit_rate", "coverage"),
)


def list_caveats(entry: dict[str, Any]) -> list[str]:
    """What a reader of one entry's metrics should know about its data."""
    if "hit_rate" not in entry:
        has_score = entry.get("accuracy") is not None or entry.get("spearman") is not None
        missing_words = ", ".join(map(repr, entry["missing_words"]))
        return [f"missing words include {missing_words}"] if missing_words and not has_score else []
    caveats = [f"a random sample of {entry['sequences']:,}"] if entry["sampled"] else []
    if entry["repeated_targets"] and not entry["include_seen"]:
        caveats.append(f"{entry['repeated_targets'] / entry['asked']:.1%} of targets are excluded as seen")
    if entry["coverage"] < 1:
        caveats.append(f"{1 - entry['coverage']:.1%} of targets are unknown")
    return caveats


class Summary(TabularResult, list[dict[str, Any]]):
    """A list with an entry for each model and data set. Its table has their main metrics."""

    @override
    def to_arrow(self) -> pa.Table:
        types = {"model": pa.string(), "dataset": pa.string(), "asked": pa.int64(), "skipped": pa.int64()}
        types |= {name: pa.float64() for name in METRIC_COLUMNS if any(name in entry for entry in self)}
        rows = []
        for entry in self:
            accuracies = {name: entry[name]["accuracy"] for name in ("semantic", "syntactic") if name in entry}
            rows.append(entry | accuracies | {"model": str(entry["model"]), "dataset": str(entry["dataset"])})
        return pa.Table.from_pylist(rows, pa.schema(types))

    @override
    def list_notes(self) -> list[str]:
        return [
            f"{entry['model']} on {entry['dataset']}: {'; '.join(caveats)}"
            for entry in self
            if (caveats := list_caveats(entry))
        ]
