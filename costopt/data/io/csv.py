"""Delimited text. A cell stays text unless its column is known to hold fractions, so nothing is guessed away.

Arrow reads a file while each line is one whole row. It numbers no lines and stops at the first odd one, so from
there Python's slower reader goes on, and tells the harmless rows from the faulty.
"""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from costopt._base.arrays import Ints
from costopt._base.labels import listed
from costopt._base.numbers import MISSING_WORDS, as_missing, matches, parse_amounts
from costopt._base.tables import respelt_names

_SEPARATORS = (",", ";", "\t", "|")
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_LINES = 200  # Enough for the rows of data to outnumber any title and notes above them.
_BLOCK_BYTES = 2**21  # Small beside any memory, and large enough that the work for each block is not felt.
_BLOCK_CELLS = 200_000  # About as much, at ten bytes a cell.
_MOST_LINES_NAMED = 5  # Enough to show the pattern of a fault.
_LONGEST_CELL = 2**31 - 1  # Arrow's own limit. Python's is 131,072 characters unless raised.


@dataclass(frozen=True)
class Dialect:
    """What a file cannot tell."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    header_rows: int = 1
    no_header: bool = False
    na: Sequence[str] = ()
    sheet: str | None = None


class CsvFile:
    """`names` has a name for each column, or "" for none. `problems` is complete once `blocks` has been read."""

    def __init__(self, path: Path, shown: str, dialect: Dialect, is_sheet: bool, wanted: Collection[str]) -> None:
        self._path, self._shown, self._dialect, self._is_sheet = path, shown, dialect, is_sheet
        csv.field_size_limit(_LONGEST_CELL)
        with self._lines_after(dialect.skip_rows) as stream:
            lines = [line.removeprefix("\ufeff") for line in islice(stream, _SAMPLE_LINES)]
        if any("\0" in line for line in lines):
            raise self._wrong_encoding()
        stated = re.match(r'"?sep=(.)"?\W*$', lines[0], re.IGNORECASE) if lines else None  # Excel's own first line.
        lines[:1] = ["\n"] if stated else lines[:1]
        separator = dialect.sep or (stated[1] if stated else _likeliest_separator(lines))
        self.separator = _NAMED_SEPARATORS.get(separator, separator)
        if len(self.separator) != 1:
            raise ValueError(f"--sep takes one character, or 'tab' or 'space', not {self.separator!r}.")
        rows = [(line + dialect.skip_rows, cells) for line, cells in _split(lines, self.separator) if any(cells)]
        rows = rows if dialect.no_header else rows[_header_at([cells for _, cells in rows], wanted) :]
        n_header = 0 if dialect.no_header else dialect.header_rows
        if len(rows) <= n_header:
            raise ValueError(f"{shown} has no rows of data.")
        data = rows[n_header:]
        if is_sheet and n_header and sum(map(bool, rows[0][1])) > 1:  # A note beside a table does not widen it.
            data = [(line, cells[: len(rows[0][1])]) for line, cells in data]
        self.skipped = rows[n_header - 1][0] if n_header else dialect.skip_rows
        self._block_bytes = max(_BLOCK_BYTES, sum(map(len, lines)))  # A wide table still gets many rows a block.
        width = Counter(len(cells) for _, cells in data).most_common(1)[0][0]
        self.names = [str(number + 1) for number in range(width)] if dialect.no_header else rows[0][1]
        cased = respelt_names(self.names, wanted)
        self._written_names, self.names = self.names, [cased.get(name, name) for name in self.names]
        whole = [cells for _, cells in data if len(cells) == len(self.names)]
        self.first_cells = [as_missing(pa.array(one), ["", *dialect.na]) for one in zip(*whole, strict=True)]
        self.problems: list[str] = []
        if not dialect.no_header:
            self._check_header(rows[0][0], data, width)

    @contextmanager
    def _lines_after(self, n_lines: int) -> Iterator[Iterator[str]]:
        try:
            with self._path.open(encoding=self._dialect.encoding, newline="") as stream:
                yield islice(stream, n_lines, None)
        except LookupError:
            raise ValueError(f"There is no encoding called {self._dialect.encoding!r}.") from None
        except UnicodeError:
            raise self._wrong_encoding() from None

    def _wrong_encoding(self) -> ValueError:
        return ValueError(
            f"{self._shown} is not {self._dialect.encoding.removesuffix('-sig')} text. Name its encoding: from Excel "
            "on Windows, that is usually --encoding cp1252 or --encoding utf-16."
        )

    def _check_header(self, line: int, data: list[tuple[int, list[str]]], width: int) -> None:
        """A wrong header is raised alone, since every other complaint would follow from it."""
        names = self.names
        # A title fills a cell or two, as in "Exported, 3 May", and leaves most of its row empty.
        if sum(map(bool, names)) <= min(2, width / 3):
            real = next((at for at, cells in data if sum(map(bool, cells)) > width / 2), line + 1)
            raise ValueError(
                f"Line {line} of {self._shown} looks like a title, not like the names of {width} columns. "
                f"If the names are on line {real}, pass --skip-rows {real - 1}."
            )
        (second_line, second), rest = data[0], [cells for _, cells in data[1:] if len(cells) == width]
        if _is_second_header(second, rest):
            n_rows = self._dialect.header_rows + 1
            could_be_names = all(second) and len(set(second)) == len(second)
            what = "a second header row, or a row of units" if could_be_names else "a row of units"
            raise ValueError(
                f"Line {second_line} of {self._shown} is {what}, not data: it has {listed(filter(None, second), 4)}. "
                + (f"To take the names from it, pass --skip-rows {second_line - 1}. " if could_be_names else "")
                + f"To keep the names on line {line}, pass --header-rows {n_rows}."
            )
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise ValueError(
                f"The first row of {self._shown} repeats {listed(repeated)}. Rename those columns, "
                "or if that row is data, pass --no-header."
            )

    def blocks(self, numbers: Collection[int] = ()) -> Iterator[tuple[Ints, list[Any]]]:
        """Each row's line in the file, and an Arrow array for each of `names`, with nulls for empty cells.

        The columns at the positions `numbers` are floats for as long as Arrow can read them so, and text from there on.
        """
        self.problems.clear()
        repeats = []
        for lines, cells in self._blocks_as_written(self.skipped, numbers):
            marks = ["", *self._dialect.na]
            columns = [
                as_missing(pc.utf8_trim_whitespace(one), marks) if one.type == pa.string() else one for one in cells
            ]
            is_repeat = self._repeats_names(columns)
            repeats += lines[is_repeat].tolist()
            kept = ~is_repeat & np.logical_or.reduce([np.asarray(one.is_valid()) for one in columns])
            yield lines[kept], columns if kept.all() else [one.filter(pa.array(kept)) for one in columns]
        if repeats:
            self.problems.append(
                f"Line {listed(repeats, _MOST_LINES_NAMED)} of {self._shown} repeats the column names. Remove it."
            )

    def _blocks_as_written(self, n_read: int, numbers: Collection[int]) -> Iterator[tuple[Ints, list[Any]]]:
        positions = {str(at): pa.float64() if at in numbers else pa.string() for at in range(len(self.names))}
        encoding = "utf8" if self._dialect.encoding == "utf-8-sig" else self._dialect.encoding
        options = (
            pyarrow.csv.ReadOptions(
                block_size=self._block_bytes, skip_rows=n_read, column_names=list(positions), encoding=encoding
            ),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=positions, null_values=["", "NA", *self._dialect.na]),
        )
        with suppress(pa.ArrowInvalid, UnicodeError), self._path.open("rb") as stream:
            for batch in pyarrow.csv.open_csv(stream, *options):
                if any(map(_is_doubtful, batch.columns)):
                    break
                yield n_read + 1 + np.arange(len(batch)), batch.columns
                n_read += len(batch)
            else:
                return
        if numbers:
            yield from self._blocks_as_written(n_read, ())
            return
        rows = self._sound_rows(n_read)
        while block := dict(islice(rows, max(_BLOCK_CELLS // len(self.names), _SAMPLE_LINES))):
            yield np.array(list(block)), [pa.array(one, pa.string()) for one in zip(*block.values(), strict=True)]

    def _sound_rows(self, n_read: int) -> Iterator[tuple[int, list[str]]]:
        """The rows after `n_read` lines, each with its first line. The faulty ones go to `problems`."""
        width, misfits, stray_quotes = len(self.names), {}, []
        notes: list[str] = []
        needed = max((position + 1 for position, name in enumerate(self.names) if name), default=0)
        with self._lines_after(n_read) as stream:
            lines, copies = tee(line.removeprefix("\ufeff") for line in stream)
            first = n_read + 1
            for last, cells in _split(lines, self.separator):
                written = list(islice(copies, n_read + last - first + 1))
                if len(written) > 1 and self._has_stray_quote(written, first):
                    stray_quotes.append(first)
                elif len(cells) >= needed and not any(cells[width:]):
                    yield first, cells[:width] + [""] * (width - len(cells))
                elif self._is_sheet and len(cells) > width:
                    notes += filter(None, cells[width:])
                    yield first, cells[:width]
                elif any(cells):
                    misfits[first] = len(cells)
                first += len(written)
        self.problems += self._in_words(misfits, stray_quotes)
        if notes:
            warnings.warn(
                f"{self._shown} has {listed(notes, 3)} beside its table, in a column with no name, which is not read.",
                stacklevel=2,
            )

    def _has_stray_quote(self, lines: list[str], first: int) -> bool:
        """Whether a row of several lines breaks anywhere but in a cell that begins and ends with a quote."""
        between = re.escape(self.separator)
        quoted = rf'(?<![^{between}]) *"(?:[^"]++|"")*+"\s*?(?![^{between}])'
        if re.search(r"[\r\n]", re.sub(quoted, "", "".join(lines).rstrip("\r\n"))):
            return True
        # Spaces fill any text, so between them no count of cells tells a stray quote from a note of several lines.
        counts = {re.sub(quoted, "", line).count(self.separator) for line in lines if line.strip()}
        if self.separator == " " or counts == {len(self.names) - 1}:
            warnings.warn(
                f"Quotation marks make one row of lines {first} to {first + len(lines) - 1} of {self._shown}. If "
                "they are separate rows, remove those marks.",
                stacklevel=2,
            )
        return False

    def _repeats_names(self, columns: list[Any]) -> Any:
        repeats = np.full(len(columns[0]), not self._dialect.no_header and len(columns) > 1)
        for name, column in zip(self._written_names, columns, strict=True):
            if column.type != pa.string():
                return np.zeros_like(repeats)
            if name and repeats.any():
                repeats &= np.asarray(pc.equal(pc.utf8_ltrim(column, "\ufeff"), name).fill_null(False))
        return repeats

    def _in_words(self, misfits: dict[int, int], stray_quotes: list[int]) -> list[str]:
        problems = [
            f"Line {line} of {self._shown} has {n_values} values, for {sum(map(bool, self.names))} columns."
            for line, n_values in islice(misfits.items(), _MOST_LINES_NAMED)
        ]
        if misfits:
            more = len(misfits) - len(problems)
            problems[-1] += (f" So it goes on, in {more:,} more lines." if more else "") + (
                " Correct or remove such lines. A value that holds the separator needs quotes, and --sep names "
                "another separator."
            )
        if stray_quotes:
            problems.append(
                f"{self._shown} has a quotation mark that is out of place or never closed, "
                f"on line {listed(stray_quotes, _MOST_LINES_NAMED)}."
            )
        return problems


def _is_doubtful(cells: Any) -> bool:
    """A line break in a cell may come of a stray quote, and Arrow sees no quotes after a space."""
    if cells.type != pa.string():
        return False
    is_plain = pc.and_not(pc.ascii_is_printable(cells), pc.starts_with(cells, " "))  # Far quicker than the pattern.
    return len(odd := cells.filter(pc.invert(is_plain))) > 0 and bool(matches(odd, r'[\r\n]|^ +"').any())


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line, and its cells."""
    if separator == " ":  # Spaces at the end of a line open no column.
        lines = (re.sub(r"(?<! ) +(?=[\r\n]*$)", "", line) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, [cell.strip() for cell in row]


def _header_at(rows: list[list[str]], wanted: Collection[str]) -> int:
    """The first row that has most of the wanted names. A title may mention one, but is narrower than a table."""
    names, width = {name.casefold() for name in wanted}, np.median([sum(map(bool, row)) for row in rows] or [0])
    counts = [len(names & {cell.casefold() for cell in row}) * (sum(map(bool, row)) > width / 2) for row in rows]
    return int(np.argmax(counts or [0]))


def _likeliest_separator(lines: list[str]) -> str:
    """The one that gives the first rows the same width. Commas can be decimal marks, so they lose a tie."""

    def fit(separator: str) -> tuple[float, bool, int]:
        widths = [len(cells) for _, cells in _split(lines, separator) if any(cells)]
        width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
        return (count / len(widths) if width > 1 else 0.0), separator in ";\t", width

    best = max(_SEPARATORS, key=fit)
    if fit(best)[0] == 0:
        agreement, _, width = fit(" ")
        # Two words to a line are as likely to be one column of names.
        return " " if agreement == 1 and width > 2 else ","
    return best


def _is_second_header(row: list[str], rest: list[list[str]]) -> bool:
    """It has no number in any column of numbers, and words that appear nowhere below it."""
    if len(rest) < 5 or len(row) != len(rest[0]):  # Fewer rows cannot show what is usual in a column.
        return False
    n_words = n_numeric = 0
    for cell, below in zip(row, zip(*rest, strict=True), strict=True):
        text = pa.array([cell, *filter(None, below)], pa.string())
        is_number = ~np.isnan(parse_amounts(text)) | ~np.isnan(parse_amounts(text, ","))
        if cell and (cell in below or is_number[0]):
            return False
        if len(text) > 1 and is_number[1:].mean() > 0.9:  # A column of numbers may have a few marks for missing.
            n_numeric += 1
            n_words += cell.lower() not in (*MISSING_WORDS, "?", "-", ".")
    # One word among many columns of numbers is more likely a slip in a row of data.
    return n_words > 0 and (n_words >= 2 or n_words >= n_numeric / 4)
