"""The careful reader of delimited text. It is slower than Arrow, but knows each row's line and its faults."""

import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice, tee

import numpy as np
import pyarrow as pa

from costopt._base.labels import listed
from costopt.data.io.layout import split_rows
from costopt.data.io.text_file import MOST_LINES_NAMED, Block, TextFile


class PythonReader:
    """Reads a file's rows once, with Python's `csv` module. It leaves faulty ones out, and `problems` lists them."""

    def __init__(self, file: TextFile, separator: str, names: Sequence[str], is_sheet: bool) -> None:
        """`names` has "" for a column without a name. `is_sheet` says that the text was copied from a workbook."""
        self._file = file
        self._separator = separator
        self._names = names
        self._is_sheet = is_sheet
        self._n_cells_by_misfit_line: dict[int, int] = {}  # A misfit is a row with too many or too few cells.
        self._stray_quote_lines: list[int] = []

    def blocks(self, n_lines_read: int, rows_per_block: int) -> Iterator[Block]:
        """The sound rows below so many lines, as text."""
        rows = self._sound_rows(n_lines_read)
        while cells_by_line := dict(islice(rows, rows_per_block)):
            columns = [pa.array(cells, pa.string()) for cells in zip(*cells_by_line.values(), strict=True)]
            yield Block(np.array(list(cells_by_line)), columns)

    def _sound_rows(self, n_lines_read: int) -> Iterator[tuple[int, list[str]]]:
        """The first line of each sound row, with one cell for each column."""
        width = len(self._names)
        # A row may end after the last column that has a name.
        fewest_cells = max((number for number, name in enumerate(self._names, 1) if name), default=0)
        side_notes: list[str] = []

        for line, row_lines, cells in self._rows_with_their_lines(n_lines_read):
            if len(row_lines) > 1:
                if self._has_stray_quote(row_lines):
                    self._stray_quote_lines.append(line)
                    continue
                self._warn_if_separate_rows(row_lines, line)

            extra_cells = cells[width:]
            if len(cells) >= fewest_cells and not any(extra_cells):
                padding = [""] * (width - len(cells))
                yield line, cells[:width] + padding
            elif self._is_sheet and extra_cells:
                side_notes += filter(None, extra_cells)
                yield line, cells[:width]
            elif any(cells):
                self._n_cells_by_misfit_line[line] = len(cells)

        if side_notes:
            warnings.warn(
                f"{self._file.shown} has {listed(side_notes, 3)} beside its table, in a column with no name, which is "
                "not read.",
                stacklevel=2,
            )

    def _rows_with_their_lines(self, n_lines_read: int) -> Iterator[tuple[int, list[str], list[str]]]:
        """For each row: the number of its first line, its lines as they are written, and its cells."""
        with self._file.lines_after(n_lines_read) as stream:
            lines_to_split, lines_to_keep = tee(stream)
            first_line = n_lines_read + 1
            for last_line, cells in split_rows(lines_to_split, self._separator, n_lines_read):
                row_lines = list(islice(lines_to_keep, last_line - first_line + 1))
                yield first_line, row_lines, cells
                first_line += len(row_lines)

    def _has_stray_quote(self, row_lines: list[str]) -> bool:
        """Whether a row of several lines has a line break outside of its properly quoted cells."""
        row_text = "".join(row_lines).rstrip("\r\n")
        return re.search(r"[\r\n]", self._without_quoted_cells(row_text)) is not None

    def _warn_if_separate_rows(self, row_lines: list[str], first_line: int) -> None:
        """Warn if each line of a row would make a whole row by itself, as where two ditto marks pass for quotes."""
        filled_lines = [line for line in row_lines if line.strip()]
        widths = {self._without_quoted_cells(line).count(self._separator) + 1 for line in filled_lines}
        # Any text has spaces, so with that separator the widths show nothing, and the user is always warned.
        if self._separator == " " or widths == {len(self._names)}:
            last_line = first_line + len(row_lines) - 1
            warnings.warn(
                f"Quotation marks make one row of lines {first_line} to {last_line} of {self._file.shown}. If they are "
                "separate rows, remove those marks.",
                stacklevel=2,
            )

    def _without_quoted_cells(self, text: str) -> str:
        """The text without the cells that begin and end with a quotation mark: `1,"a,b",2` becomes `1,,2`."""
        separator = re.escape(self._separator)
        cell_start = rf"(?<![^{separator}]) *"
        quoted_text = r'"(?:[^"]++|"")*+"'  # Within it, a quotation mark is written twice.
        cell_end = rf"\s*?(?![^{separator}])"
        return re.sub(cell_start + quoted_text + cell_end, "", text)

    def problems(self) -> list[str]:
        """What is wrong with the rows that were left out, in words."""
        problems = self._misfits_in_words()
        if self._stray_quote_lines:
            problems.append(
                f"{self._file.shown} has a quotation mark that is out of place or never closed, "
                f"on line {listed(self._stray_quote_lines, MOST_LINES_NAMED)}."
            )
        return problems

    def _misfits_in_words(self) -> list[str]:
        """A problem for each of the first rows that have too many or too few cells. The last also has the cure."""
        if not self._n_cells_by_misfit_line:
            return []
        n_named_columns = len(self._names) - self._names.count("")
        problems = [
            f"Line {line} of {self._file.shown} has {n_cells} values, for {n_named_columns} columns."
            for line, n_cells in islice(self._n_cells_by_misfit_line.items(), MOST_LINES_NAMED)
        ]
        n_more = len(self._n_cells_by_misfit_line) - len(problems)
        if n_more:
            problems[-1] += f" So it goes on, in {n_more:,} more lines."
        problems[-1] += (
            " Correct or remove such lines. A value that holds the separator needs quotes, and --sep names "
            "another separator."
        )
        return problems
