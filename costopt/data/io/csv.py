"""Delimited text: its header is found from its first lines, and then its rows are read in blocks.

Arrow reads the rows for as long as each line is one whole row. From the first block where that fails, Python's slower
reader goes on. A cell stays text unless its column is known to hold fractions, so a code such as 007 keeps its zeros.
"""

import csv
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from costopt._base.arrays import Mask
from costopt._base.labels import listed
from costopt._base.numbers import as_missing
from costopt._base.tables import respelt_names
from costopt.data.io.arrow_reader import ArrowReader, is_ascii_without_spaces
from costopt.data.io.layout import (
    Row,
    chosen_separator,
    commonest_width,
    header_position,
    hinted_separator,
    require_sound_header,
    split_rows,
)
from costopt.data.io.python_reader import PythonReader
from costopt.data.io.text_file import BYTE_ORDER_MARK, MOST_LINES_NAMED, Block, TextFile

SAMPLE_LINES = 200  # The layout is judged from so many lines, in which the data outnumbers any title and notes.
_BLOCK_BYTES = 2**21  # Two megabytes are small beside any memory, and make the fixed cost of a block slight.
_BLOCK_CELLS = 200_000  # At ten bytes a cell, Python's blocks are then as large as Arrow's.
_LONGEST_CELL = 2**31 - 1  # This is Arrow's limit. Python's is 131,072 characters unless it is raised.


@dataclass(frozen=True)
class Dialect:
    """The flags that say how a file is written, where the file cannot tell."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    header_rows: int = 1
    no_header: bool = False
    na: Sequence[str] = ()
    sheet: str | None = None


class _Top(NamedTuple):
    """The top of a table: its header, and the first rows below it."""

    written_names: list[str]  # The columns' names as the file spells them.
    names: list[str]  # The same, with each wanted name in the letter case in which it is wanted.
    n_lines_above_data: int
    data: list[Row]


def _top_without_header(rows: list[Row], dialect: Dialect, shown: str) -> _Top:
    """Take all the rows for data, and number the columns from 1."""
    _require_data(rows, shown)
    numbers = [str(position + 1) for position in range(commonest_width(rows))]
    return _Top(numbers, numbers, dialect.skip_rows, rows)


def _top_with_header(rows: list[Row], dialect: Dialect, wanted: Collection[str], shown: str, is_sheet: bool) -> _Top:
    """Find the header among a file's first rows, and check it against the rows below."""
    table_rows = rows[header_position(rows, wanted) :]
    data = table_rows[dialect.header_rows :]
    _require_data(data, shown)
    header = table_rows[0]
    if is_sheet and header.n_filled > 1:  # A note beside a table does not widen it.
        data = [Row(row.line, row.cells[: len(header.cells)]) for row in data]

    new_names = respelt_names(header.cells, wanted)
    names = [new_names.get(name, name) for name in header.cells]
    require_sound_header(Row(header.line, names), data, dialect.header_rows, shown)
    last_header_row = table_rows[dialect.header_rows - 1]
    return _Top(header.cells, names, last_header_row.line, data)


def _require_data(rows: list[Row], shown: str) -> None:
    if not rows:
        raise ValueError(f"{shown} has no rows of data.")


class CsvFile:
    """A text file whose separator and header have been found, and whose rows are read in blocks.

    `names` has a name for each column, or "" for none. `first_cells` has each column's cells in the first lines.
    `problems` tells of the faulty rows, once all of `blocks` has been read.
    """

    def __init__(self, path: Path, shown: str, dialect: Dialect, is_sheet: bool, wanted: Collection[str]) -> None:
        """`shown` names the file in messages. `is_sheet` says that it was copied from a workbook.

        The header is the row that has the most of the `wanted` names.
        """
        csv.field_size_limit(_LONGEST_CELL)
        self._file = TextFile(path, shown, dialect.encoding)
        self._dialect = dialect
        self._is_sheet = is_sheet
        self._missing_marks = ["", *dialect.na]
        self.problems: list[str] = []

        lines = self._file.first_lines(SAMPLE_LINES, dialect.skip_rows)
        hint = hinted_separator(lines[0]) if lines else None
        if hint:
            lines[0] = "\n"  # A blank line is no row, and keeps the numbers of the others.
        self.separator = chosen_separator(dialect.sep, hint, lines)

        rows = [row for row in split_rows(lines, self.separator, dialect.skip_rows) if any(row.cells)]
        if dialect.no_header:
            top = _top_without_header(rows, dialect, shown)
        else:
            top = _top_with_header(rows, dialect, wanted, shown, is_sheet)
        self.names = top.names
        self.n_lines_above_data = top.n_lines_above_data
        self._written_names = top.written_names
        self.first_cells = self._as_columns(top.data)

        # A block is no smaller than the first lines, so that a very wide table still has many rows in each.
        block_bytes = max(_BLOCK_BYTES, sum(map(len, lines)))
        self._arrow_reader = ArrowReader(self._file, self.separator, len(self.names), block_bytes, dialect.na)

    def _as_columns(self, rows: list[Row]) -> list[Any]:
        """An Arrow array for each column, of the rows that have the table's width."""
        whole_rows = [row.cells for row in rows if len(row.cells) == len(self.names)]
        return [as_missing(pa.array(cells), self._missing_marks) for cells in zip(*whole_rows, strict=True)]

    def blocks(self, float_positions: Collection[int] = ()) -> Iterator[Block]:
        """The rows of data, with nulls for empty cells, and without the rows that are empty or repeat the header.

        The columns at `float_positions` are floats for as long as Arrow can read them so, and text from there on.
        """
        self.problems.clear()
        header_lines = []
        for block in self._blocks_as_written(float_positions):
            columns = [self._trimmed(column) for column in block.columns]
            is_header = self._repeats_names(columns)
            header_lines += block.lines[is_header].tolist()
            is_filled = np.logical_or.reduce([np.asarray(column.is_valid()) for column in columns])
            is_data = is_filled & ~is_header
            if is_data.all():
                yield Block(block.lines, columns)
            else:
                yield Block(block.lines[is_data], [column.filter(pa.array(is_data)) for column in columns])
        if header_lines:
            lines = listed(header_lines, MOST_LINES_NAMED)
            self.problems.append(f"Line {lines} of {self._file.shown} repeats the column names. Remove it.")

    def _blocks_as_written(self, float_positions: Collection[int]) -> Iterator[Block]:
        """All the rows, read by Arrow with floats, then by Arrow as text, and then by Python.

        Each way goes on from the line at which the faster one before it gave up.
        """
        n_lines_read = yield from self._arrow_reader.blocks(self.n_lines_above_data, float_positions)
        if n_lines_read is not None and float_positions:
            n_lines_read = yield from self._arrow_reader.blocks(n_lines_read)
        if n_lines_read is None:
            return
        python_reader = PythonReader(self._file, self.separator, self.names, self._is_sheet)
        rows_per_block = max(_BLOCK_CELLS // len(self.names), SAMPLE_LINES)
        yield from python_reader.blocks(n_lines_read, rows_per_block)
        self.problems += python_reader.problems()

    def _trimmed(self, column: Any) -> Any:
        """Text without its outer spaces, and with nulls for the marks of a missing value. Floats stay as they are."""
        if column.type != pa.string():
            return column
        if not is_ascii_without_spaces(column):
            column = pc.utf8_trim_whitespace(column)
        return as_missing(column, self._missing_marks)

    def _repeats_names(self, columns: list[Any]) -> Mask:
        """Which rows are the header again, as where two files were joined."""
        n_rows = len(columns[0])
        has_floats = any(column.type != pa.string() for column in columns)  # Arrow would have stopped at a name.
        # In a table of one column, a cell may well equal its name.
        if self._dialect.no_header or len(columns) == 1 or has_floats:
            return np.zeros(n_rows, bool)
        is_header = np.ones(n_rows, bool)
        for name, column in zip(self._written_names, columns, strict=True):
            if name and is_header.any():
                is_name = pc.equal(pc.utf8_ltrim(column, BYTE_ORDER_MARK), name)
                is_header &= np.asarray(is_name.fill_null(False))
        return is_header

    def unchecked_columns(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        """The text of a few columns, far quicker than by `blocks`. A row of the wrong width raises `ArrowInvalid`."""
        return self._arrow_reader.unchecked_columns(self.n_lines_above_data, positions)
