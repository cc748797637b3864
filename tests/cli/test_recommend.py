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
