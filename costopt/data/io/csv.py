"""Delimited text, read in blocks by Arrow. Every cell stays text, so that nothing is guessed away."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from costopt._base.arrays import Ints
from costopt._base.labels import listed
from costopt._base.numbers import MISSING_WORDS, matches, parse_amounts

_SEPARATORS = (",", ";", "\t", "|")
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_LINES, _BLOCK_BYTES, _MOST_LINES_NAMED = 200, 2**21, 5


@dataclass(frozen=True)
class Dialect:
    """What a file cannot tell."""

    sep: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    header_rows: int = 1
    no_header: bool = False
    na: Sequence[str] = ()
    sheet: str | None = None


class CsvFile:
    """`names` has a name for each column, or "" for none. `problems` is complete once `blocks` has been read."""

    def __init__(self, path: Path, shown: str, dialect: Dialect) -> None:
        self._path, self._shown, self._dialect = path, shown, dialect
        self._encoding, self._missing = dialect.encoding, ["", *dialect.na]
        lines = self._first_lines()
        self._separator = _NAMED_SEPARATORS.get(dialect.sep or "", dialect.sep) or _likeliest_separator(lines)
        if len(self._separator) != 1:
            raise ValueError(f"--sep takes one character, or 'tab' or 'space', not {self._separator!r}.")
        rows = [(line + dialect.skip_rows, cells) for line, cells in _split(lines, self._separator)]
        n_header = 0 if dialect.no_header else dialect.header_rows
        if len(rows) <= n_header:
            raise ValueError(f"{shown} has no rows of data.")
        data = rows[n_header:]
        self._skipped = rows[n_header - 1][0] if n_header else dialect.skip_rows
        self._width = Counter(len(cells) for _, cells in data).most_common(1)[0][0]
        self._block_bytes = max(_BLOCK_BYTES, 200 * max(map(len, lines)))
        self.names = [str(number + 1) for number in range(self._width)] if dialect.no_header else rows[0][1]
        # Arrow is much faster if it knows that no cell spans lines, and that all the text is valid.
        with path.open("rb") as stream:
            seen = {(b'"' in block, block.isascii()) for block in iter(lambda: stream.read(2**18), b"")}
        self._has_quotes, self._is_ascii = any(quote for quote, _ in seen), all(plain for _, plain in seen)
        self.problems: list[str] = []
        if not dialect.no_header:
            self._check_header(rows[0][0], data)

    def _first_lines(self) -> list[str]:
        skip = self._dialect.skip_rows
        try:
            with self._path.open(encoding=self._encoding) as stream:
                lines = [line.removeprefix("\ufeff") for line in islice(stream, skip, skip + _SAMPLE_LINES)]
        except LookupError:
            raise ValueError(f"There is no encoding called {self._encoding!r}.") from None
        except UnicodeError:
            raise self._wrong_encoding() from None
        if any("\0" in line for line in lines):
            raise self._wrong_encoding()
        return lines

    def _wrong_encoding(self) -> ValueError:
        return ValueError(
            f"{self._shown} is not {self._encoding.removesuffix('-sig')} text. Name its encoding: from Excel on "
            "Windows, that is usually --encoding cp1252 or --encoding utf-16."
        )

    def _check_header(self, line: int, data: list[tuple[int, list[str]]]) -> None:
        """A wrong header is raised alone, since every other complaint would follow from it."""
        width, names = self._width, self.names
        if sum(map(bool, names)) <= min(2, width / 3) or (names[0].lower() == "sep=" and not any(names[1:])):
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

    def blocks(self) -> Iterator[tuple[Ints, list[Any]]]:
        """Each row's line in the file, and an Arrow array for each of `names`, with nulls for empty cells."""
        found: dict[str, list[Any]] = {"width": [], "quote": [], "header": []}
        extra_lines = 0
        for numbers, columns in _read_ahead(self._rows(found["width"])):
            breaks = sum(
                _count(column, "\n") for column in columns if self._has_quotes and _has_byte(column, b"\n")
            ) + np.zeros_like(numbers)
            lines = numbers + extra_lines + np.cumsum(breaks) - breaks
            extra_lines += int(breaks.sum())
            columns = [self._trimmed(column) for column in columns]
            swallowing = self._swallows_rows(columns) if breaks.any() else np.zeros(len(lines), bool)
            repeats = self._repeats_names(columns)
            found["quote"] += lines[swallowing].tolist()
            found["header"] += lines[repeats].tolist()
            kept = ~(swallowing | repeats | np.logical_and.reduce([np.asarray(one.is_null()) for one in columns]))
            yield lines[kept], columns if kept.all() else [column.filter(pa.array(kept)) for column in columns]
        self.problems = self._in_words(found)

    def _rows(self, misfits: list[Any]) -> Iterator[tuple[Ints, list[Any]]]:
        """Arrow hands over each row that has more or fewer separators than most, and it is put back if it fits."""
        irregular: dict[int, str] = {}

        def set_aside(row: Any) -> str:
            irregular[row.number] = row.text
            return "skip"

        positions, next_number = [str(position) for position in range(self._width)], self._skipped + 1
        options = (
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=self._block_bytes,
                skip_rows=self._skipped,
                column_names=positions,
                encoding="utf8" if self._encoding == "utf-8-sig" else self._encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=self._has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(positions, pa.string()),
                null_values=self._missing,
                strings_can_be_null=True,
                check_utf8=not self._is_ascii,
            ),
        )
        try:
            with self._path.open("rb") as stream:
                for batch in pyarrow.csv.open_csv(stream, *options):
                    span = np.arange(next_number, next_number + batch.num_rows + len(irregular))
                    numbers = span[~np.isin(span, list(irregular))][: batch.num_rows]
                    next_number = int(numbers.max(initial=next_number - 1)) + 1
                    due = {number: irregular.pop(number) for number in list(irregular) if number < next_number}
                    yield self._merged(numbers, batch.columns, due, misfits)
        except (pa.ArrowInvalid, UnicodeError) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise self._wrong_encoding() from None
            raise ValueError(
                f"{self._shown} has a quotation mark that is never closed, at or after line {next_number} ({error})."
            ) from None
        yield self._merged(np.arange(0), [pa.array([], pa.string())] * self._width, irregular, misfits)

    def _merged(
        self, numbers: Ints, columns: list[Any], irregular: dict[int, str], misfits: list[Any]
    ) -> tuple[Ints, list[Any]]:
        needed = max((position + 1 for position, name in enumerate(self.names) if name), default=0)
        n_names, rows = len(self.names), {}
        overfull = np.logical_or.reduce(
            [np.zeros(len(numbers), bool), *(matches(one, r"\S") for one in columns[n_names:])]
        )
        wrong = overfull | (self._width < needed and np.logical_or.reduce([matches(one, r"\S") for one in columns]))
        misfits += [(number, self._width, False) for number in numbers[wrong].tolist()]
        for number, text in irregular.items():
            for _, cells in _split(io.StringIO(text), self._separator):
                if len(cells) < needed or any(cells[n_names:]):
                    misfits.append((number, len(cells), "\n" in text or text.count('"') % 2 == 1))
                else:
                    rows[number] = cells + [""] * n_names
        columns = (columns + [pa.nulls(len(numbers), pa.string())] * n_names)[:n_names]
        if not rows and not wrong.any():
            return numbers, columns
        merged = np.concatenate([numbers, list(rows)]).astype(int)
        order = np.argsort(merged)
        order = order[~np.isin(merged[order], numbers[wrong])]
        added = [
            pa.array([None if row[at] in self._missing else row[at] for row in rows.values()], pa.string())
            for at in range(n_names)
        ]
        return merged[order], [pa.concat_arrays(pair).take(order) for pair in zip(columns, added, strict=True)]

    def _trimmed(self, column: Any) -> Any:
        # As int8, the bytes of characters beyond ASCII are negative, so other kinds of space are caught too.
        if np.frombuffer(column.buffers()[2] or b"", np.int8).min(initial=127) > ord(" "):
            return column
        data, starts, ends = cell_bytes(column)
        if not len(starts) or min(data.take(starts).min(), data.take(ends - 1).min()) > ord(" "):
            return column
        if _has_byte(column, b'"'):  # Arrow sees no quotes after a space.
            column = pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1")
        column = pc.utf8_trim_whitespace(column)
        missing = pc.is_in(column, pa.array(self._missing))
        return pc.if_else(missing, pa.scalar(None, pa.string()), column) if missing.true_count else column

    def _swallows_rows(self, columns: list[Any]) -> Any:
        """A stray quotation mark takes whole rows into one cell, and what is left can still have the right width."""
        enough = max(len(columns) - 1, 2)
        return np.logical_or.reduce(
            [(_count(one, "\n") > 0) & (_count(one, self._separator) >= enough) for one in columns]
        )

    def _repeats_names(self, columns: list[Any]) -> Any:
        repeats = np.full(len(columns[0]), not self._dialect.no_header and len(columns) > 1)
        for name, column in zip(self.names, columns, strict=True):
            if name and repeats.any():
                repeats &= np.asarray(pc.equal(pc.utf8_ltrim(column, "\ufeff"), name).fill_null(False))
        return repeats

    def _in_words(self, found: dict[str, list[Any]]) -> list[str]:
        misfits = sorted(misfit for misfit in found["width"] if not misfit[2])
        problems = [
            f"Line {line} of {self._shown} has {n_values} values, for {sum(map(bool, self.names))} columns."
            for line, n_values, _ in misfits[:_MOST_LINES_NAMED]
        ]
        if misfits:
            more = len(misfits) - len(problems)
            problems[-1] += (f" So it goes on, in {more:,} more lines." if more else "") + (
                " Correct or remove such lines. A value that holds the separator needs quotes, and --sep names "
                "another separator."
            )
        if quotes := sorted(found["quote"] + [line for line, _, has_quote in found["width"] if has_quote]):
            problems.append(
                f"{self._shown} has a quotation mark that is out of place or never closed, on line {listed(quotes, 5)}."
            )
        if found["header"]:
            problems.append(f"Line {listed(found['header'], 5)} of {self._shown} repeats the column names. Remove it.")
        return problems


def cell_bytes(column: Any) -> tuple[Any, Ints, Ints]:
    """An Arrow array's text as bytes, and where each cell that is not empty starts and ends."""
    _, offsets, data = column.buffers()
    edges = (
        np.frombuffer(offsets, np.int32)[column.offset : column.offset + len(column) + 1]
        if len(column)
        else np.zeros(1, int)
    )
    filled = edges[1:] > edges[:-1]
    starts, ends = (side if filled.all() else side[filled] for side in (edges[:-1], edges[1:]))
    return np.frombuffer(data or b"", np.int8)[: edges[-1]], starts, ends


def _read_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Arrow parses the next block while this one is being checked."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def _has_byte(column: Any, byte: bytes) -> bool:
    data = column.buffers()[2]
    return data is not None and byte in data.to_pybytes()


def _count(column: Any, text: str) -> Ints:
    return np.asarray(pc.count_substring(column, text).fill_null(0))


def _split(lines: Any, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its last line."""
    stripped = (line.rstrip() if separator == " " else line for line in lines)
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"A quotation mark is out of place or never closed ({error}).") from None


def _likeliest_separator(lines: list[str]) -> str:
    """The one that gives the first rows the same width. Commas can be decimal marks, so they lose a tie."""

    def fit(separator: str) -> tuple[float, bool, int]:
        widths = [len(cells) for _, cells in _split(lines, separator)]
        width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
        return (count / len(widths) if width > 1 else 0.0), separator in ";\t", width

    best = max(_SEPARATORS, key=fit)
    if fit(best)[0] == 0:
        agreement, _, width = fit(" ")
        return " " if agreement == 1 and width > 2 else ","
    return best


def _is_second_header(row: list[str], rest: list[list[str]]) -> bool:
    """It has no number in any column of numbers, and words that appear nowhere below it."""
    if len(rest) < 5 or len(row) != len(rest[0]):
        return False
    n_words = n_numeric = 0
    for cell, below in zip(row, zip(*rest, strict=True), strict=True):
        text = pa.array([cell, *filter(None, below)], pa.string())
        is_number = ~np.isnan(parse_amounts(text)) | ~np.isnan(parse_amounts(text, ","))
        if cell and (cell in below or is_number[0]):
            return False
        if len(text) > 1 and is_number[1:].mean() > 0.9:
            n_numeric += 1
            n_words += cell.lower() not in (*MISSING_WORDS, "?", "-", ".")
    return n_words > 0 and (n_words >= 2 or n_words >= n_numeric / 4)
