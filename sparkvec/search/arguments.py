"""Validation of the arguments of queries."""

import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from sparkvec.errors import SparkvecError
from sparkvec.numerics.layout import Float32Array

KEY_TYPES = (str, int, np.integer)  # A union would be rebuilt on each call of `isinstance`.
_NUMBER_TYPES = (int, float, np.integer, np.floating)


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
    if hasattr(value, "__dlpack__"):  # The elements of a tensor are tensors, which equal no key.
        value = np.asarray(value)
    if not isinstance(value, Iterable) or isinstance(value, bytes) or getattr(value, "ndim", 1) == 0:
        raise InvalidArgumentError.from_value(name, "a word, an item id or a list of these", value)
    return list(value)


def list_terms(name: str, value: object) -> list[Any]:
    """Like `list_keys`, but None is an empty list, and a 1-D array of numbers is one vector."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind not in "OUT":
        return [value]
    return [] if value is None else list_keys(name, value)


def list_ids_or_terms(name: str, value: object) -> list[Any]:
    """Like `list_terms`, but an array of integers is a list of item ids."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return list_keys(name, value)
    return list_terms(name, value)


def list_weighted_terms(name: str, value: object, default_weight: float) -> list[Any]:
    """Like `list_terms`, as pairs of a term and a weight. A term that is not in a pair has `default_weight`."""
    pairs = [term if isinstance(term, tuple | list) else (term, default_weight) for term in list_terms(name, value)]
    for pair in pairs:
        if len(pair) != 2 or not isinstance(pair[1], _NUMBER_TYPES) or not np.isfinite(pair[1]):
            raise InvalidArgumentError.from_value(f"Each pair in {name}", "a term and a finite weight", pair)
    return pairs


def require_terms(name: str, terms: list[Any]) -> list[Any]:
    """Return `terms`, the argument `name`, which must not be empty."""
    if not terms:
        raise InvalidArgumentError(f"{name} is empty. Pass at least one word.")
    return terms


def convert_weights(weights: ArrayLike | None, key_count: int) -> Float32Array:
    """Return the argument `weights` as an array of `key_count` numbers. None gives ones."""
    try:
        array = np.ones(key_count, np.float32) if weights is None else np.asarray(weights, np.float32)
        if array.shape == (key_count,) and np.isfinite(array).all():
            return array
    except TypeError, ValueError:
        pass
    raise InvalidArgumentError.from_value("weights", f"{key_count} finite numbers, one for each key", weights)
