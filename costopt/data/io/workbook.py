"""A sheet of an Excel workbook, copied as text so that its header and rows get the same checks as any other file's."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import EmptyCell

from costopt._base.labels import listed
from costopt.data.io.csv import Dialect

_UNCALCULATED = "has a formula but no stored value. Open the file in a spreadsheet and save it, or paste the values"
_MERGED = "is merged with the cell to its left. Unmerge them, and fill in each"
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d?\d?\.\d{3}")
_BLOCK_BYTES = 2**20  # A sheet's XML is searched so much at a time, which is small beside any memory.

Place = tuple[int, int]  # A cell's row and column, which count from 1.


@dataclass(frozen=True)
class Gap:
    """A cell that is not empty to the eye, but has no value. Its row and column count from 1."""

    row: int
    column: int
    fault: str

    @property
    def cell(self) -> str:
        """The cell's name, such as B7."""
        return f"{openpyxl.utils.get_column_letter(self.column)}{self.row}"


def copy_sheet(path: Path, shown: str, dialect: Dialect, target: Path) -> list[Gap]:
    """Write the chosen sheet to `target` as CSV, and return the cells that would wrongly pass for missing there."""
    with path.open("rb") as stream, target.open("w", encoding="utf-8", newline="") as copy:
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{shown} is damaged, or is not an Excel workbook ({error}).") from None
        name = _chosen_sheet([sheet.title for sheet in book.worksheets], dialect.sheet, shown)
        merged_ranges = _merged_ranges(stream, name)
        valueless_places = _write_rows(book[name], merged_ranges, dialect, copy)
        formula_gaps = _uncalculated_formulas(stream, name, valueless_places)
    _warn_of_merged_rows(merged_ranges, dialect, shown)
    return formula_gaps + _merged_sideways(merged_ranges)


def _chosen_sheet(names: list[str], wanted: str | None, shown: str) -> str:
    """The name of the sheet to read: the wanted one, or else the first."""
    if not names:  # openpyxl does not know the namespaces of a strict workbook, and so finds no sheet in it.
        raise ValueError(
            f"{shown} has no sheet that can be read. If it is a Strict Open XML workbook, save it as an ordinary "
            "Excel workbook, or as CSV."
        )
    if wanted is not None:
        if wanted not in names:
            raise ValueError(f"{shown} has no sheet {wanted!r}. Its sheets are {listed(names, 30)}.")
        return wanted
    if len(names) > 1:
        warnings.warn(
            f"{shown} has the sheets {listed(names)}. The first is read: --sheet names another.", stacklevel=2
        )
    return names[0]


def _write_rows(sheet: Any, merged_ranges: list[Any], dialect: Dialect, copy: TextIO) -> set[Place]:
    """Write the sheet's rows as CSV, and return the places of the cells that are stored without a value.

    Cells that are merged down a column all get the value of the top one.
    """
    top_by_place = {}
    for merged in merged_ranges:
        for row_number in range(merged.min_row, merged.max_row + 1):
            top_by_place[row_number, merged.min_col] = (merged.min_row, merged.min_col)

    writer = csv.writer(copy)
    value_by_top: dict[Place, Any] = {}
    valueless_places = set()
    width = 0
    for row_number, row in enumerate(_rows(sheet), 1):
        valueless_places |= {(row_number, cell.column) for cell in row if _is_stored_without_value(cell)}
        width = max(width, len(row))
        padding = [None] * (width - len(row))
        values = [cell.value for cell in row] + padding
        if top_by_place:
            for position, value in enumerate(values):
                top = top_by_place.get((row_number, position + 1))
                if top is not None:
                    values[position] = value_by_top.setdefault(top, value)
        writer.writerow([_for_csv(value, dialect) for value in values])
    return valueless_places


def _rows(sheet: Any) -> Iterator[Any]:
    """All the sheet's rows of cells."""
    sheet.reset_dimensions()  # Some programs state a size that would cut the table short.
    return sheet.iter_rows()


def _is_stored_without_value(cell: Any) -> bool:
    """Whether the cell may be a formula that was never calculated. One that gave empty text has the type of text."""
    return cell.value is None and cell.data_type == "n" and not isinstance(cell, EmptyCell)


def _for_csv(value: Any, dialect: Dialect) -> Any:
    """A cell's value in a form that is read back from text as the same value."""
    if isinstance(value, timedelta):
        return pd.Timedelta(value)
    if not isinstance(value, float):
        return value
    text = repr(value).removesuffix(".0")
    if _LIKE_THOUSANDS.fullmatch(text):
        text += "0"  # A fourth decimal keeps a true 1.234 from passing for a thousand and more.
    if dialect.decimal:
        return text.replace(".", dialect.decimal)
    return text


def _uncalculated_formulas(stream: Any, name: str, valueless_places: set[Place]) -> list[Gap]:
    """A gap for each of these places that holds a formula. The sheet is read again for that, with its formulas."""
    if not valueless_places:
        return []
    sheet = openpyxl.load_workbook(stream, read_only=True)[name]
    gaps = []
    for row in _rows(sheet):
        for cell in row:
            if cell.data_type == "f" and (cell.row, cell.column) in valueless_places:
                gaps.append(Gap(cell.row, cell.column, _UNCALCULATED))
    return gaps


def _merged_ranges(stream: Any, name: str) -> list[Any]:
    """The sheet's ranges of merged cells.

    openpyxl gives them only with the whole workbook in memory, so it is asked only if there are any.
    """
    if not _has_merged_cells(stream):
        return []
    sheet = openpyxl.load_workbook(stream, data_only=True)[name]
    return list(sheet.merged_cells.ranges)


def _has_merged_cells(stream: Any) -> bool:
    """Whether the XML of any sheet mentions merged cells.

    Such a sheet has the word at least three times, so it is found even if the end of a block cuts one.
    """
    with zipfile.ZipFile(stream) as archive:
        for entry in archive.namelist():
            if "sheet" not in entry:
                continue
            with archive.open(entry) as xml:
                while block := xml.read(_BLOCK_BYTES):
                    if b"mergeCell" in block:
                        return True
    return False


def _warn_of_merged_rows(merged_ranges: list[Any], dialect: Dialect, shown: str) -> None:
    """Tell the user of cells below the header that are merged over several rows."""
    header_row = dialect.skip_rows + 1
    tall_ranges = [str(merged) for merged in merged_ranges if header_row < merged.min_row < merged.max_row]
    if tall_ranges:
        warnings.warn(
            f"{shown} has the merged cells {listed(tall_ranges, 3)}. Each of their rows gets the value.", stacklevel=3
        )


def _merged_sideways(merged_ranges: list[Any]) -> list[Gap]:
    """A gap for each cell that is merged with the one to its left."""
    gaps = []
    for merged in merged_ranges:
        gaps += [Gap(row, column, _MERGED) for row, column in merged.cells if column > merged.min_col]
    return gaps
