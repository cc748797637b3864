"""The results in sentences. A model is called better only where the interval of the difference excludes zero."""

from collections.abc import Callable, Iterator

from sparkvec.evaluation.analogies import AnalogyScores
from sparkvec.evaluation.pairs import PairScores
from sparkvec.evaluation.scores import Scores
from sparkvec.evaluation.sequences import SequenceScores
from sparkvec.evaluation.statistics import Estimate


def format_interval(difference: Estimate, scale: float = 1, digit_count: int = 3) -> str:
    """`difference` times `scale`, as `+1.2 (−0.3 to +2.5)`."""
    numbers = (number for number in (difference.value, difference.low, difference.high) if number is not None)
    value, *bounds = (f"{number * scale:+.{digit_count}f}".replace("-", "−") for number in numbers)
    return f"{value} ({' to '.join(bounds) or 'too little data for an interval'})"


def _format_percentage_points(difference: Estimate) -> str:
    return f"{format_interval(difference, scale=100, digit_count=1)} points"


def rank_models(scores: Scores, metric: str) -> list[str]:
    """The models' labels in descending order of `metric`."""
    return sorted(scores.metrics, key=lambda label: -scores.metrics[label][metric])


def _describe_differences(scores: Scores, metric: str, format_difference: Callable[[Estimate], str]) -> Iterator[str]:
    best_label, *other_labels = rank_models(scores, metric)
    for other_label in other_labels:
        difference = scores.compute_difference(metric, best_label, other_label)
        relation = "is better than" if difference.sign > 0 else "is not significantly better than"
        yield f"{best_label} {relation} {other_label}: {format_difference(difference)}."


def _describe_coverage(scores: AnalogyScores | PairScores) -> Iterator[str]:
    return (f"{scores.describe_coverage(label)}." for label in scores.resolved_words)


def analogy_findings(scores: AnalogyScores) -> Iterator[str]:
    """Describe the analogy results in `scores`, one sentence at a time."""
    if not (metrics := scores.metrics):
        yield "No question can be evaluated: each has a word that a model lacks."
        yield from _describe_coverage(scores)
        return
    best_label = rank_models(scores, "accuracy")[0]
    question_count = len(scores.evaluated_indices)
    yield f"{best_label} answers {metrics[best_label]['accuracy']:.1%} of the {question_count:,} questions correctly."
    yield from _describe_differences(scores, "accuracy", _format_percentage_points)
    if len(metrics) > 1:
        lowest_label = rank_models(scores, "deviation")[-1]
        caveat = ""
        if scores.compute_difference("accuracy", best_label, lowest_label).sign > 0:
            caveat = f" It is less accurate than {best_label}, so that is no evidence of better vectors."
        yield (
            f"{lowest_label} has the lowest deviation, {metrics[lowest_label]['deviation']:.4f}, against "
            f"{metrics[lowest_label]['shuffled_deviation']:.4f} on shuffled questions.{caveat}"
        )
    for label in metrics:
        if scores.compute_difference("shuffled_deviation", label, label, "deviation").sign <= 0:
            yield f"The deviation of {label} is not significantly below its shuffled control, so it shows nothing."


def describe_pair_scores(scores: PairScores) -> Iterator[str]:
    """Describe the word-pair results in `scores`, one sentence at a time."""
    pair_count = len(scores.evaluated_indices)
    if not scores.metrics:
        yield f"No correlation is defined: {pair_count:,} pairs have vectors, and their ratings or cosines do not vary."
        yield from _describe_coverage(scores)
        return
    best_label = rank_models(scores, "spearman")[0]
    correlation = scores.metrics[best_label]["spearman"]
    yield f"{best_label} has a correlation of {correlation:.3f} with the ratings of {pair_count:,} pairs."
    yield from _describe_differences(scores, "spearman", format_interval)


def describe_sequence_scores(scores: SequenceScores) -> Iterator[str]:
    """Describe the next-item results in `scores`, one sentence at a time."""
    for label in rank_models(scores, "hit_rate"):
        difference = scores.compute_difference("hit_rate", label, label, "popularity_hit_rate")
        relation = {1: "better than", 0: "not significantly different from", -1: "worse than"}[difference.sign]
        yield (
            f"{label} has the next item in its top {scores.k} for {scores.metrics[label]['hit_rate']:.1%} of the "
            f"sequences, which is {relation} popularity: {_format_percentage_points(difference)}."
        )
        if (coverage := scores.metrics[label]["coverage"]) < 1:
            yield f"{label} lacks {1 - coverage:.1%} of the items to predict. They count as misses."
    yield from _describe_differences(scores, "hit_rate", _format_percentage_points)
    if scores.repeated_target_count and scores.exclude_seen:
        yield (
            f"In {scores.repeated_target_count:,} of the sequences the item to predict is in the history. Seen items "
            "are not recommended, so they count as misses; evaluate --include-seen changes that."
        )
    total_count = scores.dataset.sequence_count
    if scores.is_sampled:
        yield f"A seeded random sample of {scores.evaluated_count:,} of the {total_count:,} sequences was evaluated."
    else:
        yield f"All {total_count:,} sequences were evaluated."
    if skipped_count := scores.dataset.skipped_count:
        yield f"Rows skipped for having fewer than two items: {skipped_count:,}."
