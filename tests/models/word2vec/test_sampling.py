import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.sampling import allocate_batch, build_alias_table, build_huffman_tree, fill_batch
from sparkvec.models.word2vec.sampling_tables import build_sampling_tables
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, PADDING_ID
from sparkvec.numerics.rng import derive_rng_key

descending_counts = st.lists(st.integers(1, 2**40), min_size=2, max_size=50).map(lambda c: np.array(sorted(c)[::-1]))


def create_batch(token_ids, counts, **overrides):
    spec, sampler, *_ = build_sampling_tables(np.array(counts), resolve_settings({"sample": 0, **overrides}))
    batch = allocate_batch(len(token_ids), spec.max_target_count, spec.target_group_size)
    return (
        batch,
        fill_batch(np.array(token_ids, np.int32), sampler, derive_rng_key(1), batch, spec.target_group_size),
        spec.target_group_size,
    )


@given(descending_counts)
def test_build_alias_table_preserves_distribution(counts):
    probabilities = counts / counts.sum()
    table = build_alias_table(probabilities)
    thresholds = (table >> np.uint64(32)) / 2**32
    mass = thresholds + np.bincount((table & np.uint64(2**32 - 1)).astype(int), 1 - thresholds, len(probabilities))
    np.testing.assert_allclose(mass / len(probabilities), probabilities, atol=1e-8)


@given(descending_counts)
def test_build_huffman_tree_gives_optimal_distinct_codes(counts):
    heap = sorted(counts.tolist())
    min_total_length = 0
    while len(heap) > 1:
        heapq.heappush(heap, merged_count := heapq.heappop(heap) + heapq.heappop(heap))
        min_total_length += merged_count
    tree, subtree_counts, max_depth = build_huffman_tree(counts)
    codes = []
    for word_id in range(len(counts)):
        entry = int(tree[word_id])
        code = ""
        while code := str(entry & 1) + code:
            if entry < 2:
                break
            entry = int(tree[len(counts) + entry // 2])
        codes.append(code)
    assert (
        sum(len(code) * int(count) for code, count in zip(codes, counts, strict=True))
        == min_total_length
        == subtree_counts.sum()
    )
    assert len(set(codes)) == len(codes) and max(map(len, codes)) == max_depth


@given(st.lists(st.integers(0, 9), max_size=30), st.integers(1, 6), st.sampled_from(["random", "fixed", "row"]))
def test_fill_batch_keeps_windows_inside_sequences(lengths, window, window_mode):
    token_ids = [
        token_id for sequence, length in enumerate(lengths) for token_id in [sequence] * length + [END_OF_SEQUENCE_ID]
    ] + [PADDING_ID]
    batch, position_count, _ = create_batch(token_ids, [1] * 30, window=window, window_mode=window_mode)
    assert position_count == sum(length for length in lengths if length > 1)
    for i in range(position_count):
        sequence = np.flatnonzero(batch.word_ids[:position_count] == batch.word_ids[i])
        max_window = sequence if window_mode == "row" else sequence[abs(sequence - i) <= window]
        actual_window = range(batch.window_starts[i], batch.window_stops[i])
        assert len(actual_window) > 1 and i in actual_window and set(actual_window) <= set(max_window)
        assert window_mode == "random" or len(actual_window) == len(max_window)


@given(st.integers(2, 2000), st.integers(2, 70))
def test_fill_batch_bounds_pairs_of_large_basket_and_keeps_every_item(size, max_size):
    batch, position_count, _ = create_batch(list(range(size)), [1] * size, window_mode="row", max_basket_size=max_size)
    assert sorted(batch.word_ids[:position_count]) == list(range(size))
    part_sizes = (batch.window_stops - batch.window_starts)[:size]
    assert part_sizes.min() >= 2 and part_sizes.sum() <= max(2 * max_size**2, 3 * size)
    assert size > max_size or (part_sizes == size).all()


def test_fill_batch_limits_forward_windows_to_preceding_words():
    batch, position_count, _ = create_batch([0] * 9 + [END_OF_SEQUENCE_ID] + [1] * 999, [1, 1], window_mode="forward")
    positions = np.arange(position_count)
    assert (batch.window_stops[positions] == positions + 1).all()
    radii = positions - batch.window_starts[positions]
    assert np.flatnonzero(radii == 0).tolist() == [0, 9] and set(radii) == {0, 1, 2, 3, 4, 5}


def test_fill_batch_draws_uniform_radii():
    batch, position_count, _ = create_batch([0] * 50_000, [1, 1])
    radii = (batch.window_stops[:position_count] - np.arange(position_count) - 1)[:-5]
    np.testing.assert_allclose(np.bincount(radii)[1:] / len(radii), 0.2, atol=0.01)


@pytest.mark.parametrize("exponent", [0.75, 0, -0.5])
def test_fill_batch_draws_negatives_by_count_to_noise_exponent(exponent):
    counts = np.array([1000, 100, 10, 1])
    batch, position_count, target_group_size = create_batch([0] * 200_000, counts, noise_exponent=exponent)
    negatives = batch.target_ids[: position_count * target_group_size].reshape(-1, target_group_size)[:, 1:]
    expected = counts**exponent / (counts**exponent).sum()
    np.testing.assert_allclose(np.bincount(negatives.ravel()) / negatives.size, expected, atol=0.005)


def test_fill_batch_subsamples_by_formula():
    batch, position_count, _ = create_batch([0, 1] * 100_000, [999, 1], sample=0.01)
    ratio = 0.01 / 0.999
    assert np.bincount(batch.word_ids[:position_count]) / 100_000 == pytest.approx([ratio**0.5 + ratio, 1], abs=0.005)


def test_default_subsampling_keeps_half_of_small_catalogue():
    _, position_count, _ = create_batch(list(range(20)) * 5000, [100] * 20, sample=None)
    assert 0.49 < position_count / 100_000 < 0.53
