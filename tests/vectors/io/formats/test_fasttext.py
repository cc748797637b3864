import gzip
import json
import os
import shutil
import struct
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from sparkvec import SparkvecError, Vectors, export, load
from sparkvec.vectors.io.formats import fasttext
from sparkvec.vectors.subwords import SubwordTable, compute_ngram_buckets

FASTTEXT = os.environ.get("SPARKVEC_FASTTEXT") or shutil.which("fasttext")
LEE_MODEL = Path(os.environ.get("SPARKVEC_DATA", "."), "lee_fasttext.bin")
requires_fasttext = pytest.mark.skipif(not FASTTEXT, reason="needs fasttext on PATH, or SPARKVEC_FASTTEXT")
requires_gensim = pytest.mark.skipif("SPARKVEC_GENSIM" not in os.environ, reason="needs SPARKVEC_GENSIM")

WORDS = ["the", "walking", "talked", "árvíztűrő", "日本語", "a"]
UNSEEN_WORDS = ["walked", "talking", "tűrő", "日本語😀"]
BUCKET_COUNT, DIM = 50, 4
INPUT_MATRIX = np.random.default_rng(0).normal(size=(len(WORDS) + BUCKET_COUNT, DIM)).astype(np.float32)
GENSIM_SCRIPT = """
import json, sys
from gensim.models.fasttext import load_facebook_model
words = json.load(sys.stdin)
models = [load_facebook_model(path).wv for path in sys.argv[1:]]
print(json.dumps([[model[word].tolist() for word in words if model.bucket or word in model] for model in models]))
"""


def encode_model(version=12, model=2, labels=(), pruned_count=-1, is_quantized=False, bucket_count=BUCKET_COUNT):
    """A synthetic .bin. Version None has the layout that preceded the signature."""
    data = struct.pack("<2i", 793712314, version) if version else b""
    data += struct.pack("<12id", DIM, 5, 5, 1, 5, 1, 2, model, bucket_count, 3, 6, 100, 1e-4)
    data += struct.pack("<3iq", len(WORDS) + len(labels), len(WORDS), len(labels), 99)
    data += struct.pack("<q", pruned_count) if version else b""
    for row, word in enumerate([*WORDS, *labels]):
        data += word.encode() + struct.pack("<xq?", 20 - row, word in labels)
    flag = struct.pack("?", is_quantized) if version else b""
    data += flag + struct.pack("<2q", len(WORDS) + bucket_count, DIM) + INPUT_MATRIX.tobytes()
    return data + flag + struct.pack("<2q", len(labels or WORDS), DIM) + bytes(4 * DIM * len(labels or WORDS))


def compute_reference_vector(word, words=WORDS):
    rows = list(len(WORDS) + compute_ngram_buckets(pa.array([word]), 3, 6, BUCKET_COUNT)[1])
    return INPUT_MATRIX[rows + ([words.index(word)] if word in words else [])].mean(axis=0)


def create_subword_model(bucket_count=5000, words=WORDS):
    """Values stay below 1, where fastText prints five decimals."""
    buckets = np.unique(compute_ngram_buckets(pa.array(words), 2, 5, bucket_count)[1])
    rng = np.random.default_rng(0)
    table = SubwordTable(buckets, rng.uniform(-1, 1, (len(buckets), 10)).astype(np.float32), 2, 5, bucket_count)
    return Vectors(words, rng.uniform(-1, 1, (len(words), 10)), subwords=table)


def assert_matches_fasttext(path, vectors, words):
    command = [FASTTEXT, "print-word-vectors", path]
    lines = subprocess.check_output(command, input="\n".join(words).encode()).splitlines()
    expected = np.array([line.split()[1:] for line in lines], float)
    # fastText prints five significant digits, which rounds values below 1 by at most 5e-6.
    assert 0 < np.abs(expected).max() < 1
    np.testing.assert_allclose(vectors[words], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("version", [None, 11, 12])
@pytest.mark.parametrize("top", [None, 2])
def test_load_composes_known_and_unseen_words(load_bytes, monkeypatch, version, top):
    monkeypatch.setattr(fasttext, "VALUES_PER_CHUNK", 3 * DIM)
    data = encode_model(version)
    for vectors in load_bytes(data, top=top), load_bytes(gzip.compress(data), "model.bin.gz", top=top):
        assert (vectors.words, vectors.counts.tolist()) == (WORDS[:top], [*range(20, 14, -1)][:top])
        expected = [compute_reference_vector(word, WORDS[:top]) for word in WORDS + UNSEEN_WORDS]
        np.testing.assert_allclose(vectors[WORDS + UNSEEN_WORDS], expected, atol=1e-6)


def test_load_supervised_model_drops_labels(load_bytes):
    vectors = load_bytes(encode_model(model=3, labels=["__label__a"]))
    np.testing.assert_allclose(vectors.matrix, [*map(compute_reference_vector, WORDS)], atol=1e-6)
    version_11_vectors = load_bytes(encode_model(11, model=3, labels=["__label__a"]))
    assert version_11_vectors.subwords is None
    np.testing.assert_array_equal(version_11_vectors.matrix, INPUT_MATRIX[: len(WORDS)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"is_quantized": True}, r"quantized fastText model \(\.ftz\)"),
        ({"pruned_count": 7}, r"quantized fastText model \(\.ftz\)"),
        ({"version": 13}, "version 13"),
        ({"bucket_count": 2**31 - 1}, "ends inside the input matrix"),
        ({"bucket_count": -1}, "out of range"),
    ],
)
def test_load_rejects_unsupported_model(load_bytes, options, message):
    with pytest.raises(SparkvecError, match=message):
        load_bytes(encode_model(**options))


def test_load_rejects_truncated_model(load_bytes):
    data = encode_model()
    for size in range(4, len(data), 13):
        with pytest.raises(SparkvecError, match="truncated or corrupt fastText model"):
            load_bytes(data[:size])


@pytest.mark.parametrize("name", ["model.bin", "model.bin.gz"])
def test_export_round_trips_known_and_unseen_words(tmp_path, monkeypatch, name):
    monkeypatch.setattr(fasttext, "VALUES_PER_CHUNK", 40)
    model = create_subword_model(bucket_count=500)
    export(model, tmp_path / name, "fasttext", top=5)
    loaded = load(tmp_path / name)
    assert (loaded.words, loaded.subwords.buckets.tolist()) == (WORDS[:5], model.subwords.buckets.tolist())
    np.testing.assert_allclose(loaded[WORDS + UNSEEN_WORDS], model.head(5)[WORDS + UNSEEN_WORDS], atol=1e-6)


def test_export_and_load_do_not_materialize_unused_buckets(tmp_path):
    model = create_subword_model(bucket_count=2_000_000)  # 80 MB if dense
    tracemalloc.start()
    try:
        export(model, tmp_path / "model.bin.gz", "fasttext")
        np.testing.assert_allclose(load(tmp_path / "model.bin.gz")["walked"], model["walked"], atol=1e-6)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@requires_fasttext
@pytest.mark.parametrize("options", ["skipgram", "cbow -minn 1 -maxn 8"])
def test_load_matches_fasttext_on_its_own_model(tmp_path, options):
    sentences = np.random.default_rng(0).choice(WORDS, (300, 8))
    (tmp_path / "corpus.txt").write_text("\n".join(map(" ".join, sentences)), encoding="utf-8")
    arguments = (
        f"{options} -input corpus.txt -output model -dim 8 -bucket 999 -lr 0.001 -epoch 1 -t 1 -thread 1 -verbose 0"
    )
    subprocess.run([FASTTEXT, *arguments.split()], cwd=tmp_path, check=True)
    vectors = load(tmp_path / "model.bin")
    assert set(vectors.words) == {*WORDS, "</s>"}
    assert_matches_fasttext(tmp_path / "model.bin", vectors, vectors.words + UNSEEN_WORDS)


@requires_fasttext
def test_fasttext_loads_export(tmp_path):
    model = create_subword_model(words=[*WORDS, "</s>"])
    export(model, tmp_path / "subwords.bin", "fasttext")
    assert_matches_fasttext(tmp_path / "subwords.bin", model, model.words + UNSEEN_WORDS)
    export(Vectors(model.words, model.matrix), tmp_path / "plain.bin", "fasttext")
    assert_matches_fasttext(tmp_path / "plain.bin", model, model.words)


@requires_gensim
def test_gensim_loads_export(tmp_path):
    model, words = create_subword_model(), WORDS + UNSEEN_WORDS
    export(model, tmp_path / "subwords.bin", "fasttext")
    export(Vectors(model.words, model.matrix), tmp_path / "plain.bin", "fasttext")
    command = [os.environ["SPARKVEC_GENSIM"], "-c", GENSIM_SCRIPT, "subwords.bin", "plain.bin"]
    subword_matrix, plain_matrix = json.loads(
        subprocess.check_output(command, input=json.dumps(words), text=True, cwd=tmp_path)
    )
    np.testing.assert_allclose(subword_matrix, model[words], rtol=0, atol=1e-5)
    np.testing.assert_array_equal(plain_matrix, model.matrix)


@pytest.mark.skipif(not LEE_MODEL.exists(), reason="needs gensim's lee_fasttext.bin and .vec in SPARKVEC_DATA")
def test_load_matches_vec_file_of_early_fasttext():
    actual, expected = load(LEE_MODEL), load(LEE_MODEL.with_suffix(".vec"))
    assert actual.words == expected.words
    np.testing.assert_allclose(actual.matrix, expected.matrix, rtol=5e-5, atol=1e-6)  # five significant digits
