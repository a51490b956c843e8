"""The one reader of users' files: CSV, Parquet and Excel, packed or from standard input."""

import csv
import gzip
import re
import shutil
import sys
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from costopt._base.labels import listed
from costopt._base.numbers import NumberFormat, matches, telling_cells
from costopt.data.io.csv import CsvFile, Dialect
from costopt.data.schema.stated import floats_if_plain

PARQUET = (".parquet", ".pq")
# A few megabytes of a Parquet file at a time, but enough rows of a wide one that each column is worth a visit.
_CELLS_PER_CHUNK, _FEWEST_ROWS_PER_CHUNK = 500_000, 1_000


class TableFile:
    """Frames from it have each row's line, or row number, as their index. In text, only an empty cell is missing."""

    def __init__(self, path: Path, shown: str, dialect: Dialect, is_workbook: bool = False) -> None:
        self.shown, self.dialect, self._path = shown, dialect, path
        self._csv = None if path.suffix.lower() in PARQUET else CsvFile(path, shown, dialect)
        self.is_text = self._csv is not None
        separator = "" if is_workbook else self._csv.separator if self._csv else None
        self.source = NumberFormat(dialect.decimal, dialect.thousands, separator)
        self.problems = self._csv.problems if self._csv else []  # The rows that could not be read, and were left out.
        if self._csv is None:
            self.names = list(_from_parquet(pyarrow.parquet.read_schema(path).empty_table(), 0))
        else:
            self.names = [name or f"column {position + 1}" for position, name in enumerate(self._csv.names)]

    def where(self, row: int) -> str:
        return f"{'line' if self.is_text else 'row'} {row}"

    def lacks(self, names: Collection[str], role: str) -> list[str]:
        hint = " If those are not its column names, use --skip-rows N for a title above them, or --no-header."
        if self.dialect.no_header:
            hint = " With --no-header, columns are numbered from 1."
        return lacking(self.shown, self.names, names, role, hint if self.is_text else "")

    def chunks(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        """These columns, a bounded number of rows at a time. A text file's cells stay text."""
        chunks = filter(len, self._parquet_chunks(names) if self._csv is None else self._text_chunks(self._csv, names))
        if (first := next(chunks, None)) is not None:
            yield from chain([first], chunks)
        elif not self.problems:
            raise ValueError(f"{self.shown} has no rows of data.")

    def telling_cells(self, names: Collection[str]) -> dict[str, pd.Series]:
        """From the whole file, the few cells that settle each column's marks. A flag spares this reading."""
        found = {name: pd.Series([], dtype=object) for name in names}
        with warnings.catch_warnings(action="ignore"):  # The reading that follows gives them.
            for chunk in self.chunks(names) if names and not self.source.decimal else ():
                for name, cells in found.items():
                    found[name] = telling_cells(pd.concat([cells, telling_cells(chunk[name]).astype(object)]))
        return found

    def _parquet_chunks(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        start = 0
        with pyarrow.parquet.ParquetFile(self._path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(max(_CELLS_PER_CHUNK // len(self.names), _FEWEST_ROWS_PER_CHUNK)):
                yield _from_parquet(pa.Table.from_batches([batch], file.schema_arrow), start)[list(names)]
                start += batch.num_rows

    def _text_chunks(self, file: CsvFile, names: Collection[str]) -> Iterator[pd.DataFrame]:
        positions = {name: self.names.index(name) for name in names}
        for lines, columns in file.blocks():
            yield pd.DataFrame({name: _text([columns[at]]) for name, at in positions.items()}, lines)

    def read(self, names: Collection[str], text: Collection[str] = ()) -> pd.DataFrame:
        """These columns, whole. One of plain numbers, unless named in `text`, is held as floats to save memory."""
        if self._csv is None:
            table = _from_parquet(pyarrow.parquet.read_table(self._path), 0)[list(names)]
        else:
            table = self._read_text(self._csv, names, set(text))
        if not len(table) and not self.problems:
            raise ValueError(f"{self.shown} has no rows of data.")
        return table

    def _read_text(self, file: CsvFile, names: Collection[str], text: set[str]) -> pd.DataFrame:
        parts: dict[str, list[Any]] = {name: [] for name in names}
        index = []
        positions, too_late = {name: self.names.index(name) for name in names}, False
        for lines, columns in file.blocks():
            index.append(lines)
            for name, own in parts.items():
                cells = columns[positions[name]]
                if name not in text and (numbers := self._plain_numbers(cells)) is not None:
                    own.append(numbers)
                    continue
                too_late |= name not in text and bool(own)
                text.add(name)
                own.append(cells)
        if not index:
            return pd.DataFrame(columns=list(names))
        if too_late:  # Earlier blocks of some column were taken for numbers.
            parts.clear()
            return self._read_text(file, names, text)
        whole = {name: _text(parts.pop(name)) if name in text else np.concatenate(parts.pop(name)) for name in names}
        unnamed = [name for name in names if not file.names[positions[name]] and pd.isna(whole[name]).all()]
        return pd.DataFrame(
            {name: whole[name] for name in names if name not in unnamed}, np.concatenate(index), copy=False
        )

    def _plain_numbers(self, cells: Any) -> Any:
        """Where a point may be no decimal mark, the cells stay text, and the schema settles it from all of them."""
        has_points = self.source.decimal == "." or (self.source.decimal is None and self.source.separator == ",")
        return floats_if_plain(cells) if has_points or not matches(cells, r"\.").any() else None


def lacking(shown: str, present: Collection[str], wanted: Collection[str], role: str, hint: str = "") -> list[str]:
    """One problem if a table lacks any of the wanted columns, and otherwise none."""
    if not (missing := [name for name in wanted if name not in present]):
        return []
    return [f"{shown} lacks {listed(missing)}, {role}. Its columns are {listed(present, 25)}.{hint}"]


def _text(arrays: list[Any]) -> Any:
    return pd.arrays.ArrowStringArray(pa.chunked_array(arrays, pa.string()).cast(pa.large_string()))


def _from_parquet(table: Any, start: int) -> pd.DataFrame:
    frame = table.to_pandas(integer_object_nulls=True)
    frame = frame.reset_index(drop=None in frame.index.names).rename(columns=str)
    return frame.set_axis(range(start + 1, start + len(frame) + 1))


@contextmanager
def open_table(path: Path, dialect: Dialect) -> Iterator[TableFile]:
    """The path "-" is standard input."""
    shown = "The standard input" if str(path) == "-" else str(path)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            path = _unpacked(path, Path(scratch))
        except (zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, RuntimeError) as error:
            raise ValueError(f"{shown} cannot be unpacked: {error}.") from None
        suffix = path.suffix.lower()
        if suffix in (".xls", ".ods", ".xlsb"):
            raise ValueError(f"{shown} is a spreadsheet of a kind that costopt does not read. Save it as .xlsx or CSV.")
        if suffix in (".xlsx", ".xlsm"):
            path = _sheet_as_csv(path, shown, dialect, Path(scratch) / "sheet.txt")
            dialect = replace(dialect, sep=",", encoding="utf-8")
        elif dialect.sheet is not None:
            raise ValueError(f"--sheet is for an .xlsx file, which {shown} is not.")
        yield TableFile(path, shown, dialect, suffix in (".xlsx", ".xlsm"))


def _unpacked(path: Path, scratch: Path) -> Path:
    """A plain file on disk, which can be read twice."""

    def copied(stream: Any, name: str) -> Path:
        target = scratch / f"table{Path(name).suffix}"
        with target.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return target

    if str(path) == "-":
        return copied(sys.stdin.buffer, "")
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
            if len(names) != 1:
                raise ValueError(f"{path} must hold one file, but holds {listed(names) or 'none'}. Unpack the table.")
            with archive.open(names[0]) as member:
                return copied(member, names[0])
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as packed:
            return copied(packed, path.stem)
    if not path.is_file():  # A pipe.
        with path.open("rb") as stream:
            return copied(stream, path.name)
    return path


def _sheet_as_csv(path: Path, shown: str, dialect: Dialect, target: Path) -> Path:
    """As text, a sheet gets the same checks of its header and rows as any other file."""
    import openpyxl

    def text(cell: Any) -> Any:
        if isinstance(cell, float):
            # A fourth decimal keeps a true 1.234 from passing for a thousand and more.
            plain = re.sub(r"^-?[1-9]\d?\d?\.\d{3}$", r"\g<0>0", repr(cell).removesuffix(".0"))
            return plain.replace(".", dialect.decimal or ".")
        return pd.Timedelta(cell) if isinstance(cell, timedelta) else cell

    with path.open("rb") as stream, target.open("w", encoding="utf-8", newline="") as copy:
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{shown} is damaged, or is not an Excel workbook ({error}).") from None
        names = [sheet.title for sheet in book.worksheets]
        if dialect.sheet is not None and dialect.sheet not in names:
            raise ValueError(f"{shown} has no sheet {dialect.sheet!r}. Its sheets are {listed(names, 30)}.")
        if dialect.sheet is None and len(names) > 1:
            warnings.warn(
                f"{shown} has the sheets {listed(names)}. The first is read: --sheet names another.", stacklevel=2
            )
        sheet = book[dialect.sheet or names[0]]
        sheet.reset_dimensions()  # Some programs state a size that would cut the table short.
        width = 0
        for row in sheet.iter_rows(values_only=True):
            width = max(width, len(row))
            csv.writer(copy).writerow([*map(text, row), *[None] * (width - len(row))])
    return target
