"""Results that display as tables in a notebook and a terminal, and convert to Arrow and pandas."""

import html
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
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
    """The terminal columns that `text` occupies."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _align_column(cells: Sequence[str], is_right_aligned: bool) -> list[str]:
    width = max(map(_measure_width, cells))
    paddings = (" " * (width - _measure_width(cell)) for cell in cells)
    return [pad + cell if is_right_aligned else cell + pad for cell, pad in zip(cells, paddings, strict=True)]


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

    def _format_columns(self) -> list[tuple[list[str], bool]]:
        """For each column: its name and its displayed cells, and whether it is numeric."""
        table = self.to_arrow()
        return [
            (
                [_format_value(name), *self._format_cells(column)],
                pa.types.is_integer(kind) or pa.types.is_floating(kind),
            )
            for name, kind, column in zip(table.column_names, table.schema.types, table.columns, strict=True)
        ]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        rows = zip(*(_align_column(*column) for column in self._format_columns()), strict=True)
        return "\n".join([*("  ".join(row).rstrip() for row in rows), *map(_format_value, self.list_notes())])

    def _repr_html_(self) -> str:
        columns = [
            [
                f'<{tag} style="text-align: {"right" if is_numeric else "left"}">{html.escape(cell)}</{tag}>'
                for tag, cell in zip(["th", *["td"] * (len(cells) - 1)], cells, strict=True)
            ]
            for cells, is_numeric in self._format_columns()
        ]
        rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True)]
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
        self._table, self.recall = table, recall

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
