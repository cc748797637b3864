"""`format_1.tar.xz` holds what version 0.1.0 (commit e980676) wrote from a synthetic corpus. Never regenerate it.

Its runs have `dim=8, threads=1, seed=3, keep_output=True` and the `RUN_SETTINGS` of the tests. Each `interrupted_*`
directory was stopped after its first checkpoint. `expected.json` holds what that version read back.
test_format_2.py describes `format_2.tar.xz`.
"""

import json
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def expected(request, tmp_path, monkeypatch):
    """Extract the archive that the test module is named after, change into it, and return `expected.json`."""
    archive_name = request.path.stem.removeprefix("test_")
    with tarfile.open(Path(__file__).with_name(f"{archive_name}.tar.xz")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path / archive_name)
    return json.loads(Path("expected.json").read_text())
