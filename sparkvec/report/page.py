"""report.html and its figures."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import jinja2
import numpy as np
lazy from matplotlib.figure import Figure

from sparkvec.evaluation.analogies import AnalogyScores
from sparkvec.evaluation.pairs import PairScores
from sparkvec.evaluation.sequences import SequenceScores
from sparkvec.report import findings
from sparkvec.report.history import TrainingHistory
from sparkvec.report.score_charts import ScoreChart, build_score_charts
from sparkvec.report.setting_differences import list_setting_differences
from sparkvec.vectors import Vectors
lazy from sparkvec.report import figures

LARGEST_DEVIATION_COUNT = 10


def _format_fixed(number: float | None, digit_count: int = 4) -> str:
    return "–" if number is None else f"{number:.{digit_count}f}".replace("-", "−")


def _select_largest_deviations(scores: AnalogyScores, label: str) -> dict[int, list[str]]:
    """The words of each selected question, by its index. No word pair repeats, or one outlier would fill the list."""
    items = scores.evaluated_items
    selected_questions: dict[int, list[str]] = {}
    selected_pairs: set[tuple[int, int]] = set()
    for index in np.argsort(-np.abs(scores.answers[label].deviations), kind="stable").tolist():
        a, b, c, d = items[index]
        if selected_pairs.isdisjoint([(a, b), (c, d)]):
            selected_pairs.update([(a, b), (c, d)])
            selected_questions[index] = [scores.dataset.words[word_index] for word_index in items[index]]
        if len(selected_questions) == LARGEST_DEVIATION_COUNT:
            break
    return selected_questions


def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "percent": lambda fraction: "–" if fraction is None else f"{fraction:.1%}",
        "fixed": _format_fixed,
        "svg_uri": _encode_svg,
    }
    functions = {"combinations": combinations, "select_largest_deviations": _select_largest_deviations}
    return environment.get_template(name, globals={"findings": findings, **functions})


def _get_figure_stem(name: str, dataset_number: int) -> str:
    return f"figures/{name}-{dataset_number}" if dataset_number > 1 else f"figures/{name}"


def _encode_svg(content: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(content).decode()


def _render_score_charts(
    histories: Mapping[str, TrainingHistory], labels: Iterable[str]
) -> list[tuple[ScoreChart, bytes]]:
    template = _load_template("score_chart.svg")
    return [(chart, template.render(chart=chart).encode()) for chart in build_score_charts(histories, labels)]


def _render_page(models: Mapping[str, Vectors], **sections: Any) -> bytes:
    """report.html, with the template variables `sections`. The sections that are not passed are omitted."""
    variables: dict[str, Any] = {"analogies": [], "pairs": [], "loss": None} | sections
    differences = list_setting_differences(models)
    return _load_template("report.html").render(variables, models=models, setting_differences=differences).encode()


def render_run_report(label: str, vectors: Vectors, scores: SequenceScores | None, history: TrainingHistory) -> bytes:
    """A run's own page. It needs no Matplotlib, whose import takes as long as training on a small log."""
    score_charts = _render_score_charts({label: history}, [label])
    return _render_page({label: vectors}, sequences=[(scores, None)] if scores else [], score_charts=score_charts)


def render_report(
    models: Mapping[str, Vectors],
    analogy_scores: Sequence[AnalogyScores],
    pair_scores: Sequence[PairScores],
    sequence_scores: Sequence[SequenceScores],
    histories: Mapping[str, TrainingHistory],
) -> dict[str, bytes]:
    """The content of the page and of each figure, by file name. The page embeds a copy of each figure."""
    files: dict[str, bytes] = {}

    def embed_figure(name: str, figure: Figure, dataset_number: int = 1) -> str:
        stem = _get_figure_stem(name, dataset_number)
        for file_format in ("png", "svg"):
            files[f"{stem}.{file_format}"] = figures.encode(figure, file_format)
        return _encode_svg(files[f"{stem}.svg"])

    def embed_analogy_figures(scores: AnalogyScores, dataset_number: int) -> dict[str, str]:
        if not scores.answers:
            return {}
        best_label = findings.rank_models(scores, "accuracy")[0]
        figure_by_name = {
            "deviation-overlay": figures.deviation_overlay(scores),
            "deviation-histograms": figures.deviation_histograms(scores),
            "accuracy-by-section": figures.accuracy_by_section(scores),
            "pair-map": figures.pair_map(scores, best_label, models[best_label]),
        }
        return {name: embed_figure(name, figure, dataset_number) for name, figure in figure_by_name.items()}

    losses = {label: history.losses for label, history in histories.items() if history.losses}
    score_charts = _render_score_charts(histories, models)
    for number, (_, content) in enumerate(score_charts, 1):
        files[f"{_get_figure_stem('scores-by-epoch', number)}.svg"] = content
    page = _render_page(
        models,
        score_charts=score_charts,
        analogies=[(scores, embed_analogy_figures(scores, number)) for number, scores in enumerate(analogy_scores, 1)],
        pairs=pair_scores,
        sequences=[
            (scores, embed_figure("hit-rate-by-rank", figures.hit_rate_by_rank(scores), number))
            for number, scores in enumerate(sequence_scores, 1)
        ],
        loss=embed_figure("loss-by-epoch", figures.loss_by_epoch(losses, models)) if losses else None,
    )
    return {"report.html": page, **files}
