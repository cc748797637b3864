"""From token ids to a training batch: subsampled words, their windows, and their targets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparkvec.numerics.jit import inline, int64, kernel
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID, Int32Array, Int64Array
from sparkvec.numerics.rng import generate_random_bits, scale_to_range

NEGATIVE_REUSE_INTERVAL = 16  # positions between two uses of a negative; see `_sample_negatives`
NEGATIVE_REUSE_COUNT = 8  # uses of each negative
BATCH_PADDING = 16  # entries that the kernel may read past the end of a batch
_SUBSAMPLING_STREAM, _NEGATIVE_STREAM = range(2)  # derived from a batch's key


class Sampler(NamedTuple):
    """The tables and settings from which batches are drawn."""

    keep_thresholds: NDArray[np.uint32]  # a token is kept when 32 random bits are at most its word's threshold
    target_table: NDArray[np.uint64]  # the alias table of the negatives, the Huffman tree, or softmax's output ids
    is_hierarchical: bool
    negative_count: int
    window: int
    is_fixed_window: bool
    is_forward_window: bool  # the context, whose input vectors predict a word, only precedes it
    max_basket_size: int  # see _split_basket


class Batch(NamedTuple):
    """Position i has the context positions window_starts[i] ≤ j < window_stops[i], j ≠ i."""

    word_ids: Int32Array
    window_starts: Int32Array
    window_stops: Int32Array
    group_indptr: Int32Array  # position i's targets are the groups group_indptr[i] ≤ g < group_indptr[i + 1]
    target_ids: Int32Array  # output rows, in groups of equal size
    valid_masks: NDArray[np.uint8]  # for each group, a bit for each target that is not padding
    label_masks: NDArray[np.uint8]  # for each group, a bit for each target whose label is 1


def allocate_batch(max_token_count: int, max_target_count: int, group_size: int) -> Batch:
    """`max_target_count` is the limit for one position."""
    group_count = max_token_count * -(-max_target_count // group_size) + BATCH_PADDING
    word_ids, window_starts, window_stops, group_indptr = np.zeros((4, max_token_count + BATCH_PADDING), np.int32)
    valid_masks, label_masks = np.zeros((2, group_count), np.uint8)
    target_ids = np.zeros(group_count * group_size, np.int32)
    return Batch(word_ids, window_starts, window_stops, group_indptr, target_ids, valid_masks, label_masks)


@kernel
def build_alias_table(probabilities: NDArray[np.float64]) -> NDArray[np.uint64]:
    """Walker's table for a distribution: a threshold in the high 32 bits, and an alias in the low."""
    size = len(probabilities)
    mass = probabilities * size
    table = np.empty(size, np.uint64)
    stack = np.empty(size, np.int64)  # entries with mass < 1 from the front, the others from the back
    small_stack_end = 0
    large_stack_start = size
    for word_id in range(size):
        table[word_id] = word_id  # its own alias, until it is assigned another
        if mass[word_id] < 1:
            stack[small_stack_end] = word_id
            small_stack_end += 1
        else:
            large_stack_start -= 1
            stack[large_stack_start] = word_id
    while small_stack_end > 0 and large_stack_start < size:
        small_stack_end -= 1
        small_id = stack[small_stack_end]
        large_id = stack[large_stack_start]
        table[small_id] = (np.uint64(max(mass[small_id], 0) * 2**32) << np.uint64(32)) | np.uint64(large_id)
        mass[large_id] -= 1 - mass[small_id]
        if mass[large_id] < 1:
            large_stack_start += 1
            stack[small_stack_end] = large_id
            small_stack_end += 1
    return table


@kernel
def build_huffman_tree(counts: Int64Array) -> tuple[NDArray[np.uint64], Int64Array, int]:
    """For descending `counts`: the tree, the summed count of each inner node's subtree, and the maximum depth.

    Entry w, for a word, and entry V + n, for inner node n, hold 2·parent + branch. Node 0 is the root.
    """
    size = len(counts)
    tree = np.zeros(2 * size, np.uint64)
    subtree_counts = np.zeros(size, np.int64)
    heights = np.zeros(size, np.int64)
    next_word = size - 1  # the word of least count that has no parent
    next_node = size - 2  # likewise, among the inner nodes
    for node in range(size - 2, -1, -1):
        for branch in range(2):
            if next_word >= 0 and (next_node == node or counts[next_word] <= subtree_counts[next_node]):
                tree[next_word] = 2 * node + branch
                subtree_counts[node] += counts[next_word]
                heights[node] = max(heights[node], 1)
                next_word -= 1
            else:
                tree[size + next_node] = 2 * node + branch
                subtree_counts[node] += subtree_counts[next_node]
                heights[node] = max(heights[node], heights[next_node] + 1)
                next_node -= 1
    return tree, subtree_counts, heights[0]


@inline
def _split_basket(start: int, stop: int, max_size: int, rng_key: np.uint64, batch: Batch) -> None:
    """Shuffle the positions of a basket of n > `max_size` words, and divide them into smaller baskets.

    All n² pairs would let one basket dominate the model and the time. Parts of `max_size`² / n words, but at least 2,
    have about `max_size`² pairs in all. Each epoch draws other parts.
    """
    size = stop - start
    for i in range(start + 1, stop):
        j = start + scale_to_range(generate_random_bits(rng_key, i), i - start + 1)
        batch.word_ids[i], batch.word_ids[j] = batch.word_ids[j], batch.word_ids[i]
    part_count = size // max(2, max_size * max_size // size)
    for part in range(part_count):
        part_start = start + size * part // part_count
        part_stop = start + size * (part + 1) // part_count
        for i in range(part_start, part_stop):
            batch.window_starts[i] = part_start
            batch.window_stops[i] = part_stop


@inline
def _subsample_tokens(token_ids: Int32Array, sampler: Sampler, rng_key: np.uint64, batch: Batch) -> int:
    """Subsample frequent words, then give each kept token a window inside its sequence. Returns their number."""
    word_ids = batch.word_ids
    keep_thresholds = sampler.keep_thresholds
    window = sampler.window
    position_count = sequence_start = 0
    for i in range(len(token_ids) + 1):
        token_id = token_ids[i] if i < len(token_ids) else END_OF_SEQUENCE_ID
        if token_id >= 0:
            word_ids[np.uint32(position_count)] = token_id
            # This step is branch-free: the next token overwrites one that is not kept.
            position_count += np.uint32(generate_random_bits(rng_key, i)) <= keep_thresholds[np.uint32(token_id)]
        elif position_count - sequence_start < 2:
            position_count = sequence_start  # a sequence of one token has no training pair
        elif position_count - sequence_start > sampler.max_basket_size:
            _split_basket(sequence_start, position_count, sampler.max_basket_size, rng_key, batch)
            sequence_start = position_count
        else:
            for j in range(np.uint32(sequence_start), np.uint32(position_count)):
                # Subsampling used the low 32 bits of this stream, and scale_to_range uses the high 32.
                radius = window
                if not sampler.is_fixed_window:
                    radius = 1 + scale_to_range(generate_random_bits(rng_key, j), window)
                batch.window_starts[j] = max(sequence_start, int64(j) - radius)
                batch.window_stops[j] = min(position_count, int64(j) + (0 if sampler.is_forward_window else radius) + 1)
            sequence_start = position_count
    return position_count


@inline
def _sample_negatives(position_count: int, sampler: Sampler, rng_key: np.uint64, batch: Batch, group_size: int) -> None:
    """Write each position's word, then its negative samples, which the whole window shares.

    Fetching a negative's row from memory costs more than the arithmetic. So each is reused at intervals of
    NEGATIVE_REUSE_INTERVAL positions, while its row is in cache. Each target still follows the negative distribution.
    """
    table = sampler.target_table
    target_ids = batch.target_ids
    group_count = (sampler.negative_count + group_size) // group_size
    row_length = group_count * group_size  # `target_ids` has a row of this length for each position
    interval_length = NEGATIVE_REUSE_INTERVAL * row_length
    for start in range(0, position_count, NEGATIVE_REUSE_INTERVAL):
        stop = min(position_count, start + NEGATIVE_REUSE_INTERVAL)
        for k in range(max(start * row_length, interval_length), stop * row_length):
            target_ids[np.uint64(k)] = target_ids[np.uint64(k - interval_length)]
        for i in range(start, stop):
            target_ids[np.uint64(i * row_length)] = batch.word_ids[np.uint64(i)]
        for column in range(1, row_length):
            # Each column is redrawn at a different phase, which spreads the cache misses.
            phase = np.uint32(column * NEGATIVE_REUSE_COUNT) // np.uint32(row_length)
            if start == 0 or (start // NEGATIVE_REUSE_INTERVAL + phase) % NEGATIVE_REUSE_COUNT == 0:
                for i in range(start, stop):
                    bits = generate_random_bits(rng_key, i * row_length + column)
                    word_id = scale_to_range(bits, len(table))
                    entry = table[np.uint64(word_id)]
                    is_below_threshold = np.uint32(bits) < np.uint32(entry >> np.uint64(32))
                    target_ids[np.uint64(i * row_length + column)] = word_id if is_below_threshold else np.int32(entry)
    for i in range(position_count):
        batch.group_indptr[np.uint64(i + 1)] = (i + 1) * group_count
    for g in range(group_count):
        valid_mask = (1 << min(group_size, sampler.negative_count + 1 - g * group_size)) - 1
        for i in range(position_count):
            batch.valid_masks[np.uint64(i * group_count + g)] = valid_mask
            batch.label_masks[np.uint64(i * group_count + g)] = 1 if g == 0 else 0


@inline
def _write_huffman_paths(position_count: int, tree: NDArray[np.uint64], batch: Batch, group_size: int) -> None:
    """Write the inner nodes from each word up to the root, labelled by the branch taken."""
    group_index = 0
    for i in range(position_count):
        child_index = int64(batch.word_ids[i])
        node = -1
        while node != 0:
            valid_mask = label_mask = 0
            for k in range(group_size):
                if node != 0:
                    entry = int64(tree[child_index])
                    node = entry >> 1
                    child_index = len(tree) // 2 + node
                    valid_mask |= 1 << k
                    label_mask |= (entry & 1) << k
                batch.target_ids[group_index * group_size + k] = node
            batch.valid_masks[group_index] = valid_mask
            batch.label_masks[group_index] = label_mask
            group_index += 1
        batch.group_indptr[i + 1] = group_index


@kernel
def fill_batch(token_ids: Int32Array, sampler: Sampler, rng_key: np.uint64, batch: Batch, group_size: int) -> int:
    """Fill `batch` from word ids and markers, and return its number of positions."""
    position_count = _subsample_tokens(token_ids, sampler, generate_random_bits(rng_key, _SUBSAMPLING_STREAM), batch)
    if sampler.is_hierarchical:
        _write_huffman_paths(position_count, sampler.target_table, batch, group_size)
    else:
        _sample_negatives(position_count, sampler, generate_random_bits(rng_key, _NEGATIVE_STREAM), batch, group_size)
    return position_count
