"""Recognises the row of totals that often ends a table saved from a spreadsheet."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.numbers import NumberFormat, cells_as_text, matches
from costopt.data.io.files import TableFile

_CAPTION = r"(?i)^((grand )?totals?|sum|summe|gesamt|somme|suma|soma|totale|totaal|summa|合計|合计)\s*:?$"
# A sheet adds up the exact values but saves the rounded ones, so a total may be a little off.
_TOLERANCE = 1e-3
# Small counts equal the sum of those above them by chance, as in 1, 1, 2. Without a caption, a total must therefore be
# this many times the largest value above it.
_TIMES_THE_LARGEST = 5


class RowsAboveTotals:
    """A file's chunks, without a last row of totals. Once they have been read, `totals` is that row, or None.

    `formats` says how numbers are written, for the columns where that is known. Only text files and workbooks are
    examined, since a spreadsheet does not save Parquet.
    """

    def __init__(self, file: TableFile, formats: Mapping[str, NumberFormat]) -> None:
        self._file = file
        self._formats = formats
        self.totals: pd.DataFrame | None = None

    def chunks(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        """At least these columns, a bounded number of rows at a time."""
        if not self._file.is_text:
            yield from self._file.chunks(names)
            return

        # The caption may be in any column. Each chunk is held back until the next shows that it was not the last.
        last_chunk = None
        for chunk in self._file.chunks(self._file.names):
            if last_chunk is not None:
                yield last_chunk
            last_chunk = chunk
        if last_chunk is None:
            return

        if self._may_end_in_totals(last_chunk) and self._is_row_of_totals(last_chunk.tail(1)):
            self.totals = last_chunk.tail(1)
            last_chunk = last_chunk.iloc[:-1]
        if len(last_chunk):
            yield last_chunk

    def _may_end_in_totals(self, chunk: pd.DataFrame) -> bool:
        """Whether the last row has a caption, or a number far larger than those above it in this chunk.

        This quick test spares nearly every ordinary file a second reading.
        """
        if _captions_in(chunk.tail(1)):
            return True
        for name, last_value in self._numbers_in(chunk.tail(1)).items():
            values_above = self._numbers(chunk[name].iloc[:-1])
            is_too_near = _TIMES_THE_LARGEST * np.abs(values_above) > abs(last_value)
            if not is_too_near.any():
                return True
        return False

    def _is_row_of_totals(self, row: pd.DataFrame) -> bool:
        """Whether the file's last row holds the sums of the rows above it.

        With a caption such as "Total", one sum is enough, as the other columns may hold averages. Without a caption,
        most of its numbers must be sums, and one of those must be far larger than any value above it. A single sum
        could still be chance, so it counts only in a row that is otherwise empty.
        """
        last_values = self._numbers_in(row)
        captions = _captions_in(row)
        columns_above = {name: _ColumnAbove() for name in last_values}
        for chunk in self._file.chunks([*last_values, *captions]):
            rows_above = chunk[chunk.index < row.index[0]]
            for name, column in columns_above.items():
                column.add(self._numbers(rows_above[name]))
            # A word that other rows have too is a level, such as the "total" of a kind of loss.
            captions = [name for name in captions if not _has_caption(rows_above[name])]

        summed = [name for name, value in last_values.items() if columns_above[name].adds_up_to(value)]
        if captions:
            return len(summed) > 0
        if not any(columns_above[name].is_far_below(last_values[name]) for name in summed):
            return False
        if len(summed) == 1:
            is_filled = row.iloc[0].notna()
            return bool(is_filled.sum() == 1 and not is_filled.all())
        return len(summed) > len(last_values) / 2

    def _numbers_in(self, row: pd.DataFrame) -> dict[str, float]:
        """The numbers of one row, by column. A zero says nothing, since it is also the sum of an unused column."""
        values = {name: float(self._numbers(row[name])[0]) for name in row.columns}
        return {name: value for name, value in values.items() if np.isfinite(value) and value != 0}

    def _numbers(self, cells: pd.Series) -> Floats:
        """The cells as numbers, with NaN for those that are none."""
        text = cells_as_text(cells)
        number_format = self._formats.get(str(cells.name), self._file.source)
        return number_format.settled(text).parse(text)


@dataclass
class _ColumnAbove:
    """A running summary of the numbers in one column, above the last row."""

    total: float = 0.0
    largest: float = 0.0
    n_terms: int = 0

    def add(self, values: Floats) -> None:
        terms = values[np.isfinite(values) & (values != 0)]
        self.total += terms.sum()
        self.largest = np.abs(terms).max(initial=self.largest)
        self.n_terms += len(terms)

    def adds_up_to(self, value: float) -> bool:
        """Whether the value is their sum. One that repeats the only number above it is not."""
        return self.n_terms >= 2 and abs(value - self.total) <= _TOLERANCE * abs(value)

    def is_far_below(self, value: float) -> bool:
        return abs(value) >= _TIMES_THE_LARGEST * self.largest


def _captions_in(row: pd.DataFrame) -> list[str]:
    """The columns in which this row has a word such as "Total"."""
    is_caption = matches(cells_as_text(row.iloc[0]), _CAPTION)
    return list(row.columns[is_caption])


def _has_caption(cells: pd.Series) -> bool:
    return bool(matches(cells_as_text(cells), _CAPTION).any())
