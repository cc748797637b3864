import json
import os
import subprocess

import numpy as np
import pytest

from sparkvec import SparkvecError, Vectors, load
from sparkvec.evaluation import analogy_accuracy, read_pairs, read_questions, score_analogies, score_pairs
from sparkvec.vectors.hybrid import concatenate

GLOVE, WORD2VEC = "glove-6b-100d-37k.txt.gz", "googlenews-44k.bin.gz"
CASED_MODEL = Vectors(
    ["man", "king", "woman", "queen", "Woman", "Queen", "apple"],
    [[1, 0, 0], [1, 0, 1], [0, 1, 0], [0, 1, 9], [-0.29, 1, 0.71], [0, 1, 1], [0, -1, 0]],
)


@pytest.fixture
def questions(tmp_path):
    lines = [": family", "man king woman queen", ": gram1", "MAN KING WOMAN apple", "man king woman pear"]
    (tmp_path / "q.txt").write_text("\n".join(lines))
    return tmp_path / "q.txt"


def test_score_analogies_excludes_question_words_and_ignores_case(questions):
    scores = score_analogies({"m": CASED_MODEL}, read_questions(questions))
    table, summary = scores.table("m").to_pydict(), scores.build_summary("m")
    assert (table["answer"], table["right"]) == (["Queen", "Queen"], [True, False])
    assert table["deviation"] == pytest.approx([0.5**0.5 - 82**-0.5, 0.5**0.5 + 1])
    assert (summary["asked"], summary["skipped"], summary["accuracy"]) == (2, 1, 0.5)
    assert (summary["semantic"]["accuracy"], summary["syntactic"]["accuracy"]) == (1, 0)
    assert analogy_accuracy(CASED_MODEL, questions) == 0.5


def test_score_analogies_uses_questions_that_all_models_cover(questions):
    scores = score_analogies({"full": CASED_MODEL, "truncated": CASED_MODEL.head(4)}, read_questions(questions))
    assert scores.evaluated_indices.tolist() == [0]
    assert scores.evaluable_counts == {"full": 2, "truncated": 1}
    assert [scores.answers[label].words[0] for label in scores.answers] == [["Queen"], ["queen"]]


def test_analogy_accuracy_names_missing_words_if_no_question_is_covered(questions):
    with pytest.raises(SparkvecError, match=r"No question.*missing words include 'queen', 'apple', 'pear'"):
        analogy_accuracy(CASED_MODEL, questions, top=3)


def test_score_analogies_accepts_any_alternative_answer(tmp_path):
    (tmp_path / "relation.txt").write_text("man\tduke/king\nwoman\tpear/apple/queen\n")
    scores = score_analogies({"m": CASED_MODEL}, read_questions(tmp_path / "relation.txt"))
    assert scores.answers["m"].words[0][0] == "Queen"
    assert scores.answers["m"].is_correct[0].all()
    assert scores.build_summary("m")["asked"] == 2


def test_score_analogies_reproduces_figures_of_published_vectors(data):
    glove, word2vec = load(data / GLOVE), load(data / WORD2VEC)
    cases = [(glove, 36_743, 0.1117, 6882), (word2vec, 43_981, 0.1086, 8607)]
    for sources in [glove, word2vec], [word2vec, glove]:
        cases += [
            (concatenate(sources), 42_567, 0.0949, 8530),
            (concatenate(sources, "none"), 42_567, 0.1097, 7110),
        ]
    models = {str(index): case[0] for index, case in enumerate(cases)}
    scores = score_analogies(models, read_questions(data / "questions-words.txt"))
    for label, (model, vocabulary_size, deviation, correct_count) in zip(models, cases, strict=True):
        summary = scores.build_summary(label)
        assert (len(model), summary["asked"]) == (vocabulary_size, 11_312)
        assert summary["deviation"] == pytest.approx(deviation, abs=0.0005)
        assert summary["right"] == pytest.approx(correct_count, abs=5)


GENSIM_SCRIPT = """
import json, sys
from gensim.models import KeyedVectors
model = KeyedVectors.load_word2vec_format(sys.argv[1], no_header=True, limit=8000)
total = model.evaluate_word_analogies(sys.argv[2])[1][-1]
questions = [[word.lower() for word in question] for question in total["correct"] + total["incorrect"]]
cosmul = sum(model.most_similar_cosmul([b, c], [a], topn=1)[0][0] == d for a, b, c, d in questions)
spearman = [model.evaluate_word_pairs(path)[1][0] for path in sys.argv[3:]]
print(json.dumps([len(questions), len(total["correct"]), cosmul, spearman]))
"""


@pytest.mark.skipif("SPARKVEC_GENSIM" not in os.environ, reason="SPARKVEC_GENSIM names a Python with gensim")
def test_scores_match_gensim(data):
    files = [data / name for name in (GLOVE, "questions-words.txt", "wordsim353.tsv", "simlex999.txt")]
    output = subprocess.check_output([os.environ["SPARKVEC_GENSIM"], "-c", GENSIM_SCRIPT, *files])
    *expected_counts, expected_correlations = json.loads(output)
    models = {"m": load(files[0], top=8000)}
    is_correct = score_analogies(models, read_questions(files[1])).answers["m"].is_correct
    assert [len(is_correct), *is_correct.sum(axis=0)] == expected_counts
    correlations = [score_pairs(models, read_pairs(file)).metrics["m"]["spearman"] for file in files[2:]]
    np.testing.assert_allclose(correlations, expected_correlations, atol=1e-5)
