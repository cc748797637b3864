"""Counter-based random numbers: pure functions of a key and an index, so no result depends on scheduling."""

from enum import IntEnum

import numpy as np

from sparkvec.numerics.jit import inline, int64, kernel
from sparkvec.numerics.layout import Float32Array


class RngPurpose(IntEnum):
    """The last element of a seed sequence, which separates the streams. Changing a value changes seeded results."""

    WORD2VEC_BATCH = 1
    VALIDATION_BATCH = 2
    GLOVE_ENTRY_ORDER = 3
    GLOVE_INITIALIZATION = 4
    GLOVE_STRIP_ORDER = 5
    GLOVE_PARTITION_ORDER = 6


def derive_rng_key(*seed_sequence: int) -> np.uint64:
    """The key of the stream for a seed, followed by indices such as an epoch or a round, and a purpose."""
    return np.uint64(np.random.SeedSequence(seed_sequence).generate_state(1, np.uint64)[0])


@inline
def generate_random_bits(rng_key: np.uint64, index: int) -> np.uint64:
    """64 random bits (SplitMix64). They also serve as the key of a new stream."""
    z = rng_key + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def scale_to_range(bits: np.uint64, bound: int) -> int:
    """Map the high 32 of `bits` to an integer in [0, bound)."""
    return int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@kernel
def fill_uniform(rows: Float32Array, dim: int, first_id: int, id_step: int, scale: float, rng_key: np.uint64) -> None:
    """Draw the vectors of ids first_id, first_id + id_step, … in ±scale. A vector depends only on its id and key."""
    for i in range(len(rows)):
        row_key = generate_random_bits(rng_key, first_id + i * id_step)
        for j in range(dim):
            rows[i, j] = (scale_to_range(generate_random_bits(row_key, j), 2**24) / 2**23 - 1) * scale
