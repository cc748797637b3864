"""Skip-gram and CBOW under the full softmax loss, as matrix products over mini-batches.

An *example* is one input vector and the words that it predicts, which share its softmax. In CBOW it is a window's mean
and its word. In Skip-gram it is a position's input row and the words whose windows hold that position.

All scores of a mini-batch precede its updates, so its examples must rarely update the same row. They are shuffled, and
a mini-batch is smaller when one word is frequent.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sparkvec.models.word2vec.kernels.context_means import (
    ContextRows,
    allocate_context_rows,
    apply_position_gradients,
    compute_context_mean,
    update_context_rows,
)
from sparkvec.models.word2vec.kernels.losses import RowTables, approximate_exp
from sparkvec.models.word2vec.kernels.thread_local_kernels import PrivateRows
from sparkvec.models.word2vec.sampling import Batch, Sampler
from sparkvec.numerics.jit import float32, inline, int64, kernel
from sparkvec.numerics.layout import Float32Array, Int64Array, allocate_aligned_matrix, get_row_stride
from sparkvec.numerics.matrix_products import RowLayout, add_weighted_rows, build_row_layout, compute_dot_products
from sparkvec.numerics.simd import (
    LANE_COUNT,
    SCORE_LANE_COUNT,
    add_scaled,
    clamp,
    create_zeros,
    load,
    load_scores,
    store,
)

MAX_MINI_BATCH_SIZE = 64
MAX_UPDATES_PER_ROW = 10  # in one mini-batch, in expectation; more would move a row too far on stale scores
OUTPUT_ROWS_PER_CHUNK = 16  # these stay in the first-level cache for a whole mini-batch


class Examples(NamedTuple):
    """Example k has the input at `positions[k]`, and the output rows `target_ids[indptr[k]:indptr[k + 1]]`."""

    positions: Int64Array
    indptr: Int64Array
    target_ids: Int64Array
    mini_batch_size: int


class SoftmaxWorkspace(NamedTuple):
    """One thread's working memory."""

    context_rows: ContextRows  # the examples' input vectors and their updates, in Skip-gram too
    row_offsets: Int64Array  # k·stride
    errors: Float32Array  # a row for each output row, and a column for each example: first x·c, then e
    max_scores: Float32Array  # for each example
    normalizers: Float32Array


def allocate_softmax_workspace(dim: int, vocabulary_size: int, position_row_count: int) -> SoftmaxWorkspace:
    return SoftmaxWorkspace(
        allocate_context_rows(dim, MAX_MINI_BATCH_SIZE, position_row_count),
        np.arange(max(vocabulary_size, MAX_MINI_BATCH_SIZE)) * get_row_stride(dim),
        allocate_aligned_matrix(vocabulary_size + 1, MAX_MINI_BATCH_SIZE),  # the last row stays 0, to complete a pair
        np.zeros(MAX_MINI_BATCH_SIZE, np.float32),
        np.zeros(MAX_MINI_BATCH_SIZE, np.float32),
    )


def list_examples(batch: Batch, position_count: int, is_cbow: bool) -> Examples:
    word_ids = batch.word_ids[:position_count].astype(np.int64)
    starts = batch.window_starts[:position_count]
    context_sizes = batch.window_stops[:position_count] - starts - 1
    shuffled_ranks = np.random.default_rng(position_count).permutation(position_count)
    if is_cbow:
        positions = shuffled_ranks[context_sizes[shuffled_ranks] > 0]
        indptr = np.arange(len(positions) + 1)
        target_ids = word_ids[positions]
    else:
        centers = np.repeat(np.arange(position_count), context_sizes)
        contexts = np.arange(len(centers)) + (starts + context_sizes - np.cumsum(context_sizes))[centers]
        contexts += contexts >= centers  # branch-free: skips the center
        # A position in a long window has several examples, which are far apart in the order.
        distances = centers - contexts
        distances -= distances > 0  # no distance is 0, so this makes them consecutive without a branch
        parts = (distances + MAX_UPDATES_PER_ROW // 2) // MAX_UPDATES_PER_ROW
        keys = parts * position_count + shuffled_ranks[contexts]
        order = np.argsort(keys, kind="stable")
        indptr = np.append(np.unique(keys[order], return_index=True)[1], len(order))
        positions = contexts[order[indptr[:-1]]]
        target_ids = word_ids[centers[order]]
    # The most frequent word has the most updates: one for each of its pairs with a context word.
    max_update_count = np.bincount(word_ids, context_sizes).max(initial=1)
    size = int(np.clip(MAX_UPDATES_PER_ROW * len(positions) // max_update_count, 1, MAX_MINI_BATCH_SIZE))
    if size > SCORE_LANE_COUNT:
        size -= size % SCORE_LANE_COUNT
    return Examples(positions, indptr, target_ids, size)


@inline
def _compute_errors(
    outputs: Float32Array,
    examples: Examples,
    start: int,
    example_count: int,
    score_scale: float,
    workspace: SoftmaxWorkspace,
    layout: RowLayout,
) -> float:
    """Set `errors` for the examples from `start`, whose input vectors are in `workspace`. Returns their loss."""
    context_rows, _, errors, max_scores, normalizers = workspace
    output_count = len(outputs)
    width = MAX_MINI_BATCH_SIZE
    loss = 0.0
    for c in range(0, output_count, 2):
        last = min(c + 1, output_count - 1)
        pair = (c * layout.stride, last * layout.stride)
        starts = (c * width, last * width)
        compute_dot_products(errors, starts, outputs, pair, context_rows.means, example_count, layout)
    for k in range(example_count):
        max_scores[k] = errors[0, k]
        normalizers[k] = 0
    for c in range(output_count):
        for k in range(0, example_count, SCORE_LANE_COUNT):
            store(max_scores, k, 0, clamp(load_scores(errors, c * width + k), load_scores(max_scores, k), math.inf))
    for k in range(example_count):
        for target in range(examples.indptr[start + k], examples.indptr[start + k + 1]):
            loss += score_scale * (max_scores[k] - errors[examples.target_ids[target], k])
    for c in range(output_count):
        for k in range(0, example_count, SCORE_LANE_COUNT):
            weights = approximate_exp((load_scores(errors, c * width + k) - load_scores(max_scores, k)) * score_scale)
            store(errors, c * width, k, weights)
            store(normalizers, k, 0, load_scores(normalizers, k) + weights)
    for k in range(width):  # from here on, `normalizers` holds the factor from a weight to e
        target_count = examples.indptr[start + k + 1] - examples.indptr[start + k] if k < example_count else 0
        if target_count:
            loss += target_count * math.log(normalizers[k])
        normalizers[k] = -target_count / normalizers[k] if target_count else 0
    for c in range(output_count):
        for k in range(0, example_count, SCORE_LANE_COUNT):
            store(errors, c * width, k, load_scores(errors, c * width + k) * load_scores(normalizers, k))
    for k in range(example_count):
        for target in range(examples.indptr[start + k], examples.indptr[start + k + 1]):
            errors[examples.target_ids[target], k] += 1
    return loss


@inline
def _apply_gradients(
    outputs: Float32Array,
    example_count: int,
    rate: float,
    rate_scales: Float32Array,
    workspace: SoftmaxWorkspace,
    layout: RowLayout,
) -> None:
    """Add Σ e·c to each example's update, and r·Σ e·x to each output row."""
    (vectors, updates, _), offsets, errors, _, _ = workspace
    stride = layout.stride
    width = MAX_MINI_BATCH_SIZE
    for start in range(0, len(outputs), OUTPUT_ROWS_PER_CHUNK):
        stop = min(start + OUTPUT_ROWS_PER_CHUNK, len(outputs))
        for k in range(0, example_count, 2):
            pair = (k * stride, (k + 1) * stride)
            starts = (start * width + k, start * width + k + 1)
            add_weighted_rows(
                updates, pair, (rate, rate), outputs, offsets[start:], stop - start, errors, starts, width, layout
            )
        for c in range(start, stop, 2):
            last = min(c + 1, stop - 1)
            pair = (c * stride, last * stride)
            starts = (c * width, (c + 1) * width)
            scales = (rate * rate_scales[c], rate * rate_scales[last])
            add_weighted_rows(outputs, pair, scales, vectors, offsets, example_count, errors, starts, 1, layout)


@cache
def build_softmax_kernel(
    dim: int, is_cbow: bool, has_position_weights: bool, freeze: bool
) -> Callable[..., tuple[float, int]]:
    """The kernel for one specification."""
    layout = build_row_layout(dim, 2)
    context_layout = build_row_layout(dim, 1)

    @kernel
    def train_examples(
        examples: Examples,
        batch: Batch,
        start_rate: float,
        end_rate: float,
        score_scale: float,
        position_rate_scale: float,
        inputs: Float32Array,
        outputs: Float32Array,
        position_weights: Float32Array,
        row_tables: RowTables,
        workspace: SoftmaxWorkspace,
    ) -> float:
        positions = examples.positions
        rows = workspace.context_rows
        stride = layout.stride
        loss = 0.0
        for start in range(0, len(positions), examples.mini_batch_size):
            example_count = min(examples.mini_batch_size, len(positions) - start)
            rate = float32(start_rate + (end_rate - start_rate) * start / len(positions))
            for k in range(example_count):
                i = positions[start + k]
                if is_cbow:
                    compute_context_mean(
                        inputs, position_weights, batch, i, rows, k, context_layout, has_position_weights
                    )
                else:
                    for d in range(0, layout.padded_dim, LANE_COUNT):
                        store(rows.means, k * stride, d, load(inputs, int64(batch.word_ids[i]) * stride, d))
                        store(rows.updates, k * stride, d, create_zeros(0))
            loss += _compute_errors(outputs, examples, start, example_count, score_scale, workspace, layout)
            _apply_gradients(outputs, example_count, rate, row_tables.output_rate_scales, workspace, layout)
            for k in range(example_count):
                i = positions[start + k]
                if is_cbow:
                    update_context_rows(
                        inputs, position_weights, batch, i, row_tables, rows, k,
                        context_layout, has_position_weights, freeze,
                    )  # fmt: skip
                elif not freeze or row_tables.trainable_mask[batch.word_ids[i]]:
                    offset = int64(batch.word_ids[i]) * stride
                    scale = row_tables.input_rate_scales[batch.word_ids[i]]
                    for d in range(0, layout.padded_dim, LANE_COUNT):
                        add_scaled(inputs, offset, d, load(rows.updates, k * stride, d), scale)
            if has_position_weights:
                apply_position_gradients(position_weights, rows.position_gradients, position_rate_scale * score_scale)
        return loss

    def train_batch(
        batch: Batch,
        position_count: int,
        start_rate: float,
        end_rate: float,
        score_scale: float,
        position_rate_scale: float,
        inputs: Float32Array,
        outputs: Float32Array,
        position_weights: Float32Array,
        row_tables: RowTables,
        sampler: Sampler,
        workspace: SoftmaxWorkspace,
        private_rows: PrivateRows,
    ) -> tuple[float, int]:
        """Returns the summed loss and the number of predictions."""
        examples = list_examples(batch, position_count, is_cbow)
        loss = train_examples(
            examples, batch, start_rate, end_rate, score_scale, position_rate_scale,
            inputs, outputs, position_weights, row_tables, workspace,
        )  # fmt: skip
        return loss, len(examples.target_ids)

    return train_batch
