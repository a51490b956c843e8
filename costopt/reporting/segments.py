"""Dividing rows into segments by their values in some columns."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.tables import Table, column_names, row_values
from costopt._base.wording import significant

MISSING = "(missing)"
FEWEST_ROWS = 50  # In a smaller segment a share is unsure by 14 points or more.
_MOST_SEGMENTS = 1000  # More means that an identifier was given by mistake.
_MOST_CROSSED = 9  # Ten columns of two values each would pass the limit on segments.
_MOST_FRACTIONS = 20  # A column with more distinct values is a measurement, and is cut into ranges.
_MOST_WHOLE_NUMBERS = 50  # Whole numbers may be codes, such as days or shops, so more of them are left as they are.
_MOST_SMALL = 12  # More whole numbers are cut too, if most of their segments would be too small to compare.
_N_PARTS = 5  # Fifths show a trend, and 250 rows are enough for each to be compared.
_DIGITS_TO_TRY = range(3, 17)  # From as few as read well, to about as many as a float has.


@dataclass(frozen=True, eq=False)
class Fifths:
    """The cut of a measurement, such as an income, into about five ranges with equally many rows.

    `edges` runs from the least value to the greatest, and each range includes its upper edge. The values in `apart`
    are segments of their own: an infinity, or a value that over a fifth of the rows share. `is_whole` says that all
    the values are whole numbers.
    """

    apart: Floats
    edges: Floats
    is_whole: bool

    @classmethod
    def of(cls, counts: pd.Series) -> "Fifths | None":
        """The cut for a column, or None if it has so few values that each can be a segment.

        `counts` has the number of rows with each value, and its index is the values in rising order.
        """
        values = counts.index.to_numpy(float)
        sizes = counts.to_numpy(int)
        is_finite = np.isfinite(values)
        is_whole = not (values[is_finite] % 1).any()
        if not _is_measurement(is_finite.sum(), sizes, is_whole):
            return None
        is_common = sizes * _N_PARTS > sizes.sum()
        is_cut = is_finite & ~is_common
        n_ranges = max(_N_PARTS - int(is_common.sum()), 2)
        quantiles = _quantiles(values[is_cut], sizes[is_cut], n_ranges, is_whole)
        edges = np.append(quantiles[0], np.unique(quantiles[1:]))
        return cls(values[~is_cut], edges, is_whole)

    @property
    def names(self) -> list[str]:
        """Each range in words, such as "18 to 25" or "over 1.5, up to 2.25"."""
        inner_edges = self.edges[1:-1]
        if self.is_whole:
            firsts = [self.edges[0], *(inner_edges + 1)]
            return [_whole_range(first, last) for first, last in zip(firsts, self.edges[1:], strict=True)]
        texts = _told_apart(inner_edges)
        if not texts:
            return ["all others"]
        inner_names = [f"over {low}, up to {high}" for low, high in pairwise(texts)]
        return [f"up to {texts[0]}", *inner_names, f"over {texts[-1]}"]

    def __call__(self, column: pd.Series) -> pd.Series:
        """Each value's segment, as a category whose levels rise with the values."""
        values = column.to_numpy(float, na_value=np.nan)
        codes = np.searchsorted(self.edges[1:-1], values)
        labels: list[Any] = self.names
        for value in self.apart.tolist():
            codes[values == value] = len(labels)
            labels.append(int(value) if value.is_integer() else value)
        codes[np.isnan(values)] = -1
        levels = pd.Index(labels)
        rising = np.argsort([*self.edges[1:], *self.apart])
        segments = pd.Categorical.from_codes(codes, levels).reorder_categories(levels[rising])
        return pd.Series(segments, column.index, name=column.name)


def _is_measurement(n_values: int, sizes: Ints, is_whole: bool) -> bool:
    """Whether a column has too many distinct numbers for each to be a segment. `sizes` are their numbers of rows."""
    if not is_whole:
        return n_values > _MOST_FRACTIONS
    if n_values > _MOST_WHOLE_NUMBERS:
        return True
    return bool(n_values > _MOST_SMALL and np.median(sizes) < FEWEST_ROWS)


def _quantiles(values: Floats, sizes: Ints, n_ranges: int, is_whole: bool) -> Floats:
    """The `n_ranges` + 1 ends of ranges with equally many rows, where the sorted `values` have `sizes` rows each.

    An end that falls between two values is interpolated. For whole numbers it is the lower of the two.
    """
    rows_so_far = np.cumsum(sizes)
    ranks = np.arange(n_ranges + 1) * (rows_so_far[-1] - 1) / n_ranges
    below = values[np.searchsorted(rows_so_far, np.floor(ranks), "right")]
    if is_whole:
        return below
    above = values[np.searchsorted(rows_so_far, np.ceil(ranks), "right")]
    return below + (above - below) * (ranks % 1)


def _whole_range(first: float, last: float) -> str:
    if first == last:
        return f"{first:.0f}"
    return f"{first:.0f} to {last:.0f}"


def _told_apart(numbers: Floats) -> list[str]:
    """The numbers as text, with as few digits as make them all differ."""
    for digits in _DIGITS_TO_TRY:
        texts = [significant(number, digits) for number in numbers]
        if len(set(texts)) == len(texts):
            break
    return texts


def number_counts(column: pd.Series, counts: Ints | None = None) -> pd.Series:
    """How many rows have each value, in rising order of value. It is empty if the column does not hold numbers.

    If the column is a summary of a larger table, `counts` says how many rows each of its cells stands for.
    """
    numbers = column.infer_objects()
    if numbers.dtype.kind not in "iuf":
        return pd.Series([], index=pd.Index([], dtype=float), dtype=int)
    if counts is None:
        counts = np.ones(len(numbers), int)
    return pd.Series(counts).groupby(numbers.to_numpy(float, na_value=np.nan)).sum()


def segment_columns(table: Table, by: Any) -> pd.DataFrame:
    """The columns that a user's `by` stands for, with a value for each row of the table.

    `by` is a column of the table by name, a list of those, each row's value, or a DataFrame of such values.
    """
    if isinstance(by, pd.DataFrame):
        sources = [column for _, column in by.items()]
    elif _is_list_of_names(table, by):
        sources = by
    else:
        sources = [by]
    if not 0 < len(sources) <= _MOST_CROSSED:
        raise ValueError(
            f"by takes 1 to {_MOST_CROSSED} columns, or one value for each of the {table.shape[0]:,} rows."
        )
    columns = []
    for source in sources:
        column = pd.Series(row_values(table, source, "by")).reset_index(drop=True)
        if column.name is None:
            column = column.rename("segment")
        columns.append(column)
    return pd.concat(columns, axis=1)


def _is_list_of_names(table: Table, by: Any) -> bool:
    """Whether `by` is a list of columns' names, and not a list with a text for each row."""
    if not isinstance(by, list) or not all(isinstance(entry, str) for entry in by):
        return False
    return len(by) != table.shape[0] or set(by) <= set(column_names(table))


def segments_of(columns: list[pd.Series], counts: Ints | None) -> tuple[Ints, pd.Index]:
    """Each row's position among the segments, and the segments' labels.

    With several columns, each combination of values that occurs is a segment. `counts` is as for `number_counts`.
    """
    by_column = [_levels(column, counts) for column in columns]
    combinations, _ = by_column[0]
    for codes, labels in by_column[1:]:
        combinations, _ = pd.factorize(combinations * len(labels) + codes, sort=True)
    _, first_rows, row_segments = np.unique(combinations, return_index=True, return_inverse=True)
    require_few_segments(len(first_rows))
    indexes = []
    for column, (codes, labels) in zip(columns, by_column, strict=True):
        segment_labels = [labels[code] for code in codes[first_rows]]
        indexes.append(pd.Index(segment_labels, name=column.name, tupleize_cols=False))
    if len(indexes) == 1:
        return row_segments, indexes[0]
    return row_segments, pd.MultiIndex.from_arrays(indexes)


def _levels(column: pd.Series, counts: Ints | None) -> tuple[Ints, list[Any]]:
    """Each row's position among one column's segments, and their labels. The last is for empty and blank cells."""
    fifths = Fifths.of(number_counts(column, counts))
    if fifths is not None:
        column = fifths(column)
    try:
        codes, labels = pd.factorize(column, sort=True)
    except TypeError:  # The values have no order among them.
        codes, labels = pd.factorize(column)
    blank_codes = [code for code, label in enumerate(labels) if _is_blank(label)]
    is_missing = np.isin(codes, [-1, *blank_codes])
    return np.where(is_missing, len(labels), codes), [*labels, MISSING]


def _is_blank(label: Any) -> bool:
    return isinstance(label, str) and label.strip() in ("", MISSING)


def require_few_segments(n_segments: int) -> None:
    if n_segments > _MOST_SEGMENTS:
        raise ValueError(f"by has {n_segments:,} different values. Put them into {_MOST_SEGMENTS:,} segments or fewer.")


def segment_name(label: Any) -> str:
    """A segment's label as text. That of crossed columns has commas between its parts."""
    if isinstance(label, tuple):
        return ", ".join(map(str, label))
    return str(label)
