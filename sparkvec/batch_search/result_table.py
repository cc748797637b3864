"""Results that display as tables in a notebook and a terminal, and convert to Arrow and pandas."""

import html
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, override

import pyarrow as pa

MAX_DISPLAYED_ROW_COUNT = 20


def _format_value(value: Any) -> str:
    """A word may hold control characters, which a terminal would interpret."""
    if value is None:
        return "–"
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _measure_width(text: str) -> int:
    """The terminal columns that `text` occupies: none for a combining character, and two for a wide one."""
    characters = [character for character in text if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in characters)


def _align_column(cells: list[str], is_numeric: bool) -> list[str]:
    width = max(map(_measure_width, cells))
    paddings = (" " * (width - _measure_width(cell)) for cell in cells)
    return [padding + cell if is_numeric else cell + padding for cell, padding in zip(cells, paddings, strict=True)]


def _render_html_column(cells: list[str], is_numeric: bool) -> list[str]:
    style = f'style="text-align: {"right" if is_numeric else "left"}"'
    heading, *values = map(html.escape, cells)
    return [f"<th {style}>{heading}</th>", *(f"<td {style}>{value}</td>" for value in values)]


class TabularResult(ABC):
    @abstractmethod
    def to_arrow(self) -> pa.Table:
        """The result as a `pyarrow.Table`."""

    @abstractmethod
    def list_notes(self) -> list[str]:
        """The sentences that are displayed below the table."""

    def to_pandas(self) -> Any:
        """The result as a `pandas.DataFrame`."""
        return self.to_arrow().to_pandas()

    def _format_cells(self, column: pa.ChunkedArray) -> list[str]:
        return list(map(_format_value, column.to_pylist()))

    def _format_rows(self, format_column: Callable[[list[str], bool], list[str]]) -> list[tuple[str, ...]]:
        """The headings, then the displayed rows. `format_column` takes a column's cells, and whether it is numeric."""
        table = self.to_arrow()
        columns = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
            columns.append(format_column([_format_value(name), *self._format_cells(column)], is_numeric))
        return list(zip(*columns, strict=True))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        lines = ["  ".join(row).rstrip() for row in self._format_rows(_align_column)]
        return "\n".join([*lines, *map(_format_value, self.list_notes())])

    def _repr_html_(self) -> str:
        rows = [f"<tr>{''.join(row)}</tr>" for row in self._format_rows(_render_html_column)]
        notes = "".join(f"<p>{html.escape(_format_value(note))}</p>" for note in self.list_notes())
        table = f"<table><thead>{''.join(rows[:1])}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
        # The classes stop Jupyter from typesetting the text between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


class ResultTable(TabularResult):
    """Rows in memory. A long table displays only its first and last rows.

    Args:
        table: The rows.
        recall: For the results of an approximate search, their measured recall.
    """

    def __init__(self, table: pa.Table, recall: float | None = None) -> None:
        self._table = table
        self.recall = recall

    def __len__(self) -> int:
        return len(self._table)

    @override
    def to_arrow(self) -> pa.Table:
        return self._table

    @override
    def list_notes(self) -> list[str]:
        notes = [f"{len(self):,} rows"] if len(self) > MAX_DISPLAYED_ROW_COUNT else []
        return notes if self.recall is None else [*notes, f"Recall against exact search: {self.recall:.3f}"]

    @override
    def _format_cells(self, column: pa.ChunkedArray) -> list[str]:
        if len(column) <= MAX_DISPLAYED_ROW_COUNT:
            return super()._format_cells(column)
        count = MAX_DISPLAYED_ROW_COUNT // 2
        return [*super()._format_cells(column[:count]), "…", *super()._format_cells(column[-count:])]
