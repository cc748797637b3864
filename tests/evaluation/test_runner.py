import json
import shutil
from itertools import permutations
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from sparkvec import SparkvecError, Vectors, combine, evaluate

SPECIAL_WORDS = ["<script>alert(1)</script>", "$x$", "=1+1", "$\\nope{$", "_under", "東京", "bell\x07"]
WORDS = [*SPECIAL_WORDS, *(f"w{number}" for number in range(len(SPECIAL_WORDS), 60))]  # 30 pairs
FIGURE_NAMES = [
    "accuracy-by-section",
    "deviation-histograms",
    "deviation-overlay",
    "hit-rate-by-rank",
    "loss-by-epoch",
    "pair-map",
]
SYNTHETIC_LABEL = "<b>$synthetic$</b>"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Synthetic vectors with three exact relations, and random ones of a higher dimension."""
    directory, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    matrix = rng.normal(size=(30, 1, 24)).repeat(2, axis=1)
    matrix[:, 1] += (rng.normal(size=(3, 24)) * [[0.5], [1], [1.5]]).repeat(10, axis=0)
    synthetic_model = Vectors(WORDS, matrix.reshape(60, 24))
    combine([synthetic_model, synthetic_model], directory / "run")
    (directory / "run/metrics.json").write_text('{"loss": [3, 2, 1.5]}')

    pairs, lines = [f"{a} {b}" for a, b in zip(WORDS[::2], WORDS[1::2], strict=True)], []
    for index, section in enumerate(["<i>$s$</i>", "items", "gram1"]):
        lines += [f": {section}", *map(" ".join, permutations(pairs[10 * index : 10 * index + 10], 2))]
    (directory / "questions.txt").write_text("\n".join(lines))
    (directory / "phrases.txt").write_text("new_york times san_jose mercury")
    (directory / "pairs.txt").write_text("".join(f"w9\t{w}\t{synthetic_model.similarity('w9', w)}\n" for w in WORDS))
    (directory / "sequences.txt").write_text("\n".join(pairs))
    return {
        "sequences": directory / "sequences.txt",
        "models": {"random": Vectors(WORDS, rng.normal(size=(60, 2000))), SYNTHETIC_LABEL: directory / "run"},
        "analogies": [directory / "questions.txt", directory / "phrases.txt"],
        "pairs": directory / "pairs.txt",
    }


@pytest.fixture(scope="module")
def report(inputs, tmp_path_factory):
    evaluate(out=(out := tmp_path_factory.mktemp("report")), **inputs)
    return out


def read_summary(report):
    return json.loads((report / "summary.json").read_text())


def test_evaluate_summarizes_each_model_and_dataset_in_order(report):
    datasets = [("questions.txt", 270, 0), ("phrases.txt", 0, 1), ("pairs.txt", 60, 0), ("sequences.txt", 30, 0)]
    actual = [(entry["model"], entry["dataset"], entry["asked"], entry["skipped"]) for entry in read_summary(report)]
    assert actual == [(model, *dataset) for model in ("random", SYNTHETIC_LABEL) for dataset in datasets]
    assert read_summary(report)[6]["spearman"] == pytest.approx(1)
    table = pq.read_table(report / "questions").to_pydict()
    assert table["model"] == ["random"] * 270 + [SYNTHETIC_LABEL] * 270
    assert np.abs(table["deviation"][270:]).mean() == pytest.approx(read_summary(report)[4]["deviation"])
    assert min(table["deviation"]) < 0


def test_report_does_not_rank_by_deviation(report):
    random_entry, synthetic_entry = read_summary(report)[0], read_summary(report)[4]
    assert random_entry["differences"][SYNTHETIC_LABEL]["deviation"]["high"] < 0
    assert random_entry["accuracy"] < 0.1 < 0.9 < synthetic_entry["accuracy"]
    page = (report / "report.html").read_text()
    assert "random is better" not in page
    assert "is better than random" in page
    assert "so that is no evidence of better vectors" in page
    assert "The deviation of random is not significantly below its shuffled control" in page


def test_report_explains_dataset_without_covered_question(report, inputs, tmp_path):
    assert read_summary(report)[1]["accuracy"] is None
    section = (report / "report.html").read_text().partition("Analogies: phrases.txt")[2].partition("<h2")[0]
    assert "No question can be evaluated" in section
    assert "new_york" in section
    assert "%" not in section
    with pytest.raises(SparkvecError, match=r"No question can be evaluated.*new_york"):
        evaluate(inputs["models"], tmp_path / "out", inputs["analogies"][1])
    assert not (tmp_path / "out").exists()


def test_figures_render_special_characters_as_text(report):
    names = sorted(file.name for file in (report / "figures").iterdir())
    assert names == [f"{name}.{format}" for name in FIGURE_NAMES for format in ("png", "svg")]
    texts = {name: {*ElementTree.parse(report / f"figures/{name}.svg").getroot().itertext()} for name in FIGURE_NAMES}
    assert {*SPECIAL_WORDS[1:-1], "bell\ufffd"} <= texts["pair-map"]
    assert {SYNTHETIC_LABEL, "<i>$s$</i>"} <= texts["accuracy-by-section"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_report_page_loads_without_errors_or_requests(report, tmp_path):
    uri = (report / "report.html").copy_into(tmp_path).as_uri()
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(uri)
        assert (requests, errors) == ([uri], [])
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
        assert page.locator("script, td b, th b, th i").count() == 0
        assert SYNTHETIC_LABEL in page.inner_text("main")
        assert "<i>$s$</i>" in page.inner_text("main")
        for width in 1280, 360:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_evaluate_replaces_only_earlier_report(report, inputs, tmp_path):
    out = report.copy(tmp_path / "report")
    (out / "notes.txt").write_text("unmanaged")
    evaluate(inputs["models"]["random"], out, pairs=inputs["pairs"])
    assert {file.name for file in out.iterdir()} == {
        "manifest.json",
        "notes.txt",
        "report.html",
        "summary.json",
    }
    assert len(read_summary(out)) == 1
    with pytest.raises(SparkvecError, match="holds a sparkvec run"):
        evaluate(out=inputs["models"][SYNTHETIC_LABEL], overwrite=True, **inputs)


def test_evaluate_gives_same_summary_on_executors(report, inputs, tmp_path, parametrized_spark):
    assert evaluate(out=tmp_path, spark=parametrized_spark, **inputs) == read_summary(report)


def test_evaluate_without_out_returns_summary_as_table(inputs, report):
    summary, entries = evaluate(**inputs), read_summary(report)
    assert json.loads(json.dumps(summary)) == summary == entries
    frame = summary.to_pandas()
    assert frame["model"].tolist() == [entry["model"] for entry in entries]
    assert frame["syntactic"][0] == entries[0]["syntactic"]["accuracy"]
    assert frame["hit_rate"].count() == frame["spearman"].count() == 2
    assert SYNTHETIC_LABEL in [cell.text for cell in ElementTree.fromstring(summary._repr_html_()).iter("td")]
