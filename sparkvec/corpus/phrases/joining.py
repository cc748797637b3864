"""Joining adjacent words into phrases, and the table that lists them.

The table has a row for each phrase: `pass` (from 1), `left`, `right`, `count` and `score`. A later pass may join the
phrases of an earlier one.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkvec.numerics.arrow_conversion import to_arrow, to_numpy, to_scalar
from sparkvec.numerics.layout import Int32Array, Int64Array
from sparkvec.storage.paths import StoragePath, generate_unique_path

PHRASE_DELIMITER = "_"


def write_phrases(directory: StoragePath, phrases: pa.Table) -> StoragePath:
    path = generate_unique_path(directory)
    with path.open_output_stream() as file:
        pq.write_table(phrases, file)
    return path


def read_phrases(path: StoragePath) -> pa.Table:
    with path.open_input_file() as file:
        return pq.ParquetFile(file).read(use_threads=False)


def select_pass(phrases: pa.Table, pass_number: int) -> pa.Table:
    return phrases.take(to_arrow(np.flatnonzero(to_numpy(phrases["pass"]) == pass_number)))


def find_indices(values: pa.Array | pa.ChunkedArray, value_set: pa.Array) -> Int32Array:
    """The index in `value_set` of each value, or −1."""
    return to_numpy(pc.index_in(values, value_set).fill_null(to_scalar(np.int32(-1))))


def _match_phrases(
    token_ids: Int32Array, left_ids: Int32Array, right_ids: Int32Array, word_count: int
) -> tuple[Int64Array, Int32Array]:
    """The positions at which a phrase starts, and its index. Of two that overlap, the first is taken."""
    is_left, is_right = np.zeros((2, word_count + 1), bool)  # the last entry is for the end of a sequence
    is_left[left_ids] = True
    is_right[right_ids] = True
    positions = np.flatnonzero(is_left.take(token_ids[:-1]) & is_right.take(token_ids[1:]))
    pair_keys = token_ids[positions].astype(np.int64) * word_count + token_ids[positions + 1]
    phrase_indices = find_indices(to_arrow(pair_keys), to_arrow(left_ids.astype(np.int64) * word_count + right_ids))
    positions = positions[phrase_indices >= 0]
    phrase_indices = phrase_indices[phrase_indices >= 0]
    # Matches at consecutive positions overlap, so every second one of such a run is selected.
    run_starts = np.maximum.accumulate(np.where(np.diff(positions, prepend=-2) > 1, positions, 0))
    is_selected = (positions - run_starts) % 2 == 0
    return positions[is_selected], phrase_indices[is_selected]


def join_phrases(words: pa.Array, token_ids: Int32Array, phrases: pa.Table) -> tuple[pa.Array, Int32Array]:
    """Apply one pass. `token_ids` index `words`, with −1 between sequences; so does the result.

    The returned words are distinct, and may include some that no longer occur.
    """
    left_ids = find_indices(phrases["left"], words)
    right_ids = find_indices(phrases["right"], words)
    is_present = (left_ids >= 0) & (right_ids >= 0)
    left_ids = left_ids[is_present]
    right_ids = right_ids[is_present]
    positions, phrase_indices = _match_phrases(token_ids, left_ids, right_ids, len(words))
    left_words = words.take(to_arrow(left_ids))
    right_words = words.take(to_arrow(right_ids))
    phrase_words = pc.binary_join_element_wise(left_words, right_words, to_scalar(PHRASE_DELIMITER))
    encoded = pa.concat_arrays([words, phrase_words]).dictionary_encode()  # the corpus may have "a_b" already
    joined_ids = token_ids.copy()
    joined_ids[positions] = to_numpy(encoded.indices)[len(words) + phrase_indices]
    return encoded.dictionary, np.delete(joined_ids, positions + 1)


def apply_phrases(words: pa.Array, token_ids: Int32Array, phrases: pa.Table) -> tuple[pa.Array, Int32Array]:
    """Like `join_phrases`, for every pass of `phrases` in order."""
    for pass_number in np.unique(to_numpy(phrases["pass"])).tolist():
        words, token_ids = join_phrases(words, token_ids, select_pass(phrases, pass_number))
    return words, token_ids
