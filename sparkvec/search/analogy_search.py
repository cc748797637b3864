"""Answering analogy questions in bulk."""

from functools import partial
from typing import Literal

import numpy as np

from sparkvec.numerics.layout import Float32Array, Int64Array
from sparkvec.search.exact import ROWS_PER_TILE, ChunkScorer, TileScorer, search_top_k

type AnalogyRule = Literal["3CosAdd", "3CosMul"]

ANALOGY_RULES: tuple[AnalogyRule, ...] = ("3CosAdd", "3CosMul")
PAIRS_PER_CHUNK = 8192
COSMUL_EPSILON = np.float32(1e-6)
COSINE_TOLERANCE = np.float32(1e-4)  # far above the rounding error between two computations of one cosine


def compute_pairwise_cosines(unit: Float32Array, first_rows: Int64Array, second_rows: Int64Array) -> Float32Array:
    """The cosine of each pair of `first_rows` and `second_rows` of `unit`. A repeated pair is computed once."""
    pair_codes, pair_indices = np.unique(first_rows * len(unit) + second_rows, return_inverse=True)
    chunk_count = len(pair_codes) // PAIRS_PER_CHUNK + 1
    chunks = (np.divmod(codes, len(unit)) for codes in np.array_split(pair_codes, chunk_count))
    return np.asarray(np.concatenate([np.vecdot(unit[left], unit[right]) for left, right in chunks])[pair_indices])


def _compute_analogy_terms(
    rule: AnalogyRule, a: Float32Array, b: Float32Array, c: Float32Array
) -> tuple[Float32Array, Float32Array, np.ufunc]:
    """From a word's cosines with a, b and c, the two terms of its score and the operation that combines them.

    3CosAdd is (cos b − cos a) + cos c. 3CosMul (Levy and Goldberg, 2014) is (p_b / (p_a + ε)) × p_c, where
    p = (1 + cos) / 2. Both increase with each term, so the terms' maxima over a tile bound the score.
    """
    if rule == "3CosAdd":
        return b - a, c, np.add
    a, b, c = (np.abs(1 + cosines) for cosines in (a, b, c))  # Rounding can take a cosine below −1.
    return b / (a + 2 * COSMUL_EPSILON), c * np.float32(0.5), np.multiply


def _build_chunk_scorer(unit: Float32Array, prompt_rows: Int64Array, rule: AnalogyRule, batch: slice) -> ChunkScorer:
    """Score words as the answer to each a, b, c. Questions share most words and pairs, so each is computed once."""
    word_rows, word_indices = np.unique(prompt_rows[batch], return_inverse=True)
    word_vectors = unit[word_rows]
    pair_codes, pairs = np.unique(word_indices[:, 0] * len(word_rows) + word_indices[:, 1], return_inverse=True)
    a, b = np.divmod(pair_codes, len(word_rows))
    c = word_indices[:, 2]

    def score_chunk(chunk: Float32Array) -> tuple[Float32Array, TileScorer]:
        cosines = (word_vectors @ chunk.T).reshape(len(word_vectors), ROWS_PER_TILE, -1)
        left, right, combine = _compute_analogy_terms(rule, cosines[a], cosines[b], cosines)
        upper_bounds = combine(left.max(axis=1)[pairs], right.max(axis=1)[c])
        return upper_bounds, lambda queries, tiles: combine(left[pairs[queries], :, tiles], right[c[queries], :, tiles])

    return score_chunk


def predict_analogy_answers(
    unit: Float32Array, group_ids: Int64Array, questions: Int64Array, rule: AnalogyRule, vocabulary_size: int
) -> Int64Array:
    """Find the best row for each question, outside the groups of its a, b and c; −1 if there is none.

    The search skips words that score clearly below d. That makes it fast, and changes no answer.

    Args:
        unit: Unit vectors: the vocabulary's, then those of any out-of-vocabulary words in the questions.
        group_ids: A group for each row of `unit`, shared by the case variants of a word.
        questions: The rows a, b, c, d of each question. d must be in the vocabulary.
        rule: The scoring rule.
        vocabulary_size: Only this many leading rows can be answers.
    """
    prompt_rows = questions[:, :3]
    expected_rows = questions[:, 3]
    a, b, c = (compute_pairwise_cosines(unit, column, expected_rows) for column in prompt_rows.T)
    b, c = (np.maximum(cosines - COSINE_TOLERANCE, -1) for cosines in (b, c))
    left, right, combine = _compute_analogy_terms(rule, a + COSINE_TOLERANCE, b, c)
    score_thresholds = combine(left, right) - COSINE_TOLERANCE
    score_thresholds[(group_ids[prompt_rows] == group_ids[expected_rows, None]).any(axis=1)] = -np.inf
    scorer = partial(_build_chunk_scorer, unit, prompt_rows, rule)
    return search_top_k(unit[:vocabulary_size], scorer, group_ids[prompt_rows], 1, group_ids, score_thresholds)[0][:, 0]
