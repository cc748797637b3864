import pytest

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import Manifest, StageRecord
from sparkvec.run_directory.publishing import apply_publication, plan_publication, resolve_file
from sparkvec.storage.paths import StoragePath
from tests.support import snapshot_directory


@pytest.fixture
def root(tmp_path):
    return StoragePath.from_uri(tmp_path)


@pytest.fixture
def manifest(root):
    """A committed publication that replaces data/a by a file of the same size, and makes old/b obsolete."""
    for name, content in {"data/a": b"old", "old/b": b"old", "staged/a": b"new"}.items():
        (root / name).write_bytes(content)
    previous = Manifest("run", {"data": StageRecord({}, {}, {"data/a": "data/a", "old/b": "old/b"}, {})})
    stages = {"data": StageRecord({}, {}, {"data/a": "staged/a"}, {})}
    return Manifest("run", stages, None, plan_publication(root, previous, stages))


def test_apply_publication_moves_and_deletes_files(root, manifest, tmp_path):
    apply_publication(root, manifest)
    assert snapshot_directory(tmp_path) == {"data/a": b"new"} and not (tmp_path / "old").exists()
    assert manifest.stages["data"].files == {"data/a": "data/a"} and manifest.publication is None


def test_apply_publication_completes_interrupted_publication(root, manifest, tmp_path):
    (root / "staged/a").move_to(root / "data/a")
    assert resolve_file(root, "data/a", "staged/a", manifest.publication) == root / "data/a"
    apply_publication(root, manifest)
    assert snapshot_directory(tmp_path) == {"data/a": b"new"}


def test_apply_publication_never_takes_old_file_for_its_replacement(root, manifest, tmp_path):
    (root / "staged/a").delete()
    with pytest.raises(SparkvecError, match="data/a"):
        apply_publication(root, manifest)
    assert snapshot_directory(tmp_path) == {"data/a": b"old", "old/b": b"old"}


def test_apply_publication_keeps_restrictive_permissions(root, manifest, tmp_path):
    (tmp_path / "data/a").chmod(0o600)
    apply_publication(root, manifest)
    assert (root / "data/a").get_permissions() == 0o600


def test_plan_publication_fails_for_missing_file(root):
    with pytest.raises(FileNotFoundError):
        plan_publication(root, Manifest("run"), {"data": StageRecord({}, {}, {"data/a": "staged/a"}, {})})
