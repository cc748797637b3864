from xml.etree import ElementTree

import pyarrow as pa

from sparkvec.batch_search.result_table import ResultTable


def test_repr_aligns_wide_characters_and_escapes_control_characters():
    table = pa.table({"word": ["東京", "\x1b[2J", "é"], "score": [0.5, -1.0, None]})
    assert repr(ResultTable(table)).splitlines() == [
        "word       score",
        "東京      0.5000",
        r"\x1b[2J  -1.0000",
        "é              –",
    ]


def test_html_keeps_words_and_column_names_as_text():
    words = ["<script>alert(1)</script>", "a & b", '"$x$"']
    page = ElementTree.fromstring(ResultTable(pa.table({"<b>": words}))._repr_html_())
    assert [cell.text for cell in page.iterfind(".//tr/*")] == ["<b>", *words]


def test_long_table_displays_its_ends_and_converts_whole():
    table = pa.table({"row": range(5000)})
    result = ResultTable(table, recall=0.96)
    lines = [line.strip() for line in repr(result).splitlines()]
    assert lines[10:13] == ["9", "…", "4990"]
    assert lines[-3:] == ["4999", "5,000 rows", "Recall against exact search: 0.960"]
    assert result.to_arrow() == pa.table(result) == table
    assert result.to_pandas()["row"].tolist() == list(range(5000))
