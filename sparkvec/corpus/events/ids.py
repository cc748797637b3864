"""Normalizing an event log's item ids and group keys."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.corpus.readers.columns import CONVERSION_ERRORS, convert_tokens, decode_column
from sparkvec.corpus.tokenizer import is_text
from sparkvec.numerics.arrow_conversion import get_string_bytes

# How databases, R, pandas and spreadsheets write a null. As a key or an item, each would join unrelated events.
NULL_MARKERS = ("", "\\N", "NULL", "null", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")
# The point or the sign distinguishes a float from a hexadecimal id such as 1e234567.
_LARGE_FLOAT_PATTERN = r"^-?(\d(\.\d+[eE]\+?|[eE]\+)\d{1,3}|\d{16,}\.0+)$"


def _exceeds_precision(floats: pa.Array) -> pa.Array:
    """Whether each float is so large that several integers round to it."""
    bit_count = np.finfo(f"float{floats.type.bit_width}").nmant + 1
    return pc.greater_equal(pc.abs(floats.cast(pa.float64())), 2.0**bit_count)


def _reject_rounded_ids(rounded_ids: pa.Array) -> None:
    if len(rounded_ids):
        raise pa.ArrowInvalid(
            f"{rounded_ids[0]} is a float with too few digits to identify one integer, so distinct ids may have been "
            "merged. Read and write the original ids as text or as nullable integers (dtype='Int64' in pandas)"
        )


def _normalize_text_ids(values: pa.Array) -> pa.Array:
    is_missing = pc.or_(pc.is_in(values, pa.array(NULL_MARKERS, values.type)), pc.utf8_is_space(values))
    values = pc.if_else(is_missing, None, values) if is_missing.true_count else values
    data = get_string_bytes(values.cast(pa.large_string()))[1].tobytes()
    if b"." not in data and b"+" not in data:  # much faster than the patterns below
        return values.cast(pa.string())
    float_texts = values.filter(pc.match_substring_regex(values, _LARGE_FLOAT_PATTERN))
    is_from_spreadsheet = pc.match_substring(float_texts, "E+")  # which keeps 6 digits, as in 5.01235E+12
    _reject_rounded_ids(
        float_texts.filter(pc.or_(_exceeds_precision(float_texts.cast(pa.float64())), is_from_spreadsheet))
    )
    # pandas writes every integer of a column as 104.0 once the column has a null.
    if not pc.ends_with(values, ".0").false_count and not pc.match_substring_regex(values, r"^-?\d+\.0$").false_count:
        values = pc.utf8_slice_codeunits(values, 0, -2)
    return values.cast(pa.string())


def normalize_items(values: pa.Array) -> pa.Array:
    values = convert_tokens(values)
    return _normalize_text_ids(values) if is_text(values.type) else values


def normalize_keys(values: pa.Array) -> pa.Array:
    """Integers as int64 and anything else as bytes, which every backend can sort."""
    values = decode_column(values)
    if "binary" in str(values.type) and not pa.types.is_nested(values.type):
        return values.cast(pa.binary())
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        _reject_rounded_ids(values.filter(_exceeds_precision(values)))
    with suppress(*CONVERSION_ERRORS):
        values = convert_tokens(values)
    if values.type == pa.int64():
        return values
    return _normalize_text_ids(values.cast(pa.string())).cast(pa.binary())


def convert_to_bytes(keys: pa.Array) -> pa.Array:
    return keys.cast(pa.string()).cast(pa.binary()) if keys.type == pa.int64() else keys


def join_keys(columns: Sequence[pa.Array]) -> pa.Array:
    """One key for each combination of values. The lengths keep (a, bc) and (ab, c) apart, whatever they contain."""
    if len(columns) == 1:
        return columns[0]
    parts = list(map(convert_to_bytes, columns))
    lengths = [convert_to_bytes(pc.binary_length(part).cast(pa.int64())) for part in parts[:-1]]
    return pc.binary_join_element_wise(*lengths, *parts, b":")
