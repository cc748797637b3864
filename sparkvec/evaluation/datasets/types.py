"""Data sets of analogy questions and of rated word pairs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sparkvec.numerics.layout import Int64Array

_POS_SUFFIX_PATTERN = re.compile(r"(?<=.)-[nvjar]$")


@dataclass(frozen=True)
class Dataset:
    name: str
    words: list[str]  # distinct
    items: Int64Array  # a row of indices into `words` for each question or pair
    alternatives: dict[str, list[str]] = field(default_factory=dict, kw_only=True)  # for words such as `puppy/pup`

    def list_word_forms(self) -> list[list[str]]:
        """For each of `words`, the forms to look up, in order of preference.

        If every word has a part-of-speech suffix, as `sun-n` in the lemma form of MEN, the bare word is the last.
        """
        forms = [self.alternatives.get(word, [word]) for word in self.words]
        if all(map(_POS_SUFFIX_PATTERN.search, self.words)):
            return [[*tagged, *(_POS_SUFFIX_PATTERN.sub("", form) for form in tagged)] for tagged in forms]
        return forms


@dataclass(frozen=True)
class Questions(Dataset):
    """Rows a, b, c, d: a is to b as c is to d."""

    sections: list[str]
    section_indices: Int64Array  # each question's index into `sections`


@dataclass(frozen=True)
class Pairs(Dataset):
    ratings: NDArray[np.float64]


def encode_rows(rows: Sequence[Sequence[str]]) -> tuple[list[str], Int64Array]:
    """The distinct strings of `rows`, in order of appearance, and `rows` as indices into them."""
    index_by_word: dict[str, int] = {}
    indices = np.array([index_by_word.setdefault(word, len(index_by_word)) for row in rows for word in row])
    return list(index_by_word), indices.reshape(len(rows), -1)
