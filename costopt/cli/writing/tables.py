"""Writes a table that comes in chunks as CSV, JSON, Parquet or a workbook."""

import bz2
import gzip
import lzma
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from decimal import Decimal
from numbers import Integral, Number
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from costopt._base.files import atomic_write
from costopt.cli.writing.csv_text import as_csv
from costopt.data.io.parquet import PARQUET

_PACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_WRITTEN = (".zip", ".zst", ".7z", ".tar", ".tgz", ".xls", ".xlsm", ".xlsb", ".ods", ".feather", ".arrow", ".orc")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".xlsx", *PARQUET, *_PACKERS, *_NOT_WRITTEN)
# These two are Excel's limits.
_SHEET_ROWS = 2**20
_SHEET_DIGITS = 15

WriteChunk: TypeAlias = Callable[[pd.DataFrame], None]


def kind_of_output(path: Path | None) -> tuple[str, Any]:
    """The suffix of the table itself, and the function that packs it or None: ".csv" and gzip's for x.csv.gz.

    A known kind of table or archive that costopt cannot write is refused. Any unknown suffix is let pass.
    """
    if path is None:
        return "", None
    name = Path(path.name.lower())
    packer = _PACKERS.get(name.suffix)
    suffix = Path(name.stem).suffix if packer else name.suffix
    if suffix in _NOT_WRITTEN or (packer and suffix == ".xlsx"):
        raise ValueError(f"{path} is a kind of file that costopt does not write. Use .csv, .csv.gz, .parquet or .xlsx.")
    return suffix, packer


@contextmanager
def table_writer(path: Path | None, as_json: bool = False) -> Iterator[WriteChunk]:
    """A function that writes a table's next chunk to `path`, or without one to standard output.

    Nothing arrives there unless every chunk does.
    """
    suffix, packer = kind_of_output(path)
    with ExitStack() as stack:
        if path is None:
            stream = stack.enter_context(_atomic_stdout())
        else:
            stream = stack.enter_context(atomic_write(path))
        if packer:
            stream = stack.enter_context(packer(stream, "wb"))

        if suffix == ".xlsx":
            yield stack.enter_context(_sheet_writer(stream))
        elif suffix in PARQUET:
            yield stack.enter_context(_parquet_writer(stream))
        elif as_json or suffix == ".json":
            yield stack.enter_context(_json_writer(stream))
        elif suffix == ".tsv":
            yield _csv_writer(stream, "\t")
        else:
            yield _csv_writer(stream, ",")


@contextmanager
def _atomic_stdout() -> Iterator[Any]:
    """A stream whose bytes go to standard output only if the block ends without an error."""
    with tempfile.TemporaryFile() as waiting:
        yield waiting
        waiting.seek(0)
        shutil.copyfileobj(waiting, sys.stdout.buffer)


def _csv_writer(stream: Any, separator: str) -> WriteChunk:
    is_first = True

    def write(chunk: pd.DataFrame) -> None:
        nonlocal is_first
        stream.write(as_csv(chunk, separator, with_header=is_first))
        is_first = False

    return write


@contextmanager
def _json_writer(stream: Any) -> Iterator[WriteChunk]:
    """Writes the rows of all the chunks as one list of objects."""
    stream.write(b"[")
    before_chunk = ""

    def write(chunk: pd.DataFrame) -> None:
        nonlocal before_chunk
        if chunk.empty:
            return
        records = chunk.to_json(orient="records", double_precision=15, date_format="iso")
        without_brackets = records[1:-1]
        stream.write((before_chunk + without_brackets).encode())
        before_chunk = ",\n"

    yield write
    stream.write(b"]\n")


@contextmanager
def _parquet_writer(stream: Any) -> Iterator[WriteChunk]:
    """Writes every chunk in the types of the first."""
    writer = None

    def write(chunk: pd.DataFrame) -> None:
        nonlocal writer
        table = pa.Table.from_pandas(chunk, preserve_index=False)
        if writer is None:
            writer = stack.enter_context(pyarrow.parquet.ParquetWriter(stream, _with_text_for_nulls(table.schema)))
        writer.write_table(table.cast(writer.schema))

    with ExitStack() as stack:
        yield write


def _with_text_for_nulls(schema: Any) -> Any:
    """The schema, with text as the type of any column that is empty in the first chunk and so has no type yet."""
    fields = []
    for field in schema:
        if field.type == pa.null():
            fields.append(field.with_type(pa.string()))
        else:
            fields.append(field)
    return pa.schema(fields)


@contextmanager
def _sheet_writer(stream: Any) -> Iterator[WriteChunk]:
    """Writes a workbook with one sheet."""
    import openpyxl  # It is slow to import.

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    n_rows = 0

    def as_cell(value: Any) -> Any:
        if pd.isna(value) is True:  # For a list, it gives an array.
            return None
        if _fits_a_sheet(value):
            return value
        text = openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub(" ", str(value))
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # Otherwise text that begins with = would be a formula.
        return cell

    def write(chunk: pd.DataFrame) -> None:
        nonlocal n_rows
        rows = chunk.astype(object).to_numpy().tolist()
        if n_rows == 0:
            rows.insert(0, chunk.columns.tolist())
        n_rows += len(rows)
        if n_rows > _SHEET_ROWS:
            raise ValueError(f"A sheet holds at most {_SHEET_ROWS:,} rows. Write a .csv or .parquet file.")
        for row in rows:
            sheet.append([as_cell(value) for value in row])

    try:
        yield write
    finally:
        book.save(stream)  # It is saved after an error too, since only this clears openpyxl's temporary file away.


def _fits_a_sheet(value: Any) -> bool:
    """Whether a sheet holds this as a number or a time. It would lose a long number's last digits, or a time zone."""
    if isinstance(value, Integral | Decimal):
        return abs(int(value)) < 10**_SHEET_DIGITS
    return isinstance(value, Number | date | timedelta) and getattr(value, "tzinfo", None) is None
