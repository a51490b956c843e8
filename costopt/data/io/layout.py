"""How a text file's table is laid out, judged from its first lines: the separator, and the row that has the names."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from costopt._base.arrays import Mask
from costopt._base.labels import listed
from costopt._base.numbers import MISSING_WORDS, parse_amounts

_SEPARATORS = (",", ";", "\t", "|")
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_EXCELS_HINT = re.compile(r'"?sep=(.)"?\W*$', re.IGNORECASE)  # Excel's own first line, such as "sep=;".
_MISSING_MARKS = (*MISSING_WORDS, "?", "-", ".")
_MOST_CELLS_IN_A_TITLE = 2  # As in "Exported, 3 May".
_FEWEST_ROWS_BELOW = 5  # Fewer rows cannot show what is usual in a column.
_LEAST_SHARE_OF_NUMBERS = 0.9  # A column of numbers may have a few marks for a missing value.
_MOST_COLUMNS_FOR_ONE_WORD = 4  # Among more columns of numbers, one word is more likely a slip in a row of data.


class Row(NamedTuple):
    """A row of a text file."""

    line: int  # The number of its last line. A quoted cell may hold line breaks.
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def split_rows(lines: Iterable[str], separator: str, n_skipped: int = 0) -> Iterator[Row]:
    """The rows in these lines, without the spaces around their cells. The file has `n_skipped` lines above them."""
    if separator == " ":  # Spaces at the end of a line open no column.
        lines = (re.sub(r"(?<! ) +(?=[\r\n]*$)", "", line) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield Row(n_skipped + reader.line_num, [cell.strip() for cell in cells])


def hinted_separator(first_line: str) -> str | None:
    """The separator that the line names, if it is Excel's hint and no row of the table."""
    hint = _EXCELS_HINT.match(first_line)
    return hint[1] if hint else None


def chosen_separator(flag: str | None, hint: str | None, lines: list[str]) -> str:
    """The separator that --sep names, or else the file's hint, or else the one that fits the lines."""
    if flag:
        separator = _NAMED_SEPARATORS.get(flag, flag)
        if len(separator) != 1:
            raise ValueError(f"--sep takes one character, or 'tab' or 'space', not {separator!r}.")
        return separator
    if hint:
        return hint
    return _likeliest_separator(lines)


class _Fit(NamedTuple):
    """How well a separator cuts some lines into a table. Of two fits, the greater is the better."""

    agreement: float  # The share of the rows that have the commonest width. It is 0 if that is one cell.
    wins_ties: bool  # Commas can be decimal marks, so they lose a tie to semicolons and tabs.
    width: int


def _likeliest_separator(lines: list[str]) -> str:
    """The separator that gives the most rows the same width."""
    fits = {separator: _fit_of(separator, lines) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    if fits[best].agreement > 0:
        return best
    with_spaces = _fit_of(" ", lines)
    # Two words to a line are as likely to be one column of names.
    if with_spaces.agreement == 1 and with_spaces.width > 2:
        return " "
    return ","


def _fit_of(separator: str, lines: list[str]) -> _Fit:
    """Cut the lines at this separator, and measure how alike the rows' widths are."""
    widths = [len(row.cells) for row in split_rows(lines, separator) if any(row.cells)]
    wins_ties = separator in ";\t"
    if not widths:
        return _Fit(0.0, wins_ties, 0)
    width, n_rows = Counter(widths).most_common(1)[0]
    agreement = n_rows / len(widths) if width > 1 else 0.0
    return _Fit(agreement, wins_ties, width)


def commonest_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return widths.most_common(1)[0][0]


def header_position(rows: Sequence[Row], wanted: Collection[str]) -> int:
    """The position of the first row that has the most of the wanted names, in any case."""
    if not rows:
        return 0
    wanted_names = {name.casefold() for name in wanted}
    usual_width = np.median([row.n_filled for row in rows])

    def n_wanted_names(row: Row) -> int:
        if row.n_filled <= usual_width / 2:  # A title may mention a name, but is narrower than a table.
            return 0
        return len(wanted_names & {cell.casefold() for cell in row.cells})

    return int(np.argmax([n_wanted_names(row) for row in rows]))


def require_sound_header(header: Row, data: Sequence[Row], n_header_rows: int, shown: str) -> None:
    """Refuse a header that is a title, that has a second header below it, or that repeats a name.

    Such a fault is raised alone, since every other complaint would follow from it. `shown` names the file.
    """
    width = commonest_width(data)
    # A header may leave some names out, such as that of an index, but hardly two thirds of them.
    is_title = header.n_filled <= min(_MOST_CELLS_IN_A_TITLE, width / 3)
    if is_title:
        full_lines = (row.line for row in data if row.n_filled > width / 2)
        likely_line = next(full_lines, header.line + 1)
        raise ValueError(
            f"Line {header.line} of {shown} looks like a title, not like the names of {width} columns. "
            f"If the names are on line {likely_line}, pass --skip-rows {likely_line - 1}."
        )

    rows_below = [row.cells for row in data[1:] if len(row.cells) == width]
    if _is_second_header(data[0].cells, rows_below):
        raise _second_header_error(header, data[0], n_header_rows, shown)

    repeated_names = [name for name, count in Counter(header.cells).items() if name and count > 1]
    if repeated_names:
        raise ValueError(
            f"The first row of {shown} repeats {listed(repeated_names)}. Rename those columns, "
            "or if that row is data, pass --no-header."
        )


def _is_second_header(cells: list[str], rows_below: list[list[str]]) -> bool:
    """Whether a row holds names or units, and not data.

    It must have no number and no cell that appears again below it, and must have words above columns of numbers. One
    such word is enough only if it is the row's only word, or if the columns of numbers are few.
    """
    if len(rows_below) < _FEWEST_ROWS_BELOW or len(cells) != len(rows_below[0]):
        return False
    cells_above_numbers = []
    for cell, cells_below in zip(cells, zip(*rows_below, strict=True), strict=True):
        is_number = _are_numbers([cell, *filter(None, cells_below)])
        if cell and (cell in cells_below or is_number[0]):
            return False
        is_number_below = is_number[1:]
        if len(is_number_below) and is_number_below.mean() > _LEAST_SHARE_OF_NUMBERS:
            cells_above_numbers.append(cell)

    n_words_above_numbers = _n_words(cells_above_numbers)
    if n_words_above_numbers == 1:
        has_nothing_else = _n_words(cells) == 1
        return has_nothing_else or len(cells_above_numbers) <= _MOST_COLUMNS_FOR_ONE_WORD
    return n_words_above_numbers > 1


def _are_numbers(cells: list[str]) -> Mask:
    """Which cells are amounts, with either decimal mark."""
    text = pa.array(cells, pa.string())
    return ~np.isnan(parse_amounts(text)) | ~np.isnan(parse_amounts(text, ","))


def _n_words(cells: list[str]) -> int:
    """Count the cells that are neither empty nor a mark for a missing value."""
    return sum(cell.lower() not in _MISSING_MARKS for cell in cells)


def _second_header_error(header: Row, second: Row, n_header_rows: int, shown: str) -> ValueError:
    """The error for a row of units or of more names below the header, with the flags that would read the file."""
    could_be_names = all(second.cells) and len(set(second.cells)) == len(second.cells)
    what = "a second header row, or a row of units" if could_be_names else "a row of units"
    message = f"Line {second.line} of {shown} is {what}, not data: it has {listed(filter(None, second.cells), 4)}. "
    if could_be_names:
        message += f"To take the names from it, pass --skip-rows {second.line - 1}. "
    message += f"To keep the names on line {header.line}, pass --header-rows {n_header_rows + 1}."
    return ValueError(message)
