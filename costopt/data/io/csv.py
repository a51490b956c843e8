"""Delimited text. A cell stays text unless its column is known to hold fractions, so nothing is guessed away.

Arrow reads a file while each line is one whole row. It numbers no lines and stops at the first odd one, so from
there Python's slower reader goes on, and tells the harmless rows from the faulty.
"""

import csv
import re
import warnings
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from costopt._base.arrays import Ints
from costopt._base.labels import listed
from costopt._base.numbers import as_missing, matches
from costopt._base.tables import respelt_names
from costopt.data.io.layout import (
    Row,
    chosen_separator,
    commonest_width,
    header_position,
    hinted_separator,
    require_sound_header,
    split_rows,
)

_SAMPLE_LINES = 200  # Enough for the rows of data to outnumber any title and notes above them.
_BLOCK_BYTES = 2**21  # Small beside any memory, and large enough that the work for each block is not felt.
_BLOCK_CELLS = 200_000  # About as much, at ten bytes a cell.
_MOST_LINES_NAMED = 5  # Enough to show the pattern of a fault.
_LONGEST_CELL = 2**31 - 1  # Arrow's own limit. Python's is 131,072 characters unless raised.
_BYTE_ORDER_MARK = "\ufeff"  # Where files were joined, one may begin any line.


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


class Block(NamedTuple):
    """Some consecutive rows of a file."""

    lines: Ints  # The line on which each row begins.
    columns: list[Any]  # An Arrow array for each column.


class CsvFile:
    """A text file whose separator and header have been found, and whose rows are read in blocks.

    `names` has a name for each column, or "" for none. `skipped` counts the lines above the data. `first_cells` has
    each column's cells in the first lines. `problems` tells of the faulty rows, once all of `blocks` has been read.
    """

    def __init__(self, path: Path, shown: str, dialect: Dialect, is_sheet: bool, wanted: Collection[str]) -> None:
        """`shown` names the file in messages. `is_sheet` says that it was copied from a workbook."""
        self._path = path
        self._shown = shown
        self._dialect = dialect
        self._is_sheet = is_sheet
        self._missing_marks = ["", *dialect.na]
        self.problems: list[str] = []
        csv.field_size_limit(_LONGEST_CELL)

        lines = self._first_lines()
        hint = hinted_separator(lines[0]) if lines else None
        if hint:
            lines[0] = "\n"  # A blank line is no row, and keeps the numbers of the others.
        self.separator = chosen_separator(dialect.sep, hint, lines)
        self._block_bytes = max(_BLOCK_BYTES, sum(map(len, lines)))  # A wide table still gets many rows a block.

        rows = [row for row in split_rows(lines, self.separator, dialect.skip_rows) if any(row.cells)]
        if not dialect.no_header:
            rows = rows[header_position(rows, wanted) :]
        n_header_rows = 0 if dialect.no_header else dialect.header_rows
        data = self._data_rows(rows, n_header_rows)
        self.skipped = rows[n_header_rows - 1].line if n_header_rows else dialect.skip_rows

        if dialect.no_header:
            self._written_names = [str(position + 1) for position in range(commonest_width(data))]
        else:
            self._written_names = rows[0].cells
        new_names = respelt_names(self._written_names, wanted)
        self.names = [new_names.get(name, name) for name in self._written_names]
        if not dialect.no_header:
            require_sound_header(Row(rows[0].line, self.names), data, n_header_rows, shown)

        whole_rows = [row.cells for row in data if len(row.cells) == len(self.names)]
        self.first_cells = [as_missing(pa.array(cells), self._missing_marks) for cells in zip(*whole_rows, strict=True)]

    def _first_lines(self) -> list[str]:
        with self._lines_after(self._dialect.skip_rows) as stream:
            lines = list(islice(stream, _SAMPLE_LINES))
        # In UTF-16 each separator and line break has a zero byte, so read as UTF-8 it has a NUL in every line.
        if lines and all("\0" in line for line in lines):
            raise self._wrong_encoding()
        return lines

    def _data_rows(self, rows: list[Row], n_header_rows: int) -> list[Row]:
        """The rows below the header. A file that has none is refused."""
        data = rows[n_header_rows:]
        if not data:
            raise ValueError(f"{self._shown} has no rows of data.")
        header = rows[0]
        if self._is_sheet and n_header_rows and header.n_filled > 1:  # A note beside a table does not widen it.
            return [Row(row.line, row.cells[: len(header.cells)]) for row in data]
        return data

    @contextmanager
    def _lines_after(self, n_lines: int) -> Iterator[Iterator[str]]:
        """Open the file at a line. A fault of its encoding is put into words wherever it is met."""
        try:
            with self._path.open(encoding=self._dialect.encoding, newline="") as stream:
                yield (line.removeprefix(_BYTE_ORDER_MARK) for line in islice(stream, n_lines, None))
        except LookupError:
            raise ValueError(f"There is no encoding called {self._dialect.encoding!r}.") from None
        except UnicodeError:
            raise self._wrong_encoding() from None

    def _wrong_encoding(self) -> ValueError:
        return ValueError(
            f"{self._shown} is not {self._dialect.encoding.removesuffix('-sig')} text. Name its encoding: from Excel "
            "on Windows, that is usually --encoding cp1252 or --encoding utf-16."
        )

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
            self.problems.append(
                f"Line {listed(header_lines, _MOST_LINES_NAMED)} of {self._shown} repeats the column names. Remove it."
            )

    def _trimmed(self, column: Any) -> Any:
        """Text without its outer spaces, and with nulls for the marks of a missing value. Floats stay as they are."""
        if column.type != pa.string():
            return column
        text = column if _is_bare(column) else pc.utf8_trim_whitespace(column)
        return as_missing(text, self._missing_marks)

    def _repeats_names(self, columns: list[Any]) -> NDArray[np.bool_]:
        """Which rows are the header again, as where two files were joined."""
        n_rows = len(columns[0])
        if self._dialect.no_header or len(columns) == 1 or any(column.type != pa.string() for column in columns):
            return np.zeros(n_rows, bool)
        is_header = np.ones(n_rows, bool)
        for name, column in zip(self._written_names, columns, strict=True):
            if name and is_header.any():
                is_name = pc.equal(pc.utf8_ltrim(column, _BYTE_ORDER_MARK), name)
                is_header &= np.asarray(is_name.fill_null(False))
        return is_header

    def _blocks_as_written(self, float_positions: Collection[int]) -> Iterator[Block]:
        """All the rows, by up to three readers. Each goes on from the line at which the faster one before gave up."""
        stopped_after = yield from self._arrow_blocks(self.skipped, float_positions)
        if stopped_after is not None and float_positions:
            stopped_after = yield from self._arrow_blocks(stopped_after, float_positions=())
        if stopped_after is not None:
            yield from self._python_blocks(stopped_after)

    def raw_columns(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        """A few columns as unchecked text, far quicker than `blocks`. It raises `ArrowInvalid` at an odd line."""
        types = {str(position): pa.string() for position in positions}
        read_options, parse_options = self._arrow_options(self.skipped)
        convert_options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types))
        with self._path.open("rb") as stream:
            for batch in pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options):
                yield batch.columns

    def _arrow_options(self, n_lines_read: int) -> tuple[Any, Any]:
        """How Arrow is to read and to split the rows after so many lines. It names the columns by position."""
        encoding = "utf8" if self._dialect.encoding == "utf-8-sig" else self._dialect.encoding
        names = [str(position) for position in range(len(self.names))]
        read_options = pyarrow.csv.ReadOptions(
            block_size=self._block_bytes, skip_rows=n_lines_read, column_names=names, encoding=encoding
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
        )
        return read_options, parse_options

    def _arrow_blocks(self, n_lines_read: int, float_positions: Collection[int]) -> Generator[Block, None, int | None]:
        """Yield the rows after so many lines. Return None at the file's end, or else the last line that was read."""
        types = {}
        for position in range(len(self.names)):
            types[str(position)] = pa.float64() if position in float_positions else pa.string()
        read_options, parse_options = self._arrow_options(n_lines_read)
        convert_options = pyarrow.csv.ConvertOptions(column_types=types, null_values=["", "NA", *self._dialect.na])

        with suppress(pa.ArrowInvalid, UnicodeError), self._path.open("rb") as stream:
            for batch in pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options):
                if any(_may_be_misread(column) for column in batch.columns):
                    return n_lines_read
                yield Block(n_lines_read + 1 + np.arange(len(batch)), batch.columns)
                n_lines_read += len(batch)
            return None
        return n_lines_read

    def _python_blocks(self, n_lines_read: int) -> Iterator[Block]:
        """The sound rows after so many lines, as text."""
        rows = self._sound_rows(n_lines_read)
        rows_per_block = max(_BLOCK_CELLS // len(self.names), _SAMPLE_LINES)
        while cells_by_line := dict(islice(rows, rows_per_block)):
            columns = [pa.array(cells, pa.string()) for cells in zip(*cells_by_line.values(), strict=True)]
            yield Block(np.array(list(cells_by_line)), columns)

    def _sound_rows(self, n_lines_read: int) -> Iterator[tuple[int, list[str]]]:
        """The first line and the cells of each sound row after so many lines. The faulty rows go to `problems`."""
        width = len(self.names)
        # A row may end after the last column that has a name.
        fewest_cells = max((position + 1 for position, name in enumerate(self.names) if name), default=0)
        n_cells_by_misfit_line = {}
        stray_quote_lines = []
        side_notes: list[str] = []

        with self._lines_after(n_lines_read) as stream:
            lines, same_lines = tee(stream)
            first_line = n_lines_read + 1
            for last_line, cells in split_rows(lines, self.separator, n_lines_read):
                row_lines = list(islice(same_lines, last_line - first_line + 1))
                if len(row_lines) > 1 and self._has_stray_quote(row_lines, first_line):
                    stray_quote_lines.append(first_line)
                elif len(cells) >= fewest_cells and not any(cells[width:]):
                    yield first_line, cells[:width] + [""] * (width - len(cells))
                elif self._is_sheet and len(cells) > width:
                    side_notes += filter(None, cells[width:])
                    yield first_line, cells[:width]
                elif any(cells):
                    n_cells_by_misfit_line[first_line] = len(cells)
                first_line += len(row_lines)

        self.problems += self._misfits_in_words(n_cells_by_misfit_line)
        if stray_quote_lines:
            self.problems.append(
                f"{self._shown} has a quotation mark that is out of place or never closed, "
                f"on line {listed(stray_quote_lines, _MOST_LINES_NAMED)}."
            )
        if side_notes:
            warnings.warn(
                f"{self._shown} has {listed(side_notes, 3)} beside its table, in a column with no name, which is not "
                "read.",
                stacklevel=2,
            )

    def _has_stray_quote(self, lines: list[str], first_line: int) -> bool:
        """Whether a row of several lines breaks anywhere but in a cell that begins and ends with a quote.

        If it does not, but its lines would each make a whole row, the user is warned.
        """
        separator = re.escape(self.separator)
        quoted_cell = rf'(?<![^{separator}]) *"(?:[^"]++|"")*+"\s*?(?![^{separator}])'
        outside_quotes = re.sub(quoted_cell, "", "".join(lines).rstrip("\r\n"))
        if re.search(r"[\r\n]", outside_quotes):
            return True

        separator_counts = {re.sub(quoted_cell, "", line).count(self.separator) for line in lines if line.strip()}
        # Spaces fill any text, so between them no count of cells tells a stray quote from a note of several lines.
        if self.separator == " " or separator_counts == {len(self.names) - 1}:
            warnings.warn(
                f"Quotation marks make one row of lines {first_line} to {first_line + len(lines) - 1} of "
                f"{self._shown}. If they are separate rows, remove those marks.",
                stacklevel=2,
            )
        return False

    def _misfits_in_words(self, n_cells_by_line: dict[int, int]) -> list[str]:
        """A problem for each of the first rows that have too many or too few cells. The last also has the cure."""
        if not n_cells_by_line:
            return []
        n_named_columns = len(self.names) - self.names.count("")
        problems = [
            f"Line {line} of {self._shown} has {n_cells} values, for {n_named_columns} columns."
            for line, n_cells in islice(n_cells_by_line.items(), _MOST_LINES_NAMED)
        ]
        n_more = len(n_cells_by_line) - len(problems)
        if n_more:
            problems[-1] += f" So it goes on, in {n_more:,} more lines."
        problems[-1] += (
            " Correct or remove such lines. A value that holds the separator needs quotes, and --sep names "
            "another separator."
        )
        return problems


def _is_bare(text: Any) -> bool:
    """Whether the cells hold only ASCII, with no spaces or line breaks. One look at all their bytes tells that."""
    _, _, characters = text.buffers()
    if characters is None:
        return True
    # As signed bytes, all that lies beyond ASCII is negative.
    return bool((np.frombuffer(characters, np.int8) > ord(" ")).all())


def _may_be_misread(cells: Any) -> bool:
    """Whether Arrow may have got the quotes of this column wrong.

    A line break in a cell may come of a stray quote, and Arrow sees no quotes after a space.
    """
    if cells.type != pa.string() or _is_bare(cells):
        return False
    is_plain = pc.and_not(pc.ascii_is_printable(cells), pc.starts_with(cells, " "))  # Far quicker than the pattern.
    odd_cells = cells.filter(pc.invert(is_plain))
    return bool(matches(odd_cells, r'[\r\n]|^ +"').any())
