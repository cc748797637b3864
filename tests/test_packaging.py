"""The package installs outside the checkout, and trains there. The dependencies are this environment's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import sparkvec

ROOT = Path(__file__).parents[1]


def run_pip(command, *arguments):
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run([sys.executable, "-m", "pip", command, *options, *arguments], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_trains_and_writes_report(source, synthetic_dataset, tmp_path):
    if source == "wheel":
        run_pip("wheel", "--wheel-dir", tmp_path, ROOT)
        [requirement] = tmp_path.glob("sparkvec-*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    run_pip("install", "--target", target := tmp_path / "site-packages", requirement)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}, "text": True}
    location = subprocess.check_output([sys.executable, "-c", "import sparkvec; print(sparkvec.__file__)"], **options)
    assert Path(location.strip()).is_relative_to(target)
    arguments = ["--out", "run", "--dim", "32", "--epochs", "2", "--analogies", synthetic_dataset.questions]
    subprocess.run([target / "bin/sparkvec", "train", synthetic_dataset.corpus, *arguments], check=True, **options)
    assert sparkvec.evaluate(tmp_path / "run", analogies=synthetic_dataset.questions)[0]["accuracy"] > 0.9
    assert "svg+xml" in (tmp_path / "run/report.html").read_text()
    assert (target / "sparkvec/backends/spark/log4j2.properties").exists()
