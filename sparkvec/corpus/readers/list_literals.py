"""Text cells that hold a printed list, such as `['cat', 'dog']`: how pandas and databases save arrays as CSV."""

import re
import warnings
lazy import ast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_scalar

_QUOTED = r"""[ub]?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_BARE = r"""[^\s,'"\[\]{}()]+"""
_CONSTRUCTOR = r"(?:(?:np|numpy)\.\w+|tensor|Decimal|UUID|ObjectId)\("  # as in `np.int64(7)`
_WRAPPED = rf"{_CONSTRUCTOR}(?:{_QUOTED}|{_BARE})\)"
_COMMA_SEPARATED = rf"(?:{_QUOTED}|{_WRAPPED}|{_BARE})(?:\s*,\s*(?:{_QUOTED}|{_WRAPPED}|{_BARE}))*,?"
_SPACE_SEPARATED = rf"(?:{_QUOTED}|-?\d+)(?:\s+(?:{_QUOTED}|-?\d+))*"  # NumPy's form
_LIST_PATTERN = rf"^\s*(?:[\[({{]\s*(?:{_COMMA_SEPARATED}|{_SPACE_SEPARATED})?\s*[\])}}])?\s*$"
_LIST_START_PATTERN = (
    rf"^\s*[\[({{]+\s*(?:{_QUOTED}(?:\s*[,:\])}}]|\s+['\"])|{_BARE}\s*,\s*{_BARE}\s*[,\]}}]|-?\d+\s+-?\d"
    rf"|{_CONSTRUCTOR}|\w+\((?:\w+=|\[))"
)
_ARRAY_PATTERN = r"(?s)^\s*(?:array|tensor)\((\[.*\])(?:,\s*\w+=[^\]]*)?\)\s*$"  # the `repr` of an array
_ELEMENT_PATTERN = re.compile(rf"(?:{_CONSTRUCTOR})?(?:({_QUOTED})|({_BARE}))")


def is_printed_list(text: str) -> bool:
    """Whether `text` is a printed list of several quoted strings or integers."""
    element = rf"(?:{_QUOTED}|{_WRAPPED}|-?\d+)"
    return bool(re.fullmatch(rf"\s*\[\s*{element}(?:\s*,\s*{element})+\s*\]\s*", text))


def _parse_element(quoted: str, bare: str) -> str | None:
    if bare:
        return None if bare in ("None", "null", "NULL", "nan") else bare
    if "\\" not in quoted:
        return quoted.lstrip("ub")[1:-1]
    value = ast.literal_eval(quoted)
    # JSON escapes a character beyond the BMP as a surrogate pair.
    return str(value.decode() if isinstance(value, bytes) else value.encode("utf-16", "surrogatepass").decode("utf-16"))


def parse_list_literals(column: pa.Array, name: str) -> pa.Array:
    """The text column as arrays of strings if most of its cells are printed lists, and otherwise unchanged."""
    cell_count = pc.greater(pc.binary_length(column), to_scalar(np.int32(0))).true_count
    if 2 * pc.match_substring_regex(column, r"^\s*(?:[\[({]|(?:array|tensor)\()").true_count <= cell_count:
        return column
    column = pc.replace_substring_regex(column, _ARRAY_PATTERN, r"\1")
    is_list = pc.match_substring_regex(column, _LIST_PATTERN)
    start_count = pc.match_substring_regex(column, _LIST_START_PATTERN).true_count
    if not start_count or (is_list.false_count and 2 * start_count <= cell_count):
        return column
    may_be_incomplete = pc.or_(pc.invert(is_list), pc.match_substring(column, " ... "))  # NumPy elides long arrays.
    for cell in column.filter(may_be_incomplete)[:100].to_pylist():
        if not re.match(_LIST_PATTERN, cell) or ("", "...") in _ELEMENT_PATTERN.findall(cell):
            raise SparkvecError(
                f"Column {name!r} holds printed lists, but {cell!r:.200} is not a complete flat list. Save the arrays "
                "as Parquet or JSON Lines, or join their tokens with spaces."
            )
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            rows = [
                [_parse_element(*match) for match in _ELEMENT_PATTERN.findall(cell or "")] for cell in column.tolist()
            ]
    except (SyntaxError, ValueError) as error:
        raise SparkvecError(f"Column {name!r} holds a printed list with an invalid escape: {error}.") from None
    return pa.array(rows, pa.list_(pa.string()))
