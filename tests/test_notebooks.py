from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import sparkvec
from sparkvec import synthetic_corpus

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    runs_directory = tmp_path_factory.mktemp("notebooks")
    dataset = synthetic_corpus.write_dataset(runs_directory, 10_000)
    dataset.questions.rename(runs_directory / "questions.txt")
    runs = {"skipgram": {"analogies": runs_directory / "questions.txt"}, "glove": {"model": "glove"}}
    for name, settings in (runs | {"subwords": {"subwords": True}}).items():
        sparkvec.train(dataset.corpus, runs_directory / name, dim=32, **settings)
    return runs_directory


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_saved_without_outputs(path):
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


@pytest.mark.parametrize(
    ("name", "run_name", "expected_text", "figure_count"),
    [
        ("quick-start", "skipgram", "Epoch 5/5: planted-questions.txt: accuracy", 0),
        ("analogy-experiment", "skipgram", "is better than random", 4),
        ("inside-a-run", "skipgram", "This run has no co-occurrences", 2),
        ("inside-a-run", "glove", " · ", 2),
        ("recommendations", "skipgram", "Hit rate at 10: 0.9", 0),
    ],
)
def test_notebook_runs(runs_directory, monkeypatch, name, run_name, expected_text, figure_count):
    monkeypatch.setenv("SPARKVEC_RUN", str(runs_directory / run_name))
    monkeypatch.setenv("SPARKVEC_OTHER", str(runs_directory / "glove"))
    monkeypatch.setenv("SPARKVEC_SUBWORDS", str(runs_directory / "subwords"))
    monkeypatch.setenv("SPARKVEC_ANALOGIES", str(runs_directory / "questions.txt"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOKS[0].with_stem(name), 4)
    NotebookClient(notebook, timeout=300).execute(cwd=runs_directory)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(expected_text in output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == figure_count
