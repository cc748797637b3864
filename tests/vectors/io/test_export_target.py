import stat

import pytest

from sparkvec import SparkvecError, Vectors, combine, export, load
from sparkvec.vectors.io.exporting import FORMATS
from tests.support import snapshot_directory

MODEL = Vectors(["a", "b"], [[1, 2], [3, 4]])


@pytest.mark.parametrize("format", FORMATS)
def test_export_preserves_existing_files(tmp_path, format):
    (tmp_path / "notes").write_text("notes")
    for target in tmp_path / "notes", tmp_path:
        with pytest.raises(SparkvecError):
            export(MODEL, target, format)
    assert snapshot_directory(tmp_path) == {"notes": b"notes"}


@pytest.mark.parametrize("format", ["word2vec-text", "fasttext"])
def test_export_overwrite_keeps_permissions(tmp_path, format):
    (tmp_path / "private").touch(0o600)
    export(MODEL, tmp_path / "private", format, overwrite=True)
    assert (stat.S_IMODE((tmp_path / "private").stat().st_mode), load(tmp_path / "private").words) == (
        0o600,
        ["a", "b"],
    )


@pytest.mark.parametrize("format", ["glove", "mllib"])
@pytest.mark.parametrize(
    "name", ["run/manifest.json", "run/vectors", "run/vectors/new", "run/_sparkvec/new", "link/new", "run"]
)
def test_export_never_changes_files_of_run(tmp_path, format, name):
    combine([MODEL, MODEL], tmp_path / "run")
    (tmp_path / "link").symlink_to(tmp_path / "run/vectors")
    expected = snapshot_directory(tmp_path)
    with pytest.raises(SparkvecError):
        export(MODEL, tmp_path / name, format, overwrite=True)
    assert snapshot_directory(tmp_path) == expected


def test_export_may_add_to_its_run(tmp_path):
    combine([MODEL, MODEL], tmp_path)
    for top in 2, 1:
        export(tmp_path, tmp_path / "vectors.txt", top=top, overwrite=True)
        export(tmp_path, tmp_path / "mllib", "mllib", top, overwrite=True)
    assert [len(load(tmp_path / name)) for name in (".", "vectors.txt", "mllib")] == [2, 1, 1]


@pytest.mark.parametrize(
    ("source", "target", "format"),
    [
        ("model.txt", "model.txt", "word2vec-binary"),
        ("link", "model.txt", "glove"),
        ("mllib", "mllib", "mllib"),
        ("mllib/data", "mllib", "mllib"),
        ("mllib", "mllib/metadata/part-00000", "glove"),
    ],
)
def test_export_never_replaces_its_source(tmp_path, source, target, format):
    export(MODEL, tmp_path / "model.txt")
    export(MODEL, tmp_path / "mllib", "mllib")
    (tmp_path / "link").symlink_to(tmp_path / "model.txt")
    expected = snapshot_directory(tmp_path)
    with pytest.raises(SparkvecError, match="Choose another --out"):
        export(tmp_path / source, tmp_path / target, format, top=1, overwrite=True)
    assert snapshot_directory(tmp_path) == expected


@pytest.mark.parametrize("name", ["out.xz", "out.ZIP", "out.parquet", "out.ftz", "out.tar.gz"])
def test_export_rejects_misleading_suffix(tmp_path, name):
    with pytest.raises(SparkvecError, match="Unsupported --out suffix"):
        export(MODEL, tmp_path / name)
