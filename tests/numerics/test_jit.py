import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sparkvec
from sparkvec.numerics.jit import _iter_kernel_sources, kernel

PACKAGE_DIRECTORY = Path(sparkvec.__file__).parent
SCRIPT = """
import numpy as np
from sparkvec.numerics.rng import fill_uniform
rows = np.zeros((1, 1), np.float32)
fill_uniform(rows, 1, 0, 1, 1.0, np.uint64(7))
print(rows[0, 0], len(fill_uniform.stats.cache_hits))
"""


def test_kernel_cache_is_invalidated_by_model_source_and_works_from_zip(tmp_path):
    def run_script(python_path, cache_directory):
        environment = os.environ | {"PYTHONPATH": str(python_path), "XDG_CACHE_HOME": str(cache_directory)}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).split()

    source = tmp_path / "source"
    shutil.copytree(PACKAGE_DIRECTORY, source / "sparkvec")
    value, hit_count = run_script(source, tmp_path)
    assert hit_count == "0" and run_script(source, tmp_path) == [value, "1"]
    with open(source / "sparkvec/models/word2vec/kernels/losses.py", "a") as file:
        file.write("# changed\n")
    assert run_script(source, tmp_path) == [value, "0"]
    archive = shutil.make_archive(tmp_path / "package", "zip", source)
    assert run_script(archive, cache_directory=archive) == [value, "0"]  # a cache directory that cannot be created


def increment(value):
    return value + 1


@pytest.mark.parametrize("corruption", ["zeros", "flipped-bit", "truncated", "empty"])
def test_corrupt_kernel_is_recompiled_and_replaced(tmp_path, monkeypatch, corruption):
    def count_cache_hits():
        compiled = kernel(increment)
        assert compiled(1) == 2
        return len(compiled.stats.cache_hits)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert count_cache_hits() == 0
    (file,) = (tmp_path / "sparkvec/kernels").iterdir()
    content = file.read_bytes()
    offset = content.index(b"\x7fELF") + 64  # the machine code follows the ELF header
    corrupt_contents = {
        "zeros": content[:offset] + bytes(4096) + content[offset + 4096 :],
        "flipped-bit": content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :],
        "truncated": content[:offset],
        "empty": b"",
    }
    file.write_bytes(corrupt_contents[corruption])
    assert count_cache_hits() == 0
    assert count_cache_hits() == 1
    assert list(file.parent.iterdir()) == [file]


def test_failed_cache_write_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    kernel(increment)(1)
    (file,) = (tmp_path / "sparkvec/kernels").iterdir()
    file.unlink()
    file.mkdir()
    assert kernel(increment)(1) == 2
    assert list(file.parent.iterdir()) == [file]


def test_source_digest_covers_every_file_with_compiled_code():
    sources = {file.read_bytes() for file in PACKAGE_DIRECTORY.rglob("*.py")}
    decorators = (b"@kernel\n", b"@inline\n", b"@define_intrinsic(")
    kernel_sources = {source for source in sources if any(decorator in source for decorator in decorators)}
    assert (PACKAGE_DIRECTORY / "models/glove/kernels.py").read_bytes() in kernel_sources
    assert kernel_sources <= set(_iter_kernel_sources(PACKAGE_DIRECTORY))
