import json
import os
import subprocess
from collections import Counter
from itertools import chain, pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkvec
from sparkvec.corpus import counting_tasks
from sparkvec.corpus.phrases import detection as phrase_detection
from sparkvec.corpus.phrases import tasks as phrase_tasks
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError
from tests.support import read_word_counts

GENSIM_SCRIPT = """
import json, sys
from gensim.models.phrases import Phrases
print(json.dumps(Phrases(line.split() for line in open(sys.argv[1], encoding="utf-8")).export_phrases()))
"""


def find_reference_phrases(sentences, min_count, threshold):
    word_counts, pair_counts = Counter(chain(*sentences)), Counter(chain(*map(pairwise, sentences)))
    ngram_count = len(word_counts) + len(pair_counts)
    scores = {
        (left, right): (count - min_count) / (word_counts[left] * word_counts[right]) * ngram_count
        for (left, right), count in pair_counts.items()
    }
    return {pair: score for pair, score in scores.items() if score > threshold}


def join_reference_phrases(sentence, phrases):
    tokens, index = [], 0
    while index < len(sentence):
        length = 2 if tuple(sentence[index : index + 2]) in phrases else 1
        tokens.append("_".join(sentence[index : index + length]))
        index += length
    return tokens


def read_phrase_scores(directory, pass_number=1):
    rows = pq.read_table(directory / "phrases").to_pylist()
    return {(row["left"], row["right"]): row["score"] for row in rows if row["pass"] == pass_number}


def generate_sentences(phrase="New York Times"):
    rng = np.random.default_rng(0)
    sentences = [[f"w{index}" for index in rng.integers(300, size=6)] for _ in range(400)]
    return [
        " ".join([*sentence[:3], *[phrase] * (index % 20 == 0), *sentence[3:]])
        for index, sentence in enumerate(sentences)
    ]


@given(st.lists(st.lists(st.sampled_from(["a", "b", "ő", "a_b", "ee"]), max_size=12), max_size=20), st.integers(1, 2))
def test_phrases_match_reference_for_two_passes(tmp_path, monkeypatch, sentences, min_count):
    monkeypatch.setattr(phrase_detection, "TOKENS_PER_SHARD", 40)
    sentences = [*sentences, ["x"], ["x"], ["rare", "words"]]
    sparkvec.vocab(sentences, tmp_path, phrases=2, phrase_threshold=0.3, min_count=min_count, overwrite=True)
    for pass_number in (1, 2):
        phrases = find_reference_phrases(sentences, min_count, 0.3)
        assert read_phrase_scores(tmp_path, pass_number) == pytest.approx(phrases)
        sentences = [join_reference_phrases(sentence, phrases) for sentence in sentences]
    expected_counts = {word: count for word, count in Counter(chain(*sentences)).items() if count >= min_count}
    assert read_word_counts(tmp_path) == expected_counts


def test_phrase_scores_do_not_depend_on_partitioning(optional_spark, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PARTITION_BYTES", 1500)
    monkeypatch.setattr(counting_tasks, "PARTITION_BYTES", 1500)
    monkeypatch.setattr(phrase_detection, "TOKENS_PER_SHARD", 1000)
    monkeypatch.setattr(phrase_tasks, "MERGE_BUFFER_KEYS", 0)
    (tmp_path / "a.txt").write_text("\n".join(sentences := generate_sentences()))
    sparkvec.vocab(tmp_path / "a.txt", tmp_path / "out", phrases=1, spark=optional_spark)
    expected = find_reference_phrases([sentence.split() for sentence in sentences], 5, 10)
    assert expected and read_phrase_scores(tmp_path / "out") == pytest.approx(expected, rel=1e-12)


def test_phrases_equal_gensims(data, tmp_path):
    if not os.environ.get("SPARKVEC_GENSIM"):
        pytest.skip("SPARKVEC_GENSIM does not name a Python that has gensim")
    corpus = tmp_path / "a.txt"
    corpus.write_text(subprocess.check_output(["gzip", "-dc", data / "hungarian.txt.gz"], text=True).replace("_", "-"))
    sparkvec.vocab(corpus, tmp_path / "out", phrases=1)
    expected = json.loads(subprocess.check_output([os.environ["SPARKVEC_GENSIM"], "-c", GENSIM_SCRIPT, corpus]))
    actual = {"_".join(pair): score for pair, score in read_phrase_scores(tmp_path / "out").items()}
    assert len(expected) > 1000 and actual == pytest.approx(expected, rel=1e-5)


def test_queries_apply_phrases_after_vocabulary_is_replaced(tmp_path):
    sparkvec.vocab(generate_sentences(), tmp_path / "counts", phrases=2, lowercase=True)
    sparkvec.train(tmp_path / "counts", tmp_path / "out", dim=8, epochs=1)
    sparkvec.vocab(generate_sentences(), tmp_path / "out", overwrite=True)
    vectors = sparkvec.load(tmp_path / "out")
    assert vectors.index("New York Times") == vectors.words.index("new_york_times")
    assert "york new" not in vectors and not (tmp_path / "out/phrases").exists()


def test_warm_start_keeps_phrases_that_are_rare_in_new_corpus(tmp_path):
    old_vectors = sparkvec.train(generate_sentences("new york"), tmp_path, phrases=1, dim=8, epochs=1)
    new_vectors = sparkvec.train([*generate_sentences("los angeles"), "in new york"], init=tmp_path, epochs=1)
    assert new_vectors.counts[new_vectors.index("new york")] == old_vectors.counts[old_vectors.index("new york")] + 1
    assert "los_angeles" in new_vectors


def test_phrases_reject_integer_ids(tmp_path):
    with pytest.raises(SparkvecError, match="integer ids"):
        sparkvec.vocab([[1, 2]] * 9, tmp_path, phrases=1)
