import json
import os
import subprocess

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sparkvec import SparkvecError, Vectors, export, load
from sparkvec.vectors.io import exporting

WORDS = ["<unk>", "</s>", "null", "nan", "NA", "007", "a\xa0b", "ő"]
MODEL = Vectors(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 5)))
FILE_FORMATS = ["word2vec-text", "word2vec-binary", "glove"]

keys = st.text(st.characters(codec="utf-8", exclude_characters=" \t\r\n\0\ufeff"), min_size=1, max_size=5)
values = st.floats(width=32, allow_nan=False, allow_infinity=False)


@st.composite
def generate_models(draw):
    words = draw(st.lists(keys, min_size=1, max_size=6, unique=True))
    return Vectors(words, draw(arrays(np.float32, (len(words), draw(st.integers(1, 4))), elements=values)))


def assert_vectors_equal(actual, expected):
    assert actual.words == expected.words
    np.testing.assert_array_equal(actual.matrix, expected.matrix)


@pytest.mark.parametrize("format", [*FILE_FORMATS, "fasttext", "mllib"])
@given(model=generate_models(), name=st.sampled_from(["out", "out.gz"]))
@example(model=MODEL, name="out")
@example(model=Vectors(["2", "b"], [[1], [2]]), name="out")
def test_export_round_trips_bitwise(tmp_path_factory, format, model, name):
    target = tmp_path_factory.mktemp("export") / name
    export(model, target, format)
    assert_vectors_equal(load(target), model)


@pytest.mark.parametrize("format", FILE_FORMATS)
@pytest.mark.parametrize("key", ["new york", "new\nyork"])
def test_export_rejects_or_replaces_whitespace_in_key(tmp_path, format, key):
    model = Vectors([key, "new-york"], np.eye(2))
    with pytest.raises(SparkvecError, match=r"york' .* --replace-whitespace"):
        export(model, tmp_path / "out", format)
    with pytest.raises(SparkvecError, match="2 keys would become 'new-york'"):
        export(model, tmp_path / "out", format, replace_whitespace="-")
    assert not list(tmp_path.iterdir())
    export(model, tmp_path / "out", format, replace_whitespace="_")
    assert load(tmp_path / "out").words == ["new_york", "new-york"]


def test_export_keeps_old_file_when_interrupted(tmp_path, monkeypatch):
    def raise_interrupt(keys, matrix):
        if "ő" in keys.to_pylist():
            raise KeyboardInterrupt
        return b"partial"

    export(MODEL, tmp_path / "out")
    monkeypatch.setattr(exporting, "VALUES_PER_CHUNK", 10)
    monkeypatch.setattr(exporting, "encode_text_rows", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        export(MODEL, tmp_path / "out", overwrite=True)
    assert os.listdir(tmp_path) == ["out"]
    assert_vectors_equal(load(tmp_path / "out"), MODEL)


def test_export_projector_writes_one_row_per_label(tmp_path):
    export(MODEL, tmp_path, "projector", top=7)
    assert (tmp_path / "metadata.tsv").read_text().split("\n") == [*WORDS[:7], ""]
    actual = np.loadtxt(tmp_path / "vectors.tsv", np.float32, delimiter="\t")
    np.testing.assert_array_equal(actual, MODEL.matrix[:7])
    assert '"vectors.tsv"' in (tmp_path / "projector_config.pbtxt").read_text()


def test_export_mllib_round_trips_through_spark(tmp_path, spark):
    from pyspark.ml.feature import Word2VecModel

    export(MODEL, tmp_path / "exported", "mllib")
    spark_model = Word2VecModel.load(str(tmp_path / "exported"))
    assert spark_model.getVectorSize() == MODEL.dim
    rows = dict(spark_model.getVectors().collect())
    assert_vectors_equal(Vectors(WORDS, [rows[word].toArray() for word in WORDS]), MODEL)
    spark_model.save(str(tmp_path / "saved"))
    spark_model.getVectors().write.parquet(str(tmp_path / "table"))
    for name in "saved", "table":
        assert_vectors_equal(Vectors(WORDS, load(tmp_path / name)[WORDS]), MODEL)


GENSIM_SCRIPT = """
import json, sys
from gensim.models import KeyedVectors
results = []
for path in sys.argv[1:]:
    binary, no_header = "binary" in path, "glove" in path
    model = KeyedVectors.load_word2vec_format(path, binary=binary, no_header=no_header)
    model.save_word2vec_format("gensim-" + path, binary=binary, write_header=not no_header)
    results.append([model.index_to_key, model.vectors.tolist()])
print(json.dumps(results))
"""


@pytest.mark.skipif("SPARKVEC_GENSIM" not in os.environ, reason="SPARKVEC_GENSIM names a Python with gensim")
def test_export_round_trips_through_gensim(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "VALUES_PER_CHUNK", 10)
    names = {format + suffix: format for format in FILE_FORMATS for suffix in ("", ".gz")}
    for name, format in names.items():
        export(MODEL, tmp_path / name, format)
    output = subprocess.check_output([os.environ["SPARKVEC_GENSIM"], "-c", GENSIM_SCRIPT, *names], cwd=tmp_path)
    for name, result in zip(names, json.loads(output), strict=True):
        assert_vectors_equal(Vectors(*result), MODEL)
        assert_vectors_equal(load(tmp_path / f"gensim-{name}"), MODEL)
