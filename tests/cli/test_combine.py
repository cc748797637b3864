from click.testing import CliRunner

from sparkvec import load
from sparkvec.cli import commands


def test_combine_concatenates_first_rows_of_two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("x 1 2\né 3 4\nz 5 6\n", encoding="latin-1")
    (tmp_path / "b.vec").write_text("3 1\né 7\nz 8\nx 9\n", encoding="latin-1")
    result = CliRunner().invoke(commands, "combine a.txt b.vec --out both --scale none --top 2 --encoding latin-1")
    assert result.exit_code == 0
    assert (load("both").words, load("both").matrix.tolist()) == (["é"], [[3, 4, 7]])
