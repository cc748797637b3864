import pytest

from sparkvec import load


@pytest.fixture
def load_bytes(tmp_path):
    """A function that saves bytes as a file and loads it."""

    def save_and_load(data, name="vectors", **options):
        (tmp_path / name).write_bytes(data)
        return load(tmp_path / name, **options)

    return save_and_load
