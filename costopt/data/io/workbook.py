"""A sheet of an Excel workbook, copied as text so that its header and rows get the same checks as any other file's."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import EmptyCell

from costopt._base.labels import listed
from costopt.data.io.csv import Dialect

_UNCALCULATED = "has a formula but no stored value. Open the file in a spreadsheet and save it, or paste the values"
_MERGED = "is merged with the cell to its left. Unmerge them, and fill in each"


@dataclass(frozen=True)
class Gap:
    """A cell that is not empty to the eye, but has no value. Its row and column count from 1."""

    row: int
    column: int
    fault: str

    @property
    def cell(self) -> str:
        return f"{openpyxl.utils.get_column_letter(self.column)}{self.row}"


def copy_sheet(path: Path, shown: str, dialect: Dialect, target: Path) -> list[Gap]:
    """Cells that are merged down a column all get its value."""
    with path.open("rb") as stream, target.open("w", encoding="utf-8", newline="") as copy:
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{shown} is damaged, or is not an Excel workbook ({error}).") from None
        name = _chosen([sheet.title for sheet in book.worksheets], dialect.sheet, shown)
        merged = _merged_ranges(stream, name)
        above = {(row, one.min_col): one.min_row for one in merged for row in range(one.min_row, one.max_row + 1)}
        tops: dict[tuple[int, int], Any] = {}
        blanks, width = set(), 0
        for number, row in enumerate(_rows(book[name]), 1):
            # A formula that gave empty text has the type of text.
            blanks |= {(number, one.column) for one in row if _is_blank(one)}
            width = max(width, len(row))
            cells = [*(one.value for one in row), *[None] * (width - len(row))]
            for at, value in enumerate(cells) if above else ():
                if (number, at + 1) in above:
                    cells[at] = tops.setdefault((above[number, at + 1], at), value)
            csv.writer(copy).writerow([_as_text(value, dialect) for value in cells])
        rows = _rows(openpyxl.load_workbook(stream, read_only=True)[name]) if blanks else ()
        formulas = [(one.row, one.column) for row in rows for one in row if one.data_type == "f"]
    if tall := [str(one) for one in merged if one.max_row > one.min_row >= dialect.skip_rows + 2]:
        warnings.warn(
            f"{shown} has the merged cells {listed(tall, 3)}. Each of their rows gets the value.", stacklevel=2
        )
    beside = [Gap(row, column, _MERGED) for one in merged for row, column in one.cells if column > one.min_col]
    return [Gap(*cell, _UNCALCULATED) for cell in formulas if cell in blanks] + beside


def _chosen(names: list[str], wanted: str | None, shown: str) -> str:
    if not names:  # openpyxl does not know that kind's namespaces, and so finds none.
        raise ValueError(
            f"{shown} has no sheet that can be read. If it is a Strict Open XML workbook, save it as an ordinary "
            "Excel workbook, or as CSV."
        )
    if wanted is not None and wanted not in names:
        raise ValueError(f"{shown} has no sheet {wanted!r}. Its sheets are {listed(names, 30)}.")
    if wanted is None and len(names) > 1:
        warnings.warn(
            f"{shown} has the sheets {listed(names)}. The first is read: --sheet names another.", stacklevel=2
        )
    return wanted or names[0]


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs state a size that would cut the table short.
    return sheet.iter_rows()


def _is_blank(cell: Any) -> bool:
    return cell.value is None and cell.data_type == "n" and not isinstance(cell, EmptyCell)


def _merged_ranges(stream: Any, name: str) -> list[Any]:
    """openpyxl gives them only with the whole workbook in memory, so it is asked only if there are any."""
    with zipfile.ZipFile(stream) as archive:
        for entry in archive.namelist():
            with archive.open(entry) as part:
                if "sheet" in entry and any(b"mergeCell" in block for block in iter(partial(part.read, 2**20), b"")):
                    return list(openpyxl.load_workbook(stream, data_only=True)[name].merged_cells.ranges)
    return []


def _as_text(value: Any, dialect: Dialect) -> Any:
    if isinstance(value, float):
        # A fourth decimal keeps a true 1.234 from passing for a thousand and more.
        plain = re.sub(r"^-?[1-9]\d?\d?\.\d{3}$", r"\g<0>0", repr(value).removesuffix(".0"))
        return plain.replace(".", dialect.decimal or ".")
    return pd.Timedelta(value) if isinstance(value, timedelta) else value
