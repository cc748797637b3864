"""Scoring vectors on analogy questions, rated word pairs and item sequences."""

from sparkvec.evaluation.analogies import analogy_accuracy, score_analogies
from sparkvec.evaluation.datasets.pair_files import read_pairs
from sparkvec.evaluation.datasets.question_files import read_questions
from sparkvec.evaluation.pairs import score_pairs

__all__ = ["analogy_accuracy", "read_pairs", "read_questions", "score_analogies", "score_pairs"]
