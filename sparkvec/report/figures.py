"""The report's figures. Each function returns a Matplotlib figure, and modifies no global state."""

import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sparkvec.evaluation.analogies import AnalogyScores
from sparkvec.evaluation.scores import resolve_words
from sparkvec.evaluation.sequences import SequenceScores
from sparkvec.evaluation.statistics import estimate_reflected_density
from sparkvec.numerics.layout import Float32Array, Float64Array, Int64Array
from sparkvec.report.style import assign_colors, format_label
from sparkvec.vectors import Vectors

FIGURE_WIDTH = 6.0  # inches: at this width the text is still legible on a phone
MAX_MAPPED_PAIRS = 8
MAX_PLOTTED_SECTIONS = 30
LABEL_BACKGROUND = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.5}
DEVIATION_AXIS_LABEL = "deviation, |cos(a, b) − cos(c, d)|"

STYLE: Any = {
    "font.size": 10.5,
    "axes.titlesize": 10.5,
    "figure.labelsize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e3e3",
    "legend.frameon": False,
    "text.parse_math": False,  # a word such as $x$ is text
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser has fonts for more scripts than Matplotlib
    "svg.hashsalt": "sparkvec",
}


def _create_figure(height: float) -> tuple[Figure, Axes]:
    figure = Figure((FIGURE_WIDTH, height), layout="constrained")
    return figure, figure.add_subplot()


def _create_panels(labels: Sequence[str], share_axes: bool) -> tuple[Figure, dict[str, Axes]]:
    """A titled panel for each model, in two columns."""
    column_count = min(len(labels), 2)
    row_count = -(-len(labels) // column_count)
    figure = Figure((FIGURE_WIDTH, max(3.0, 0.7 + 1.7 * row_count)), layout="constrained")
    panels: dict[str, Axes] = {}
    for number, label in enumerate(labels, 1):
        shared_axes = panels.get(labels[0]) if share_axes else None
        panels[label] = figure.add_subplot(
            row_count, column_count, number, sharex=shared_axes, sharey=shared_axes, title=format_label(label)
        )
    return figure, panels


def _add_legend(figure: Figure, handles: Mapping[str, Any], location: Any = "outside upper center") -> None:
    figure.legend(list(handles.values()), [*map(format_label, handles)], loc=location, ncols=2)


def _get_axis_limit(scores: AnalogyScores) -> float:
    """An axis limit that includes 99.5% of each model's deviations."""
    return max(0.01, *(float(np.quantile(np.abs(answers.deviations), 0.995)) for answers in scores.answers.values()))


@mpl.rc_context(STYLE)
def deviation_histograms(scores: AnalogyScores) -> Figure:
    """Each model's deviations in `scores`, and its shuffled control in outline, on shared axes."""
    figure, panels = _create_panels(list(scores.answers), share_axes=True)
    edges = np.linspace(0, _get_axis_limit(scores), 31)
    for label, color in assign_colors(panels).items():
        answers = scores.answers[label]
        counts, _ = np.histogram(np.abs(answers.deviations), edges)
        panels[label].stairs(counts, edges, fill=True, color=color)
        shuffled_counts, _ = np.histogram(np.abs(answers.shuffled_deviations), edges)
        control = panels[label].stairs(shuffled_counts, edges, color="#333333")
    _add_legend(figure, {"shuffled control": control}, "outside upper right")
    figure.supxlabel(DEVIATION_AXIS_LABEL)
    figure.supylabel("questions")
    return figure


@mpl.rc_context(STYLE)
def deviation_overlay(scores: AnalogyScores) -> Figure:
    """A curve fitted to each model's deviations. The legend gives its accuracy, which the curve cannot."""
    figure, axes = _create_figure(4.0)
    grid = np.linspace(0, _get_axis_limit(scores), 200)
    lines = []
    for label, color in assign_colors(scores.answers).items():
        answers = scores.answers[label]
        lines += axes.plot(grid, estimate_reflected_density(np.abs(answers.deviations), grid), color=color, lw=2)
        shuffled_density = estimate_reflected_density(np.abs(answers.shuffled_deviations), grid)
        control = axes.plot(grid, shuffled_density, ":", color=color, lw=1)
    names = [f"{format_label(label)}: {scores.metrics[label]['accuracy']:.1%} correct" for label in scores.answers]
    legend = axes.legend([*lines, *control], [*names, "shuffled controls"], loc="upper right")
    legend.get_lines()[-1].set_color("#333333")
    axes.set(xlabel=DEVIATION_AXIS_LABEL, ylabel="density", xlim=(0, grid[-1]), ylim=(0, None))
    return figure


@mpl.rc_context(STYLE)
def accuracy_by_section(scores: AnalogyScores) -> Figure:
    """3CosAdd accuracy in each evaluated section, up to the `MAX_PLOTTED_SECTIONS` largest."""
    sections = {label: scores.build_summary(label)["sections"] for label in scores.answers}
    sizes = {name: subset["asked"] for name, subset in next(iter(sections.values())).items() if subset["asked"]}
    largest = set(sorted(sizes, key=lambda name: -sizes[name])[:MAX_PLOTTED_SECTIONS])
    names = [name for name in sizes if name in largest]
    figure, axes = _create_figure(1.0 + 0.12 * len(sections) + len(names) * (0.16 + 0.06 * len(sections)))
    thickness = 0.8 / len(sections)
    bars = {}
    for index, (label, color) in enumerate(assign_colors(sections).items()):
        positions = np.arange(len(names)) - 0.4 + (index + 0.5) * thickness
        accuracies = [sections[label][name]["accuracy"] for name in names]
        bars[label] = axes.barh(positions, accuracies, thickness, color=color)
    axes.set_yticks(range(len(names)), [*map(format_label, names)])
    axes.set(xlabel="accuracy (3CosAdd)", xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x")
    _add_legend(figure, bars)
    return figure


@mpl.rc_context(STYLE)
def loss_by_epoch(losses: Mapping[str, Sequence[float]], models: Iterable[str] = ()) -> Figure:
    """Each run of `losses` on a separate scale, since objectives differ. `models` sets the order of the colours."""
    figure, panels = _create_panels(list(losses), share_axes=False)
    colors = assign_colors(dict.fromkeys([*models, *losses]))
    for label, axes in panels.items():
        axes.plot(range(1, len(losses[label]) + 1), losses[label], "o-", ms=3, color=colors[label])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    figure.supxlabel("epoch")
    figure.supylabel("loss")
    return figure


def _label_points(axes: Axes, points: Float64Array, words: Sequence[str], sides: Sequence[int]) -> None:
    """Write each word to one side of its point, as near to its height as the earlier labels allow."""
    span = np.maximum(np.ptp(points, axis=0), 1e-6)
    line_height = 0.062 * span[1]
    occupied_boxes = [(x - 0.01 * span[0], x + 0.01 * span[0], y) for x, y in points]
    for index in np.argsort(-points[:, 1]).tolist():
        x, y = points[index]
        side = sides[index]
        start = x + side * 0.03 * span[0]
        left, right = sorted([start, start + side * 0.03 * span[0] * len(words[index])])
        overlapping_heights = [height for x0, x1, height in occupied_boxes if x0 < right and left < x1]
        heights = (y + line_height * step / 2 for step in sorted(range(-40, 41), key=abs))
        height = next((h for h in heights if all(abs(h - other) >= line_height for other in overlapping_heights)), y)
        occupied_boxes.append((left, right, height))
        axes.text(start, height, words[index], ha="left" if side > 0 else "right", va="center", bbox=LABEL_BACKGROUND)
        axes.plot([x, start], [y, height], color="#999999", lw=0.5)
        axes.update_datalim([(left, height), (right, height)])


def _project_points(unit: Float32Array, endpoints: Int64Array) -> Float64Array:
    """`unit` on its two principal components, rotated so that the mean offset of the pairs `endpoints` points right."""
    centered = unit - unit.mean(axis=0)
    # The padding provides a second component where there is only one word or one dimension.
    left_vectors, singular_values, _ = np.linalg.svd(np.pad(centered, ((0, 1), (0, 1))), full_matrices=False)
    points: Float64Array = (left_vectors * singular_values)[:-1, :2].astype(np.float64)
    mean_offset = (points[endpoints[:, 1]] - points[endpoints[:, 0]]).mean(axis=0)
    angle = np.arctan2(mean_offset[1], mean_offset[0])
    rotation: Float64Array = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return points @ rotation


@mpl.rc_context(STYLE)
def pair_map(scores: AnalogyScores, label: str, vectors: Vectors) -> Figure:
    """The first word pairs of the first section of `scores`, on their two principal components in `vectors`."""
    section_indices = scores.dataset.section_indices[scores.evaluated_indices]
    section_pairs = scores.evaluated_items[section_indices == section_indices[0]].reshape(-1, 2)
    pairs = np.array([*dict.fromkeys(map(tuple, section_pairs.tolist()))][:MAX_MAPPED_PAIRS])
    word_indices, endpoints = np.unique(pairs, return_inverse=True)
    words = scores.resolved_words[label]
    if words.vectors is not vectors:
        words = resolve_words(vectors, scores.dataset, use_subwords=True)
    points = _project_points(words.unit[word_indices], endpoints)

    figure, axes = _create_figure(4.0)
    color = assign_colors(scores.answers)[label]
    for start, end in points[endpoints]:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": color, "lw": 1})
    axes.scatter(points[:, 0], points[:, 1], s=14, color="#333333", zorder=3)
    sides = np.where(np.isin(word_indices, pairs[:, 0]), -1, 1).tolist()
    texts = [format_label(scores.dataset.words[index], 20) for index in word_indices.tolist()]
    _label_points(axes, points, texts, sides)
    axes.set_title(f"{format_label(label)}: {format_label(scores.dataset.sections[section_indices[0]])}")
    axes.set_axis_off()
    return figure


@mpl.rc_context(STYLE)
def hit_rate_by_rank(scores: SequenceScores) -> Figure:
    """Each model's hit rate in `scores` at each list length, with its popularity baseline dotted."""
    figure, axes = _create_figure(3.6)
    lines = {}
    for label, color in assign_colors(scores.metrics).items():
        model_rates, baseline_rates = scores.compute_hit_rate_curves(label)
        lengths = np.arange(1, len(model_rates) + 1)
        (lines[label],) = axes.plot(lengths, model_rates, "o-", ms=3, color=color)
        axes.plot(lengths, baseline_rates, ":", color=color, lw=1.5)
    axes.set(xlabel="items recommended", ylabel="hit rate", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, lines | {"popularity baseline": axes.plot([], [], ":", color="#333333")[0]})
    return figure


@mpl.rc_context(STYLE)
def encode(figure: Figure, format: str) -> bytes:
    """Render `figure` in `format`, which is `png` or `svg`."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format=format, dpi=160, metadata={"Date": None} if format == "svg" else None)
    figure.set_layout_engine("none")  # the layout is done, and repeating it takes as long as drawing
    return buffer.getvalue()
