import pytest
from click.testing import CliRunner

import sparkvec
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


@pytest.mark.parametrize(
    ("name", "format"), [("v.bin", "word2vec-binary"), ("v.BIN.gz", "word2vec-binary"), ("v.vec", "word2vec-text")]
)
def test_export_format_follows_suffix(tmp_path, name, format):
    (tmp_path / "source.txt").write_text("tea 1 0\nmug 1 0.1\n")
    sparkvec.export(tmp_path / "source.txt", tmp_path / f"explicit-{name}", format)
    sparkvec.export(tmp_path / "source.txt", tmp_path / f"python-{name}")
    CliRunner().invoke(commands, ["export", str(tmp_path / "source.txt"), "--out", str(tmp_path / f"cli-{name}")])
    assert len({(tmp_path / f"{prefix}-{name}").read_bytes() for prefix in ("explicit", "python", "cli")}) == 1


def test_export_rejects_suffix_of_other_format(tmp_path):
    with pytest.raises(sparkvec.SparkvecError, match=r"suffix '\.csv'"):
        sparkvec.export(sparkvec.Vectors(["tea"], [[1]]), tmp_path / "v.csv")
