from dataclasses import replace

import numpy as np

from sparkvec.corpus.encoding import Shard, split_into_blocks
from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.distributed.damping import ValidationBatch
from sparkvec.models.word2vec.sampling_tables import build_sampling_tables
from sparkvec.models.word2vec.schedule import Schedule
from sparkvec.storage.array_file import write_arrays
from sparkvec.storage.paths import StoragePath


def test_validation_batch_renumbers_every_word_id(tmp_path):
    """The kernel reads a row past a window's end, so a word's id left there would point outside the matrix."""
    vocabulary_size = 1_000_000
    blocks = split_into_blocks(np.random.default_rng(0).integers(vocabulary_size, size=100_000, dtype=np.int32))
    schedule = Schedule([Shard(write_arrays(StoragePath.from_uri(tmp_path), {"blocks": blocks}), len(blocks))], 1, 2, 1)
    tables = build_sampling_tables(np.ones(vocabulary_size, np.int64), resolve_settings({"sample": 1e-7}))
    for seed in range(10):
        validation_batch = ValidationBatch(tables, replace(schedule, seed=seed))
        assert (
            validation_batch._trainer.batch.word_ids.max() < len(validation_batch.rows["input"]) < vocabulary_size / 10
        )
