from itertools import pairwise

import pytest

import sparkvec
from sparkvec import SparkvecError, Vectors
from sparkvec.evaluation import analogy_accuracy, read_pairs, read_questions, score_analogies, score_pairs


@pytest.mark.parametrize("words", [["sun", "shine", "red"], ["sun-n", "shine-v", "red-j"]])
def test_score_pairs_matches_lemma_form_with_or_without_suffixes(tmp_path, words):
    (tmp_path / "men").write_text("sun-n shine-v 40.000000\nsun-n red-j 10.000000\n")
    scores = score_pairs({"m": Vectors(words, [[1, 0], [1, 1], [0, 1]])}, read_pairs(tmp_path / "men"))
    assert scores.metrics["m"]["spearman"] == pytest.approx(1)


def test_score_pairs_keeps_suffix_unless_every_word_has_one(tmp_path):
    (tmp_path / "pairs").write_text("vitamin-a red 4\n")
    scores = score_pairs({"m": Vectors(["vitamin", "red"], [[1, 0], [1, 1]])}, read_pairs(tmp_path / "pairs"))
    assert scores.build_summary("m")["missing_words"] == ["vitamin-a"]


@pytest.fixture(scope="module")
def subword_model(synthetic_dataset, tmp_path_factory):
    return sparkvec.train(synthetic_dataset.corpus, tmp_path_factory.mktemp("run"), subwords=True, dim=16, epochs=1)


def test_score_pairs_uses_subword_vectors_for_unseen_words(subword_model, tmp_path):
    pairs = [(word, f"{other}x") for word, other in pairwise(subword_model.words[:12])]
    lines = [f"{first} {second} {subword_model.similarity(first, second)}" for first, second in pairs]
    (tmp_path / "pairs").write_text("\n".join(lines))
    summary = score_pairs({"m": subword_model}, read_pairs(tmp_path / "pairs")).build_summary("m")
    assert (summary["asked"], summary["spearman"]) == (11, pytest.approx(1))
    with pytest.raises(SparkvecError, match="covers 0 of 11"):
        sparkvec.evaluate(subword_model, tmp_path / "report", pairs=tmp_path / "pairs", top=100)


def test_score_analogies_uses_subword_vectors_for_all_words_but_answer(subword_model, tmp_path):
    a, b, c = subword_model.words[20:23]
    [(answer, _)] = subword_model.analogy(a, b, f"{c}x", topn=1)
    (tmp_path / "questions").write_text(f"{a} {b} {c}x {answer}\n{a} {b} {c} {answer}x\n")
    summary = score_analogies({"m": subword_model}, read_questions(tmp_path / "questions")).build_summary("m")
    assert (summary["asked"], summary["right"], summary["missing_words"]) == (1, 1, [f"{answer}x"])
    with pytest.raises(SparkvecError, match="covers 0 of 2"):
        analogy_accuracy(subword_model, tmp_path / "questions")
