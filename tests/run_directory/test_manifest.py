import json
from dataclasses import replace

import pytest

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import (
    CheckpointMetadata,
    Manifest,
    PendingRun,
    Publication,
    StageRecord,
    StageSpec,
    read_manifest,
    write_manifest,
)
from sparkvec.storage.paths import StoragePath

RECORD = StageRecord({"dim": 3, "corpus_fingerprint": "f"}, {"dim": 3}, {"vectors/a": "_sparkvec/jobs/1/a"}, {"n": 1})
CHECKPOINT = replace(RECORD, metadata=CheckpointMetadata({"replicas": 2, "rounds": 5}, 1, [[0.5, 3]], 4))
MANIFEST = Manifest(
    "run",
    {"vectors": RECORD, "corpus": StageRecord({}, {"min_count": 2}, {}, {})},
    PendingRun({"vectors": StageSpec({"dim": 4}, {"dim": 4})}, {"vocab": RECORD}, CHECKPOINT),
    Publication({"vectors/a": "1-0"}, ["vectors/b"]),
)


@pytest.fixture
def root(tmp_path):
    return StoragePath.from_uri(tmp_path)


def test_read_manifest_returns_what_was_written(root):
    write_manifest(root, MANIFEST, "1")
    assert read_manifest(root) == MANIFEST


def test_serialize_takes_top_level_settings_from_vectors():
    document = json.loads(MANIFEST.serialize())
    assert (document["format"], document["settings"], document["corpus"]) == (2, {"dim": 3}, "f")


@pytest.mark.parametrize("content", [b"", b"{}", b'["sparkvec"]', b'{"tool": "sparkvec"}', b"\xff", b'by "sparkvec"'])
def test_read_manifest_ignores_other_programs_file(root, content):
    (root / "manifest.json").write_bytes(content)
    assert read_manifest(root) is None


@pytest.mark.parametrize(
    "corrupt_document",
    [
        *(lambda document, key=key: document.pop(key) for key in ("format", "stages", "pending", "artifact_type")),
        lambda document: document["stages"]["vectors"].pop("files"),
        lambda document: document["stages"]["vectors"].update(files=["a"]),
        lambda document: document["stages"]["vectors"].update(files={"../a": "../a"}),
        lambda document: document["publication"].update(obsolete_files=["../a"]),
        lambda document: document["pending"].update(specs={}),
        lambda document: document.update(stages=[]),
        lambda document: document.update(format="2"),
        lambda document: document.update(format=1),
    ],
)
def test_read_manifest_rejects_invalid_structure(root, corrupt_document):
    document = json.loads(MANIFEST.serialize())
    corrupt_document(document)
    (root / "manifest.json").write_bytes(json.dumps(document).encode())
    with pytest.raises(SparkvecError, match=r"manifest\.json is a corrupt"):
        read_manifest(root)


def test_read_manifest_rejects_truncated_file(root):
    (root / "manifest.json").write_bytes(MANIFEST.serialize()[:200])
    with pytest.raises(SparkvecError, match=r"manifest\.json is a corrupt"):
        read_manifest(root)


def test_read_manifest_rejects_newer_format(root):
    (root / "manifest.json").write_bytes(b'{"program": "sparkvec", "format": 99}')
    with pytest.raises(SparkvecError, match=r"format 99\. Upgrade"):
        read_manifest(root)


def test_read_manifest_recovers_from_interrupted_rename(root, monkeypatch):
    write_manifest(root, Manifest("run"), "1")
    monkeypatch.setattr(StoragePath, "move_to", lambda _, target: target.delete())
    write_manifest(root, MANIFEST, "2")
    (root / "_sparkvec/manifests/3").write_bytes(MANIFEST.serialize()[:200])
    assert read_manifest(root) == MANIFEST
