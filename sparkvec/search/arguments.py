"""Validation of the arguments of queries."""

import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvec.errors import SparkvecError

KEY_TYPES = (str, int, np.integer)  # a union would be rebuilt on each call of `isinstance`


class InvalidArgumentError(SparkvecError, ValueError):
    """An argument of a query is invalid. It is also a `ValueError`, which gensim raises in these cases."""

    @classmethod
    def from_value(cls, name: str, expected: str, value: object) -> InvalidArgumentError:
        return cls(f"{name} must be {expected}, not {reprlib.repr(value)}.")


def validate_integer(name: str, value: object, minimum: int | None = None) -> int:
    """Return `value`, the argument `name`, as an int of at least `minimum`."""
    if not isinstance(value, int | np.integer) or (minimum is not None and value < minimum):
        expected = "an integer" if minimum is None else f"an integer of at least {minimum}"
        raise InvalidArgumentError.from_value(name, expected, value)
    return int(value)


def list_keys(name: str, value: object) -> list[Any]:
    """Return `value`, the argument `name`, as a list. A single word or item id is a list of one."""
    if type(value) is list:
        return value
    if isinstance(value, KEY_TYPES):
        return [value]
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return list(value.to_pylist())
    if not isinstance(value, Iterable) or isinstance(value, bytes) or getattr(value, "ndim", 1) == 0:
        raise InvalidArgumentError.from_value(name, "a word, an item id or a list of these", value)
    return list(value)


def list_terms(name: str, value: object) -> list[Any]:
    """Like `list_keys`, but None is an empty list, and a 1-D array of numbers is one vector."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind not in "OUT":
        return [value]
    return [] if value is None else list_keys(name, value)
