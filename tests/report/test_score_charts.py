from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from sparkvec import Vectors
from sparkvec.report.history import TrainingHistory
from sparkvec.report.page import render_report
from sparkvec.report.score_charts import Axis


@given(st.floats(-1, 0), st.floats(0, 1000))
def test_axis_encloses_its_range_with_few_ticks(low, high):
    axis = Axis.from_range(low, high, 0.001)
    assert 2 <= len(axis.ticks) <= 9
    assert 0 <= axis.scale_value(low, 0, 100) <= axis.scale_value(high, 0, 100) <= 100


def test_report_draws_chart_for_each_dataset_with_labels_as_text():
    scores = [{"epoch": epoch, "dataset": "<i>&\x07", "asked": 9, "spearman": epoch / 4 - 0.5} for epoch in (1, 2, 3)]
    scores += [{"epoch": 3, "dataset": "uncovered", "asked": 0, "accuracy": None}]
    histories = {"<b>": TrainingHistory([], scores), "short": TrainingHistory([], scores[:2])}
    models = {label: Vectors(["a"], [[1.0]], settings={"note": label}) for label in histories}
    files = render_report(models, [], [], [], histories)
    assert files.keys() == {"report.html", "figures/scores-by-epoch.svg"}
    chart = ElementTree.fromstring(files["figures/scores-by-epoch.svg"])
    assert {"<b>", "short", "<i>&\ufffd: Spearman"} <= set(chart.itertext())
    heights = [float(circle.get("cy")) for circle in chart.findall(".//{*}circle")]
    assert heights[0] > heights[1] > heights[2] and heights[3:] == heights[:2]
    assert b"<td>&lt;b&gt;</td><td>short</td>" in files["report.html"]
