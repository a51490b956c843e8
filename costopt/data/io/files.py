"""The one reader of users' files: CSV, Parquet and Excel, packed or from standard input."""

import gzip
import re
import shutil
import sys
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from costopt._base.labels import listed
from costopt._base.numbers import NumberFormat, matches, may_be_text, telling_cells, written_cells
from costopt.data.io.csv import CsvFile, Dialect
from costopt.data.io.parquet import PARQUET, ParquetFile
from costopt.data.schema.type_inference import floats_if_plain

if TYPE_CHECKING:
    from costopt.data.io.workbook import Gap


class TableFile:
    """Frames from it have each row's line, or row number, as their index. In text, only an empty cell is missing."""

    def __init__(
        self, path: Path, shown: str, dialect: Dialect, gaps: "Sequence[Gap] | None", wanted: Collection[str]
    ) -> None:
        """`gaps` is None unless the text was copied from a workbook. `wanted` are names that it should have."""
        self.shown, self.dialect, self._gaps = shown, dialect, gaps or ()
        is_parquet = path.suffix.lower() in PARQUET
        self._file = file = (
            ParquetFile(path, wanted) if is_parquet else CsvFile(path, shown, dialect, gaps is not None, wanted)
        )
        self.is_text, self.names = not is_parquet, [name or f"column {at + 1}" for at, name in enumerate(file.names)]
        self.source = NumberFormat(dialect.decimal, dialect.thousands)
        self.problems: list[str] = []  # The rows that could not be read, and were left out.
        if isinstance(file, CsvFile):
            self.source = replace(self.source, separator=file.separator if gaps is None else "")
            self.problems = file.problems

    def gaps_in(self, names: Collection[str]) -> list[str]:
        """A problem for each of these columns in which a workbook's cells would wrongly pass for missing."""
        first: dict[str, Gap] = {}
        for gap in self._gaps:
            if isinstance(self._file, CsvFile) and gap.row > self._file.skipped and gap.column <= len(self.names):
                first.setdefault(self.names[gap.column - 1], gap)
        found = {name: gap for name, gap in first.items() if name in names}
        return [f"In the column {name!r} of {self.shown}, {gap.cell} {gap.fault}." for name, gap in found.items()]

    @property
    def flag_dialect(self) -> Dialect:
        """For numbers in flags. Beside a file with semicolons, 1.500 is as unclear as it would be in it."""
        return replace(self.dialect, sep=self.source.separator)

    def where(self, row: int) -> str:
        return f"{'line' if self.is_text else 'row'} {row}"

    def lacks(self, names: Collection[str], role: str) -> list[str]:
        hint = " If those are not its column names, use --skip-rows N for a title above them, or --no-header."
        if self.dialect.no_header:
            hint = " With --no-header, columns are numbered from 1."
        return lacking(self.shown, self.names, names, role, hint if self.is_text else "")

    def chunks(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        """These columns, a bounded number of rows at a time. A text file's cells stay text."""
        file = self._file
        chunks = filter(len, self._text_chunks(file, names) if isinstance(file, CsvFile) else file.chunks(names))
        if (first := next(chunks, None)) is not None:
            yield from chain([first], chunks)
        elif not self.problems:
            raise ValueError(f"{self.shown} has no rows of data.")

    def telling_cells(self, tellers: Mapping[str, Callable[[pd.Series], pd.Series]]) -> dict[str, pd.Series]:
        """From the whole file, the few cells that settle each column's format. Reading ends once all are settled."""
        found = {name: pd.Series([], dtype=object) for name in tellers}
        unsettled = {name for name, teller in tellers.items() if teller is not telling_cells or not self.source.decimal}
        with warnings.catch_warnings(action="ignore"):  # The reading that follows gives them.
            for chunk in self.chunks(tellers) if unsettled else ():
                for name in list(unsettled):
                    if len(more := tellers[name](chunk[name])):
                        found[name] = tellers[name](pd.concat([found[name], more.astype(object)]))
                    shown = NumberFormat(separator="").settled(written_cells(found[name]))
                    is_clear = tellers[name] is telling_cells and shown.decimal and not shown.unclear
                    if is_clear or not may_be_text(chunk[name]):
                        unsettled.remove(name)
                if not unsettled:
                    break
        return found

    def _text_chunks(self, file: CsvFile, names: Collection[str]) -> Iterator[pd.DataFrame]:
        positions = {name: self.names.index(name) for name in names}
        for lines, columns in file.blocks():
            yield pd.DataFrame({name: _text([columns[at]]) for name, at in positions.items()}, lines)

    def read(self, names: Collection[str], text: Collection[str] = ()) -> pd.DataFrame:
        """These columns, whole. One of plain numbers, unless named in `text`, is held as floats to save memory."""
        file = self._file
        table = self._read_text(file, names, set(text)) if isinstance(file, CsvFile) else file.read(names)
        if not len(table) and not self.problems:
            raise ValueError(f"{self.shown} has no rows of data.")
        return table

    def _read_text(self, file: CsvFile, names: Collection[str], text: set[str]) -> pd.DataFrame:
        parts: dict[str, list[Any]] = {name: [] for name in names}
        index = []
        positions, too_late = {name: self.names.index(name) for name in names}, False
        for lines, columns in file.blocks(self._fractions(file, set(names) - text)):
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

    @property
    def _has_points(self) -> bool:
        """Where a point may be no decimal mark, the cells stay text, and the schema settles it from all of them."""
        return self.source.decimal == "." or (self.source.decimal is None and self.source.separator == ",")

    def _fractions(self, file: CsvFile, names: Collection[str]) -> list[int]:
        """The columns whose first cells are plain fractions, and so no codes. Arrow reads those as numbers at once."""
        found = [(at, floats_if_plain(cells)) for at, cells in enumerate(file.first_cells) if self.names[at] in names]
        return [at for at, values in found if self._has_points and values is not None and (values % 1 > 0).any()]

    def _plain_numbers(self, cells: Any) -> Any:
        if cells.type == pa.float64():
            return np.asarray(cells)
        return floats_if_plain(cells) if self._has_points or not matches(cells, r"\.").any() else None


def lacking(shown: str, present: Collection[str], wanted: Collection[str], role: str, hint: str = "") -> list[str]:
    """One problem if a table lacks any of the wanted columns, and otherwise none."""
    if not (missing := [name for name in wanted if name not in present]):
        return []
    return [f"{shown} lacks {listed(missing)}, {role}. Its columns are {listed(present, 25)}.{hint}"]


def _text(arrays: list[Any]) -> Any:
    return pd.arrays.ArrowStringArray(pa.chunked_array(arrays, pa.string()).cast(pa.large_string()))


@contextmanager
def open_table(path: Path, dialect: Dialect, wanted: Collection[str] = ()) -> Iterator[TableFile]:
    """The path "-" is standard input. The `wanted` names show which line is the header, and match in any case."""
    shown = "The standard input" if str(path) == "-" else str(path)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            path = _unpacked(path, Path(scratch))
        except (zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, RuntimeError) as error:
            raise ValueError(f"{shown} cannot be unpacked: {error}.") from None
        suffix, gaps = path.suffix.lower(), None
        if suffix in (".xls", ".ods", ".xlsb"):
            raise ValueError(f"{shown} is a spreadsheet of a kind that costopt does not read. Save it as .xlsx or CSV.")
        if suffix in (".xlsx", ".xlsm"):
            from costopt.data.io.workbook import copy_sheet  # openpyxl is slow to import.

            copy = Path(scratch) / "sheet.txt"
            gaps, path = copy_sheet(path, shown, dialect, copy), copy
            dialect = replace(dialect, sep=",", encoding="utf-8")
        elif dialect.sheet is not None:
            raise ValueError(f"--sheet is for an .xlsx file, which {shown} is not.")
        yield TableFile(path, shown, dialect, gaps, wanted)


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
