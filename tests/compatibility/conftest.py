"""`format_1.tar.xz` holds what version 0.1.0 (commit e980676) wrote from a synthetic corpus. Never regenerate it.

Its runs have `dim=8, threads=1, seed=3, keep_output=True` and the `RUN_SETTINGS` of the tests. Each `interrupted_*`
directory was stopped after its first checkpoint. `expected.json` holds what that version read back.
"""

import json
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Extract the archive, change into it, and return `expected.json`."""
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path / "format_1")
    return json.loads(Path("expected.json").read_text())
