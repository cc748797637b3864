"""Next-item evaluation: each sequence's last item is predicted from the items before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvec.batch_search.searcher import Searcher
from sparkvec.batch_search.tasks import recommend_rows
from sparkvec.errors import SparkvecError
from sparkvec.evaluation.leaks import list_holdout_corpora, reject_leak
from sparkvec.evaluation.scores import Scores
from sparkvec.evaluation.statistics import Estimate, draw_group_weights
from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy
from sparkvec.numerics.layout import Float64Array, Int64Array
from sparkvec.recommendation.recommender import Recommender
from sparkvec.run_directory.training_corpus import TrainingCorpus
from sparkvec.search.approximate import SearchIndex
from sparkvec.search.row_lists import RowLists
from sparkvec.search.target_ranks import rank_targets
from sparkvec.vectors import Vectors
lazy from sparkvec.batch_search.sequence_files import SequenceLayout, iter_sequence_batches, open_sequence_source

RECOMMENDATION_COUNT = 10
MIN_SAMPLE_SIZE = 2000
MAX_SAMPLE_SIZE = 50_000
MAX_SCORE_COUNT = 5 * 10**9  # sequences × items; it sets the default sample size between those limits
METRIC_NAMES = ("hit_rate", "ndcg", "mrr")
BASELINE_PREFIX = "popularity_"

type _PrioritizedBatch = tuple[pa.Array, Float64Array]  # sequences, and a uniform random priority for each


@dataclass(frozen=True)
class Sequences:
    """A uniform sample of a file's sequences, in random order, so that any prefix is a uniform sample too."""

    name: str
    sample: pa.Array  # lists of at least two items
    sequence_count: int  # in the whole file
    skipped_count: int  # rows of fewer than two items
    holdout_corpora: Sequence[TrainingCorpus] = ()  # of the runs whose `holdout/` was read


def _select_lowest_priorities(batches: list[_PrioritizedBatch], count: int) -> _PrioritizedBatch:
    arrays = [array for array, _ in batches]
    if len({array.type for array in arrays}) > 1:
        arrays = [array.cast(pa.large_list(pa.large_string())) for array in arrays]
    priorities = np.concatenate([priorities for _, priorities in batches])
    indices = np.argsort(priorities, kind="stable")[:count]
    return pa.concat_arrays(arrays).take(to_arrow(indices)), priorities[indices]


def read_sequences(
    paths: Any,
    column: str | None = None,
    max_sequences: int | None = None,
    input_format: str = "auto",
    model_settings: Sequence[Mapping[str, Any]] = (),
    **event_options: Any,
) -> Sequences:
    """Read sequences, each a history followed by the item to predict. Memory is bounded by a seeded sample.

    Args:
        paths: Files, directories or globs: text with a sequence on each line, or Parquet, JSON Lines or CSV. Or data,
            as for `train`.
        column: A table's column of sequences. By default its only column of arrays, else of text.
        max_sequences: The size of the sample; by default 50,000.
        input_format: text, parquet, jsonl or csv; auto infers it from the file names.
        model_settings: The settings of the models to score, whose `separator` splits text.
        event_options: `group_by`, `order_by` and `time_format`, as for `train`.
    """
    if max_sequences is not None and max_sequences < 1:
        raise SparkvecError(f"max_sequences must be at least 1, not {max_sequences}.")
    source = open_sequence_source(paths, input_format)
    layout = SequenceLayout.from_models(model_settings, column=column, **event_options)
    sample_size = max_sequences or MAX_SAMPLE_SIZE
    rng = np.random.default_rng(0)
    # Reservoir sampling: the sample is the `sample_size` sequences with the lowest priorities.
    batches: list[_PrioritizedBatch] = []
    max_priority = 1.0
    row_count = sequence_count = 0
    for sequences, _, _ in iter_sequence_batches(source, layout):
        indices = np.flatnonzero(np.diff(to_numpy(sequences.offsets)) >= 2)
        row_count += len(sequences)
        sequence_count += len(indices)
        priorities = rng.random(len(indices))
        if (is_sampled := priorities < max_priority).any():
            batches.append((sequences.take(to_arrow(indices[is_sampled])), priorities[is_sampled]))
        if sum(len(array) for array, _ in batches) >= 2 * sample_size:
            batches = [_select_lowest_priorities(batches, sample_size)]
            max_priority = batches[0][1][-1]
    if not sequence_count:
        raise SparkvecError(
            f"None of the {row_count:,} rows of {source.location} has two or more items. Each row must be a whole "
            "sequence, with spaces between its items or as an array: a history, then the item to predict. For one "
            "item in each row, set --column, --group-by and --order-by."
        )
    sample = _select_lowest_priorities(batches, sample_size)[0]
    holdout_corpora = list_holdout_corpora(split.file for split in source.splits)
    return Sequences(source.name, sample, sequence_count, row_count - sequence_count, holdout_corpora)


@dataclass
class SequenceScores(Scores):
    """Each model's `metrics` include those of its popularity baseline, under `BASELINE_PREFIX`."""

    metric_names = METRIC_NAMES
    dataset: Sequences
    evaluated_count: int
    repeated_target_count: int  # sequences whose last item is also in their history
    exclude_seen: bool
    k: int = RECOMMENDATION_COUNT
    ranks: dict[str, Int64Array] = field(default_factory=dict)  # by model: its row, then the baseline's; 0 is a miss

    @property
    def is_sampled(self) -> bool:
        return self.evaluated_count < self.dataset.sequence_count

    def compute_hit_rate_curves(self, label: str) -> Float64Array:
        """The hit rates at 1 to `k`, in a row for the model `label` and a row for its baseline."""
        hit_counts = [np.bincount(ranks, minlength=self.k + 1)[1:] for ranks in self.ranks[label]]
        return np.asarray(np.cumsum(hit_counts, axis=1) / self.evaluated_count)

    def build_summary(self, label: str) -> dict[str, Any]:
        """The entry of the model `label` in summary.json."""
        metrics = self.metrics[label]
        samples = self.bootstrap_samples[label]
        return {
            "model": label,
            "dataset": self.dataset.name,
            "asked": self.evaluated_count,
            "skipped": self.dataset.skipped_count,
            "sequences": self.dataset.sequence_count,
            "sampled": self.is_sampled,
            "repeated_targets": self.repeated_target_count,
            "include_seen": not self.exclude_seen,
            "k": self.k,
            **metrics,
            "intervals": {name: vars(Estimate.from_samples(metrics[name], samples[name])) for name in samples},
            "popularity_differences": {
                name: vars(self.compute_difference(name, label, label, BASELINE_PREFIX + name)) for name in METRIC_NAMES
            },
            "differences": self._summarize_differences(label),
        }


def _split_targets(sequences: RowLists) -> tuple[RowLists, Int64Array]:
    """The known rows of each history, and each target's row, or −1."""
    is_history = sequences.rows >= 0
    is_history[sequences.offsets[1:] - 1] = False
    return sequences.filter_rows(is_history), sequences.rows[sequences.offsets[1:] - 1]


def _recommend_popular(counts: Int64Array, histories: RowLists, exclude_seen: bool) -> Int64Array:
    """The rows of the highest nonzero `counts` for each history. Ties go to the lower row."""
    excluded = histories.filter_rows(np.full(len(histories.rows), exclude_seen))
    popular_rows = np.argsort(-counts, kind="stable")
    positions = RowLists(excluded.offsets, np.argsort(popular_rows)[excluded.rows])
    candidate_count = min(int(np.count_nonzero(counts)), RECOMMENDATION_COUNT + int(excluded.lengths.max()))
    # An exact search in one dimension, whose scores fall with the position, skips each history's excluded items.
    scores = -np.arange(candidate_count, dtype=np.float32)
    queries = np.ones((len(histories), 1), np.float32)
    result = SearchIndex(scores[:, None]).search_top_k(queries, positions, RECOMMENDATION_COUNT)[0]
    return np.where(result < 0, -1, popular_rows[result])


def _find_ranks(recommended_rows: Int64Array, target_rows: Int64Array) -> Int64Array:
    is_hit = (recommended_rows == target_rows[:, None]) & (recommended_rows >= 0)
    return np.where(is_hit.any(axis=1), is_hit.argmax(axis=1) + 1, 0)


def _compute_gains(ranks: Int64Array, prefix: str = "") -> dict[str, Float64Array]:
    """Each sequence's term of each metric, under `prefix` and the metric's name."""
    hits = (ranks > 0).astype(np.float64)
    positive_ranks = np.maximum(ranks, 1)
    gains = {"hit_rate": hits, "ndcg": hits / np.log2(positive_ranks + 1), "mrr": hits / positive_ranks}
    return {prefix + name: values for name, values in gains.items()}


def _compute_catalog_coverage(recommended_rows: Int64Array, catalog_size: int) -> float:
    return len(np.unique(recommended_rows[recommended_rows >= 0])) / max(1, catalog_size)


def _add_rank_metrics(scores: SequenceScores) -> None:
    # Sequences with equal ranks in every model form a group, so the samples are paired across models.
    group_ranks, group_sizes = np.unique(np.concatenate(list(scores.ranks.values())), return_counts=True, axis=1)
    weights = draw_group_weights(group_sizes)
    for label, (ranks, baseline_ranks) in zip(scores.ranks, np.split(group_ranks, len(scores.ranks)), strict=True):
        gains = _compute_gains(ranks) | _compute_gains(baseline_ranks, BASELINE_PREFIX)
        means = {name: float(np.average(values, weights=group_sizes)) for name, values in gains.items()}
        scores.metrics[label] = means | scores.metrics[label]
        scores.bootstrap_samples[label] = {name: weights @ values for name, values in gains.items()}


def score_sequences(
    models: Mapping[str, Vectors],
    sequences: Sequences,
    searcher: Searcher | None = None,
    exclude_seen: bool = True,
    max_sequences: int | None = None,
) -> SequenceScores:
    """Compare each model's top 10 recommendations, and the 10 most popular items, with each sequence's last item.

    A target that a model lacks, or that is excluded as seen, is a miss. Popularity is the model's counts, or the counts
    in the evaluated histories if it has none.

    Args:
        models: The models, by label.
        sequences: From `read_sequences`.
        searcher: Where the search runs; by default in this process.
        exclude_seen: Do not recommend the items of a history for it.
        max_sequences: The size of the sample. By default it is 50,000 up to 100,000 items, and falls to 2,000.
    """
    for label, vectors in models.items():
        reject_leak(label, vectors, sequences.name, sequences.holdout_corpora)
    default_size = max(MIN_SAMPLE_SIZE, MAX_SCORE_COUNT // max(map(len, models.values())))
    sample = sequences.sample[: max_sequences or default_size]
    encoded = sample.flatten().dictionary_encode()
    items = encoded.dictionary
    item_lists = RowLists.from_lengths(np.diff(to_numpy(sample.offsets)), to_numpy(encoded.indices))
    item_histories, item_targets = _split_targets(item_lists)
    repeating_lists = item_histories.list_indices[item_histories.rows == item_targets[item_histories.list_indices]]
    scores = SequenceScores(sequences, len(sample), len(np.unique(repeating_lists)), exclude_seen)
    for label, vectors in models.items():
        recommender = Recommender.from_vectors(vectors)
        if ((item_rows := recommender.find_rows(items)) < 0).all():
            raise SparkvecError(
                f"{label} has none of the items in {sequences.name}, such as {str(items[:5].to_pylist())[1:-1]}. "
                f"Its vocabulary starts {str(vectors.keys[:3].to_pylist())[1:-1]}."
            )
        histories, targets = _split_targets(RowLists(item_lists.offsets, item_rows[item_lists.rows]))
        task = partial(recommend_rows, recommender, RECOMMENDATION_COUNT, exclude_seen)
        recommended_rows = np.concatenate((searcher or Searcher()).map_queries(task, histories))
        if vectors.counts is None:  # the baseline then ranks the sample's own items, instead of the model's rows
            counts = np.bincount(item_histories.rows)
            popular_rows = _recommend_popular(counts, item_histories, exclude_seen)
            baseline_ranks = _find_ranks(popular_rows, item_targets)
        else:
            counts = vectors.counts
            popular_rows = _recommend_popular(counts, histories, exclude_seen)
            baseline_ranks = _find_ranks(popular_rows, targets)
        scores.ranks[label] = np.array([_find_ranks(recommended_rows, targets), baseline_ranks])
        scores.metrics[label] = {
            "coverage": float((targets >= 0).mean()),
            "catalog_coverage": _compute_catalog_coverage(recommended_rows, len(vectors)),
            "popularity_catalog_coverage": _compute_catalog_coverage(popular_rows, int(np.count_nonzero(counts))),
        }
    _add_rank_metrics(scores)
    return scores


def summarize_sequences(vectors: Vectors, sequences: Sequences, label: str = "model") -> dict[str, Any]:
    """Score `vectors` on `sequences` in this process, and return its entry of summary.json under the name `label`."""
    return score_sequences({label: vectors}, sequences).build_summary(label)


def compute_hit_rates(vectors: Vectors, sample: pa.Array) -> dict[str, float | None]:
    """The main metrics of `summarize_sequences`, several times faster. The rows must be by descending count."""
    recommender = Recommender.from_vectors(vectors)
    lengths = np.diff(to_numpy(sample.offsets))
    histories, targets = _split_targets(RowLists.from_lengths(lengths, recommender.find_rows(sample.flatten())))
    rank = partial(rank_targets, target_rows=targets, excluded_rows=histories, k=RECOMMENDATION_COUNT)
    gains = _compute_gains(rank(np.asarray(recommender.index.matrix), recommender.build_queries(histories)))
    popularity_scores = -np.arange(len(vectors), dtype=np.float32)[:, None]
    gains |= _compute_gains(rank(popularity_scores, np.ones((len(sample), 1), np.float32)), BASELINE_PREFIX)
    means = {name: float(gains[name].mean()) for name in ("hit_rate", "ndcg", "popularity_hit_rate")}
    return {"asked": len(sample), **means}
