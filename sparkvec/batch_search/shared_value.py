"""A large read-only value for tasks, on any backend."""

import pickle
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from sparkvec.storage.array_file import read_arrays, write_arrays
from sparkvec.storage.paths import StoragePath


class SharedValue[T]:
    """A task in this process uses `value` itself. When it is first pickled, its arrays are written to `directory`.

    The pickle holds only the value's structure and the file's path, so nothing is unpickled from storage.
    """

    def __init__(self, value: T, directory: StoragePath | None = None) -> None:
        self.value = value
        self._directory = directory

    @cached_property
    def _stored_form(self) -> tuple[bytes, StoragePath]:
        assert self._directory is not None
        buffers: list[pickle.PickleBuffer] = []
        structure = pickle.dumps(self.value, protocol=5, buffer_callback=buffers.append)
        arrays = {str(index): np.frombuffer(buffer.raw(), np.uint8) for index, buffer in enumerate(buffers)}
        return structure, write_arrays(self._directory, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return _read_shared_value, self._stored_form


def call_shared_function[Q, R](function: SharedValue[Callable[[Q], R]], argument: Q) -> R:
    """A task whose `function` holds large arrays, as a `functools.partial` of a model does."""
    return function.value(argument)


def _read_shared_value(structure: bytes, path: StoragePath) -> SharedValue[Any]:
    return SharedValue(pickle.loads(structure, buffers=read_arrays(path).values()))
