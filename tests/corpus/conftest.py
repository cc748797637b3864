import json

import numpy as np
import pytest

import sparkvec
from sparkvec.corpus.encoding import Shard, read_token_ids
from sparkvec.numerics.layout import END_OF_SEQUENCE_ID
from sparkvec.storage.paths import StoragePath
from tests.support import read_word_counts


class VocabRunner:
    """Runs `sparkvec.vocab`, and reads its result back."""

    def __init__(self, directory):
        self.directory = directory

    def count_words(self, corpus, **settings):
        sparkvec.vocab(corpus, self.directory, overwrite=True, **{"min_count": 1} | settings)
        return read_word_counts(self.directory)

    def read_sequences(self, corpus, **settings):
        words, sequences = list(self.count_words(corpus, **settings)), []
        for file in sorted((self.directory / "corpus").iterdir()):
            ids = read_token_ids(Shard(StoragePath.from_uri(file), 0))
            sequences += [
                [words[i] for i in row if i >= 0] for row in np.split(ids, np.flatnonzero(ids == END_OF_SEQUENCE_ID))
            ]
        return list(filter(None, sequences))

    @property
    def metadata(self):
        return json.loads((self.directory / "manifest.json").read_text())["stages"]["vocab"]["metadata"]

    @property
    def rows(self):
        return self.metadata["rows"]


@pytest.fixture
def runner(tmp_path):
    return VocabRunner(tmp_path / "out")


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file
