"""The composed input rows of a subword model, which a replica's threads share.

A frequent word is in the batches of many threads at once. The first thread claims it, composes it, and after its batch
distributes every thread's updates. The others skip it, so the cost of a word does not grow with the thread count.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from sparkvec.models.word2vec.subwords.composition import NgramTables, SubwordMatrices, compose_rows, distribute_deltas
from sparkvec.numerics.jit import kernel
from sparkvec.numerics.layout import Int32Array

WORDS_PER_TASK = 4096
UNCLAIMED = -1


@kernel
def transfer_words(sorted_ids: Int32Array, owners: Int32Array, thread_index: int, new_owner: int) -> Int32Array:
    """Give `new_owner` each of `sorted_ids` that no other thread has claimed. Returns those ids, without duplicates."""
    transferred_ids, count = np.empty_like(sorted_ids), 0
    for i, word_id in enumerate(sorted_ids):
        if (i == 0 or word_id != sorted_ids[i - 1]) and owners[word_id] in (UNCLAIMED, thread_index):
            owners[word_id], transferred_ids[count] = new_owner, word_id
            count += 1
    return transferred_ids[:count]


class ComposedRows:
    def __init__(self, tables: NgramTables, matrices: SubwordMatrices, thread_count: int) -> None:
        """Compose every word into `matrices.composed`, which like `matrices.bases` must be zero."""
        self._tables, self._matrices = tables, matrices
        self._owners = np.full(len(matrices.words), UNCLAIMED, np.int32)
        word_ids = np.arange(len(matrices.words), dtype=np.int32)
        chunks = np.split(word_ids, range(WORDS_PER_TASK, len(word_ids), WORDS_PER_TASK))
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(lambda chunk: compose_rows(chunk, tables, matrices), chunks))

    @contextmanager
    def use_words(self, word_ids: Int32Array, thread_index: int) -> Iterator[None]:
        """Compose the rows of `word_ids` before a batch, and distribute their deltas after it.

        A word is released before it is distributed. So a thread that finds it claimed can rely on the claimant.
        """
        sorted_ids = np.sort(word_ids)
        compose_rows(transfer_words(sorted_ids, self._owners, thread_index, thread_index), self._tables, self._matrices)
        yield
        distribute_deltas(
            transfer_words(sorted_ids, self._owners, thread_index, UNCLAIMED), self._tables, self._matrices
        )
