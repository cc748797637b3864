"""On an object store each call takes tens of milliseconds, so the driver must not make one for each shard."""

import traceback
from collections import Counter

import pytest

import sparkvec
from sparkvec.backends.in_process import InProcessBackend
from sparkvec.corpus.sources import files
from sparkvec.models.word2vec.distributed import damping
from sparkvec.models.word2vec.distributed.damping import BLOCKS_PER_OFFSET, SAMPLE_OFFSET_COUNT
from sparkvec.run_directory.reader import RunReader
from tests.storage.file_systems import RemoteHandler, create_remote_path


class CountingHandler(RemoteHandler):
    """Counts the calls of the driver. Publishing moves each file, and the progress display polls by time."""

    def __init__(self):
        self.counts, self.is_in_job = Counter(), False

    def on_call(self, operation, path):
        frames = [frame for frame in traceback.extract_stack() if "/sparkvec/" in frame.filename]
        is_exempt = any(frame.filename.endswith(("/publishing.py", "/progress.py")) for frame in frames)
        if not is_exempt and not self.is_in_job:
            caller = next(frame for frame in reversed(frames) if "/storage/" not in frame.filename)
            self.counts[operation, caller.name] += 1

    def exclude_job(self, backend_method):
        def run_job(*arguments, **options):
            self.is_in_job = True
            result = backend_method(*arguments, **options)
            self.is_in_job = False
            return result

        return run_job


def count_driver_calls(directory, shard_count, model):
    (directory / "corpus").mkdir(parents=True)
    for index in range(shard_count):
        (directory / f"corpus/{index}.txt").write_text(f"a b c d{index % 4}\n" * 100)
    handler = CountingHandler()
    root = create_remote_path(directory, handler)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "PARTITION_BYTES", 900)
        patch.setattr(damping, "LOSS_TOLERANCE", 1e9)  # which merges are repeated depends on the corpus
        patch.setattr(InProcessBackend, "map_tasks", handler.exclude_job(InProcessBackend.map_tasks))
        sparkvec.vocab(root / "corpus", root / "counts")
        sparkvec.train(root / "counts", root / "run", model=model, dim=32, epochs=1, replicas=2, rounds=2, rate=0.01)
    counts = handler.counts.copy()
    assert len(RunReader.try_open(root / "counts").get_stage("corpus").files) >= shard_count
    return counts


@pytest.mark.parametrize("model", ["skipgram", "glove"])
def test_driver_calls_do_not_grow_with_shards(tmp_path, model):
    few, many = (count_driver_calls(tmp_path / str(count), count, model) for count in (32, 96))
    sampled_shard_count = many.pop(("open_input_file", "read_shard"), 0)  # for the merge's validation batch
    assert sampled_shard_count <= 2 * SAMPLE_OFFSET_COUNT * BLOCKS_PER_OFFSET
    assert many - few == Counter()
