from click.testing import CliRunner

from sparkvec.cli import commands


def test_export_replaces_file_only_with_overwrite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("x 0.5 -2.25\ny 3 4\n")
    (tmp_path / "out.vec").write_text("existing")
    arguments = "export in.txt --format word2vec-text --out out.vec --top 1"
    assert "--overwrite" in CliRunner().invoke(commands, arguments).stderr
    assert CliRunner().invoke(commands, f"{arguments} --overwrite").exit_code == 0
    assert (tmp_path / "out.vec").read_text() == "1 2\nx 0.5 -2.25\n"


def test_export_converts_encoding_to_utf8(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("avó 1 2\navô 3 4\n", encoding="latin-1")
    assert CliRunner().invoke(commands, "export in.txt --encoding latin-1 --format glove --out out.txt").exit_code == 0
    assert (tmp_path / "out.txt").read_text(encoding="utf-8") == "avó 1 2\navô 3 4\n"
