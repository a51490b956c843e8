"""The one reader of users' tables. Text files are read as text and typed later, so nothing is guessed away."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from costopt.decisions.labels import listed

_SEPARATORS = (",", ";", "\t", "|")
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Dialect:
    """What a file cannot tell."""

    sep: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    no_header: bool = False
    na: Sequence[str] = ()


@dataclass(frozen=True)
class File:
    """A text file's cells are all text, with "" for an empty one, and its index is each row's line in the file."""

    path: Path
    cells: pd.DataFrame
    dialect: Dialect
    is_text: bool

    def where(self, row: int) -> str:
        return f"{'line' if self.is_text else 'row'} {row}"

    def require(self, names: Collection[str], role: str) -> None:
        if missing := [name for name in names if name not in self.cells]:
            hint = ""
            if self.is_text and self.dialect.no_header:
                hint = " With --no-header, columns are numbered from 1."
            elif self.is_text:
                hint = " If those are not its column names, use --skip-rows N for a title above them, or --no-header."
            raise ValueError(
                f"{self.path} lacks {listed(missing)}, {role}. Its columns are {listed(self.cells, 25)}.{hint}"
            )


def read_file(path: Path, dialect: Dialect) -> File:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods", ".gz", ".zip"):
        raise ValueError(f"{path} is not a CSV, TSV or Parquet file. Unpack it, or save it as CSV.")
    is_text = suffix not in (".parquet", ".pq")
    cells = _text_cells(path, dialect) if is_text else _parquet_cells(path)
    if cells.empty:
        raise ValueError(f"{path} has no rows of data.")
    return File(path, cells, dialect, is_text)


def _parquet_cells(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path)
    table = table.reset_index(drop=None in table.index.names).rename(columns=str)
    return table.set_axis(range(1, len(table) + 1))


def _text_cells(path: Path, dialect: Dialect) -> pd.DataFrame:
    try:
        text = path.read_text(encoding=dialect.encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"There is no encoding called {dialect.encoding!r}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"{path} is not {dialect.encoding.removesuffix('-sig')} text. Name its encoding: from Excel on Windows, "
            "that is usually --encoding cp1252 or --encoding utf-16."
        )
    body = "".join(islice(io.StringIO(text), dialect.skip_rows, None))
    separator = _NAMED_SEPARATORS.get(dialect.sep or "", dialect.sep) or _separator(body)
    if len(separator) != 1:
        raise ValueError(f"--sep takes one character, or 'tab' or 'space', not {separator!r}.")
    try:
        rows = dict(_rows(body, separator, dialect.skip_rows))
    except csv.Error as error:
        raise ValueError(f"{path} has a quotation mark that is out of place or never closed ({error}).") from None
    return _table(rows, path, dialect) if rows else pd.DataFrame()


def _rows(body: str, separator: str, offset: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line in the file."""
    lines = (line.rstrip() if separator == " " else line for line in io.StringIO(body))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    previous_line = 0
    for row in reader:
        cells = [cell.strip() for cell in row]
        # A stray quotation mark swallows whole rows into one cell, and what is left can still have the right width.
        if reader.line_num - previous_line > 1 and any(
            cell.count(separator) >= len(cells) - 1 > 1 and "\n" in cell for cell in row
        ):
            raise csv.Error(f"line {previous_line + 1 + offset}")
        previous_line = reader.line_num
        if any(cells):
            yield reader.line_num + offset, cells


def _separator(body: str) -> str:
    """The one that gives the first rows the same width. Commas can be decimal marks, so they lose a tie."""

    def fit(separator: str) -> tuple[float, bool, int]:
        try:
            widths = [len(cells) for _, cells in islice(_rows(body, separator), _SAMPLE_ROWS)]
        except csv.Error:
            widths = []
        width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
        return (count / len(widths) if width > 1 else 0.0), separator in ";\t", width

    best = max(_SEPARATORS, key=fit)
    if fit(best)[0] == 0:
        agreement, _, width = fit(" ")
        return " " if agreement == 1 and width > 2 else ","
    return best


def _table(rows: Mapping[int, list[str]], path: Path, dialect: Dialect) -> pd.DataFrame:
    first_line, first = next(iter(rows.items()))
    data = rows if dialect.no_header else dict(islice(rows.items(), 1, None))
    width = Counter(map(len, data.values())).most_common(1)[0][0] if data else len(first)
    if not dialect.no_header and sum(map(bool, first)) <= min(2, width / 3):
        header_line = next((line for line, cells in data.items() if sum(map(bool, cells)) > width / 2), first_line + 1)
        raise ValueError(
            f"Line {first_line} of {path} looks like a title, not like the names of {width} columns. "
            f"If the names are on line {header_line}, pass --skip-rows {header_line - 1}."
        )
    names = [str(number) for number in range(1, width + 1)] if dialect.no_header else first
    needed = max((position + 1 for position, name in enumerate(names) if name), default=0)
    for line, cells in data.items():
        if len(cells) < needed or any(cells[len(names) :]):
            raise ValueError(
                f"Line {line} of {path} has {len(cells)} values, for {needed} columns. Correct or remove that line. "
                "A value that holds the separator needs quotes, and --sep names another separator."
            )
    table = pd.DataFrame(
        [(cells + [""] * len(names))[: len(names)] for cells in data.values()], list(data), dtype="str"
    )
    kept = [position for position, name in enumerate(names) if len(table) and (table[position].ne("").any() or name)]
    names = [names[position] or f"column {position + 1}" for position in kept]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"The first row of {path} repeats {listed(repeated)}. Rename those columns, "
            "or if that row is data, pass --no-header."
        )
    table = table[kept].set_axis(names, axis=1)
    if not dialect.no_header and (again := table.index[table.eq(names).all(axis=1)]).size and len(names) > 1:
        raise ValueError(f"Line {again[0]} of {path} repeats the column names. Remove that line.")
    return table
