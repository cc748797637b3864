from pathlib import Path

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sparkvec.cli import commands


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("v.txt").write_text("tea 1 0\nmug 1 0.1\nsaw 0.1 1\nnail 0 1\n")
    Path("stock.txt").write_text("saw\nnail\n")
    Path("histories.txt").write_text("tea\nnail\n")


def run_recommend(arguments):
    return CliRunner().invoke(commands, f"recommend v.txt {arguments}")


def test_recommend_prints_items_and_reports_unknown_ones():
    result = run_recommend("fig tea -k 2")
    assert result.stdout == "mug\t0.9950\nsaw\t0.0995\n"
    assert "Skipped unknown items: 'fig'." in result.stderr
    assert run_recommend("tea --candidates stock.txt --exclude saw").stdout == "nail\t0.0000\n"


def test_recommend_histories_writes_table():
    result = run_recommend("--histories histories.txt --exclude mug -k 1 --out table")
    table = pq.read_table(result.stdout.strip(), columns=["row", "rank", "item"])
    assert table.to_pydict() == {"row": [0, 1], "rank": [1, 1], "item": ["saw", "saw"]}


def test_recommend_histories_without_out_prints_table():
    assert run_recommend("--histories histories.txt -k 1").stdout.splitlines() == [
        "row\trank\titem\tscore",
        "0\t1\tmug\t0.9950",
        "1\t1\tsaw\t0.9950",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either ITEMS or --histories"),
        ("tea --approximate", "--approximate needs --histories"),
        ("tea --candidates v.txt", "none of the items in v.txt"),
    ],
)
def test_recommend_rejects_invalid_arguments(arguments, message):
    result = run_recommend(arguments)
    assert result.exit_code != 0
    assert message in result.stderr


def test_recommend_histories_groups_event_log():
    Path("log.csv").write_text("user,item,time\nann,tea,2\nbob,nail,1\nann,saw,1\n")
    result = run_recommend("--histories log.csv --column item --group-by user --order-by time -k 1")
    assert [line.split()[:3] for line in result.stdout.splitlines()[1:]] == [["ann", "1", "mug"], ["bob", "1", "saw"]]


def test_redirected_tables_keep_formulas_as_text():
    Path("v.txt").write_text('tea 1 0\n=cmd 1 0.1\n@sum 1 0.2\n-7 1 0.3\n"=a" -1 0\n')
    Path("users.csv").write_text("user,items\n+ann,tea\n")
    expected = ["'=cmd", "'@sum", "-7", '"""=a"""']
    for arguments, column in [("recommend v.txt tea", 0), ("similar v.txt tea", 0), ("neighbors v.txt", 2)]:
        rows = [line.split("\t") for line in CliRunner().invoke(commands, arguments).stdout.splitlines()]
        assert [row[column] for row in rows if not column or row[0] == "tea"] == expected
    assert "'+ann\t1\t'=cmd\t" in run_recommend("--histories users.csv --id-column user").stdout
    directory = run_recommend("--histories users.csv --id-column user --out table").stdout.strip()
    assert pq.read_table(directory)["item"][0].as_py() == "=cmd"
