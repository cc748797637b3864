"""Naming the arrays of a format 1 file, whose footer lists them by position alone."""

from collections.abc import Sequence

# The arrays of a corpus shard, of word2vec's parameters, and of its tables.
_NAMES_BY_FILE_TYPE = (
    ("blocks",),
    ("input", "output"),
    ("keep_thresholds", "target_table", "trainable_mask", "input_curvature", "output_curvature"),
)
_NUMBERED_NAME_PREFIXES = ("rows_", "block_")  # of GloVe's parameters, and of its co-occurrences


def name_format_1_arrays[T](entries: Sequence[T]) -> dict[str, T]:
    """Each entry under the name that it has in every type of file. No two types share a name."""
    index = {f"{prefix}{number}": entry for prefix in _NUMBERED_NAME_PREFIXES for number, entry in enumerate(entries)}
    for names in _NAMES_BY_FILE_TYPE:
        index.update(zip(names, entries, strict=False))
    return index
