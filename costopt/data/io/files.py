"""The one reader of users' files: CSV, Parquet and Excel, packed or from standard input."""

import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from costopt._base.labels import listed
from costopt._base.numbers import NumberFormat, may_be_text, written_cells
from costopt._base.numbers import telling_cells as number_teller
from costopt.data.io.csv import SAMPLE_LINES, CsvFile, Dialect
from costopt.data.io.csv_frames import text_chunks, whole_frame
from costopt.data.io.parquet import PARQUET, ParquetFile
from costopt.data.io.unpacking import unpacked

if TYPE_CHECKING:
    from costopt.data.io.workbook import Gap

Teller = Callable[[pd.Series], pd.Series]  # It picks, from some rows of a column, the cells that show its format.
_NO_SEPARATOR = ""  # A workbook's. It favours neither decimal mark, so 1.500 in a cell of text is unclear.
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_SPREADSHEETS = (".xls", ".ods", ".xlsb")


class TableFile:
    """An open table, in any kind of file.

    Frames from it have each row's line, or its row number, as their index. In text, only an empty cell is missing.
    `source` is the format of its numbers, as far as the flags and its separator tell. `problems` tells of the rows
    that could not be read, and were left out.
    """

    def __init__(
        self, path: Path, shown: str, dialect: Dialect, gaps: "Sequence[Gap] | None", wanted: Collection[str]
    ) -> None:
        """Find the file's columns. The `wanted` names show which line is the header, and match in any case.

        `shown` names the file in messages. `gaps` is None unless the text was copied from a workbook. It then has the
        cells whose value the copy lacks, such as formulas that were never calculated.
        """
        self.shown = shown
        self.dialect = dialect
        self._gaps = gaps
        self.is_text = path.suffix.lower() not in PARQUET

        self._file: CsvFile | ParquetFile
        if self.is_text:
            is_sheet = gaps is not None
            self._file = CsvFile(path, shown, dialect, is_sheet, wanted)
            self.problems = self._file.problems
            separator = _NO_SEPARATOR if is_sheet else self._file.separator
        else:
            self._file = ParquetFile(path, wanted)
            self.problems = []
            separator = None  # Parquet's text is then read as a DataFrame's is.
        self.source = NumberFormat(dialect.decimal, dialect.thousands, separator)
        self.names = [_name_or_number(name, number) for number, name in enumerate(self._file.names, 1)]

    def gaps_in(self, names: Collection[str]) -> list[str]:
        """A problem for each of these columns in which a workbook's cells would wrongly pass for missing."""
        if not self._gaps or not isinstance(self._file, CsvFile):
            return []
        first_gaps: dict[str, Gap] = {}
        for gap in self._gaps:
            is_in_the_data = gap.row > self._file.n_lines_above_data and gap.column <= len(self.names)
            if is_in_the_data:
                first_gaps.setdefault(self.names[gap.column - 1], gap)
        return [
            f"In the column {name!r} of {self.shown}, {gap.cell} {gap.fault}."
            for name, gap in first_gaps.items()
            if name in names
        ]

    @property
    def flag_dialect(self) -> Dialect:
        """The dialect in which to read numbers that are typed in flags, so that they follow this file's rules.

        If the file has semicolons, for example, 1.500 could mean 1.5 or 1500 in a flag too.
        """
        return replace(self.dialect, sep=self.source.separator)

    def where(self, row: int) -> str:
        """How a message names the row that has this index."""
        return f"line {row}" if self.is_text else f"row {row}"

    def lacks(self, names: Collection[str], role: str) -> list[str]:
        """One problem if any of these columns is absent, and otherwise none. `role` says why they are wanted."""
        if not self.is_text:
            hint = ""
        elif self.dialect.no_header:
            hint = " With --no-header, columns are numbered from 1."
        else:
            hint = " If those are not its column names, use --skip-rows N for a title above them, or --no-header."
        return lacking(self.shown, self.names, names, role, hint)

    def read(self, names: Collection[str], text: Collection[str] = ()) -> pd.DataFrame:
        """These columns, whole. One of plain numbers, unless named in `text`, is held as floats to save memory."""
        if isinstance(self._file, CsvFile):
            table = whole_frame(self._file, self._positions_of(names), text, self.source)
        else:
            table = self._file.read(names)
        self._require_rows(len(table))
        return table

    def chunks(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        """These columns, a bounded number of rows at a time. A text file's cells stay text."""
        if isinstance(self._file, CsvFile):
            chunks = text_chunks(self._file, self._positions_of(names))
        else:
            chunks = self._file.chunks(names)
        n_rows = 0
        for chunk in chunks:
            if len(chunk):
                n_rows += len(chunk)
                yield chunk
        self._require_rows(n_rows)

    def telling_cells(self, tellers: Mapping[str, Teller]) -> dict[str, pd.Series]:
        """Search the file for the few cells that show each column's format, such as 0,5 or 25/12/2018.

        `tellers` has, by column, the function that picks such cells from some rows. The search ends early once
        every column is settled. One is settled if it is not text, if it has no such cell anywhere, or if it holds
        numbers whose decimal mark is stated or has been shown.
        """
        cells = {name: pd.Series([], dtype=object) for name in tellers}
        number_names = {name for name, teller in tellers.items() if teller is number_teller}
        unsettled_names = set(tellers)
        if self.source.decimal:
            unsettled_names -= number_names
        if not unsettled_names:
            return cells

        with warnings.catch_warnings(action="ignore"):  # The file is read again for its rows, and warns then.
            for number, chunk in enumerate(_first_rows_apart(self.chunks(tellers))):
                for name in list(unsettled_names):
                    cells[name] = _with_more_telling(cells[name], chunk[name], tellers[name])
                    is_typed = not may_be_text(chunk[name])
                    if is_typed or (name in number_names and _shows_decimal_mark(cells[name])):
                        unsettled_names.remove(name)
                if number == 0:
                    without_cells = {name: tellers[name] for name in unsettled_names if cells[name].empty}
                    unsettled_names -= self._never_telling(without_cells)
                if not unsettled_names:
                    break
        return cells

    def _never_telling(self, tellers: Mapping[str, Teller]) -> set[str]:
        """The columns in which the teller picks no cell at all, such as whole numbers, and dates in training's format.

        Such a column would make the main search read the whole file. This one is far quicker, since it reads only
        these columns and checks no row. If it cannot read the file, it names no column.
        """
        if not isinstance(self._file, CsvFile) or not tellers:
            return set()
        never_telling = set(tellers)
        try:
            for columns in self._file.unchecked_columns([self.names.index(name) for name in tellers]):
                for (name, pick), text in zip(tellers.items(), columns, strict=True):
                    if pick is number_teller and pc.all(pc.ascii_is_decimal(text)).as_py():
                        continue  # Digits alone show no decimal mark.
                    if len(pick(text.unique().to_pandas().rename(name))):
                        never_telling.discard(name)
        except (pa.ArrowInvalid, UnicodeError):
            return set()
        return never_telling

    def _positions_of(self, names: Collection[str]) -> dict[str, int]:
        return {name: self.names.index(name) for name in names}

    def _require_rows(self, n_rows: int) -> None:
        """Refuse a table without rows, unless its `problems` already say why it has none."""
        if n_rows == 0 and not self.problems:
            raise ValueError(f"{self.shown} has no rows of data.")


def _name_or_number(name: str, number: int) -> str:
    """A column's name, or a name such as "column 3" for one that has none."""
    return name if name else f"column {number}"


def _with_more_telling(earlier_cells: pd.Series, column: pd.Series, pick: Teller) -> pd.Series:
    """The telling cells of the rows so far, from those of the earlier chunks and from the next chunk's column."""
    new_cells = pick(column).astype(object)
    if earlier_cells.empty:
        return new_cells
    if new_cells.empty:
        return earlier_cells
    return pick(pd.concat([earlier_cells, new_cells]))


def _first_rows_apart(chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The same rows, with the first few as a chunk of their own. Those settle most columns, at little cost."""
    first_chunk = next(chunks, None)
    if first_chunk is None:
        return
    yield first_chunk.iloc[:SAMPLE_LINES]
    if len(first_chunk) > SAMPLE_LINES:
        yield first_chunk.iloc[SAMPLE_LINES:]
    yield from chunks


def _shows_decimal_mark(cells: pd.Series) -> bool:
    """Whether these cells prove their decimal mark, whatever file they are in. 0,5 does, but not 1,500."""
    text = written_cells(cells)
    number_format = NumberFormat(separator=_NO_SEPARATOR).settled(text)
    return number_format.decimal is not None and not number_format.unclear


def lacking(shown: str, present: Collection[str], wanted: Collection[str], role: str, hint: str = "") -> list[str]:
    """One problem if a table lacks any of the wanted columns, and otherwise none."""
    missing_names = [name for name in wanted if name not in present]
    if not missing_names:
        return []
    columns = listed(present, 25)  # The user must look among them, so more are shown than in most messages.
    return [f"{shown} lacks {listed(missing_names)}, {role}. Its columns are {columns}.{hint}"]


@contextmanager
def open_table(path: Path, dialect: Dialect, wanted: Collection[str] = ()) -> Iterator[TableFile]:
    """Open a user's file. The path "-" is standard input.

    The `wanted` names show which line is the header, and match in any case.
    """
    shown = "The standard input" if str(path) == "-" else str(path)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        plain_path = unpacked(path, shown, Path(scratch))
        suffix = plain_path.suffix.lower()
        if suffix in _OTHER_SPREADSHEETS:
            raise ValueError(f"{shown} is a spreadsheet of a kind that costopt does not read. Save it as .xlsx or CSV.")
        if suffix in _WORKBOOKS:
            from costopt.data.io.workbook import copy_sheet  # openpyxl is slow to import.

            text_path = Path(scratch) / "sheet.txt"
            gaps = copy_sheet(plain_path, shown, dialect, text_path)
            yield TableFile(text_path, shown, replace(dialect, sep=",", encoding="utf-8"), gaps, wanted)
        elif dialect.sheet is not None:
            raise ValueError(f"--sheet is for an .xlsx file, which {shown} is not.")
        else:
            yield TableFile(plain_path, shown, dialect, None, wanted)
