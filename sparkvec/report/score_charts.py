"""The layout of the charts of scores by epoch, which score_chart.svg draws.

A training run writes them into its own report, and importing Matplotlib takes as long as training on a small log.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from sparkvec.report.history import TrainingHistory
from sparkvec.report.style import assign_colors, format_label
from sparkvec.run_directory.manifest import Json

PLOTTED_METRICS = frozendict(accuracy="accuracy (3CosAdd)", spearman="Spearman", hit_rate="hit rate at 10")
MAX_TICK_INTERVAL_COUNT = 6


class Axis(NamedTuple):
    ticks: list[float]

    @classmethod
    def from_range(cls, low: float, high: float, min_step: float) -> Axis:
        """Ticks at multiples of 1, 2 or 5 times a power of ten, which enclose `low` and `high`."""
        min_step = max(min_step, (high - low) / MAX_TICK_INTERVAL_COUNT)
        magnitude = 10 ** math.floor(math.log10(min_step))
        step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
        first_index = math.floor(low / step)
        return cls([index * step for index in range(first_index, max(math.ceil(high / step), first_index + 1) + 1)])

    def scale_value(self, value: float, start: float, stop: float) -> float:
        """The coordinate of `value`, where the first tick is at `start` and the last at `stop`."""
        return round(start + (stop - start) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1)


class Series(NamedTuple):
    label: str
    color: str
    # Lines of (epoch, score). Scores on different samples are not joined, since they are not comparable.
    lines: list[list[tuple[int, float]]]


class ScoreChart(NamedTuple):
    dataset: str
    metric: str
    series: list[Series]
    epoch_axis: Axis
    score_axis: Axis

    @property
    def title(self) -> str:
        return f"{format_label(self.dataset, 36)}: {PLOTTED_METRICS[self.metric]}"


def _group_points(entries: Sequence[Json], dataset: str, metric: str) -> list[list[tuple[int, float]]]:
    lines: dict[int, list[tuple[int, float]]] = {}
    for entry in entries:
        if entry["dataset"] == dataset and entry.get(metric) is not None:
            lines.setdefault(entry["asked"], []).append((entry["epoch"], entry[metric]))
    return list(lines.values())


def build_score_charts(histories: Mapping[str, TrainingHistory], labels: Iterable[str]) -> list[ScoreChart]:
    """A chart for each data set that has a score in `histories`. `labels` sets the order of the colours."""
    colors = assign_colors(labels)
    entries = [entry for history in histories.values() for entry in history.scores]
    chart_keys = dict.fromkeys(
        (entry["dataset"], metric) for entry in entries for metric in PLOTTED_METRICS if entry.get(metric) is not None
    )
    charts = []
    for dataset, metric in chart_keys:
        series = [
            Series(format_label(label), colors[label], lines)
            for label, history in histories.items()
            if (lines := _group_points(history.scores, dataset, metric))
        ]
        epochs, scores = zip(*chain.from_iterable(_group_points(entries, dataset, metric)), strict=True)
        epoch_axis = Axis.from_range(0, max(epochs), min_step=1)
        score_axis = Axis.from_range(min(0, *scores), max(0, *scores), min_step=0.001)
        charts.append(ScoreChart(dataset, metric, series, epoch_axis, score_axis))
    return charts
