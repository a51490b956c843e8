"""What a column that numbers its rows or their owners looks like."""

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt.data.schema.column_types import ColumnType, NumberColumn, TextColumn

# The 50 states, the 53 weeks and the 60 minutes are no more than this. A column with more values may name somebody.
MANY_VALUES = 60
_FEWEST_ROWS = 30  # In fewer rows, values are distinct by chance.
# Chance gives two equal values half as often as two that are one step apart, since a step may be up or down. So beside
# this many steps it would have given about ten equal pairs, and none at all only once in e¹⁰, or 22,000, columns.
_FEWEST_STEPS = 20
_MOST_ROWS_EACH = 20  # Values with more rows each are taken for codes, such as those of shops. It is a judgement.
_LONG_NUMBER = 1e6  # Amounts of seven digits are seldom all within a factor of ten of each other, but card numbers are.
# An even sample of n values strays from an even spread by over 1.5 / √n once in 45 times, since Kolmogorov's tail is
# 2 exp(−2 × 1.5²). A further twentieth is allowed for stretches of numbers that were never issued.
_UNEVEN_BY_CHANCE = 1.5
_UNEVEN_BY_GAPS = 0.05
_FIRST_ROWS = 2_000  # These are checked first, which rules most columns out without reading the rest.


def is_counter(column: ColumnType, cells: pd.Series) -> bool:
    """Say whether the column is a running number, such as 1, 2, 3 or "A10", "A20", "A30".

    Its numbers must all be distinct, though so close together that chance would repeat about ten. In a file that is
    sorted by its label, a counter tells a great deal, and nothing of new rows.
    """
    if len(cells) < _FEWEST_ROWS or not isinstance(column, NumberColumn | TextColumn):
        return False
    if _distinct_whole_numbers(column, cells.iloc[:_FIRST_ROWS]) is None:
        return False
    numbers = _distinct_whole_numbers(column, cells)
    if numbers is None:
        return False
    steps = np.diff(np.sort(numbers)).astype(np.int64)
    one_step = np.gcd.reduce(steps)
    return bool(np.count_nonzero(steps == one_step) >= _FEWEST_STEPS)


def is_like_an_identifier(column: ColumnType, cells: pd.Series) -> bool:
    """Say whether the column looks like the numbers of customers or accounts.

    It must have many whole numbers with few rows each. Those must either be a million or more and within a factor of
    ten of each other, or be evenly spread over their range. Amounts and counts are neither.
    """
    if not isinstance(column, NumberColumn) or _whole_numbers(column, cells.iloc[:_FIRST_ROWS]) is None:
        return False
    numbers = _whole_numbers(column, cells)
    if numbers is None:
        return False
    distinct = np.unique(numbers)
    if len(distinct) <= MANY_VALUES or len(numbers) > _MOST_ROWS_EACH * len(distinct):
        return False
    lowest, highest = np.quantile(distinct, [0.02, 0.98])  # A few stand-ins such as 0 or 999 must not count.
    if lowest >= _LONG_NUMBER and highest < 10 * lowest:
        return True
    return bool(_unevenness(numbers) < _UNEVEN_BY_GAPS + _UNEVEN_BY_CHANCE / np.sqrt(len(distinct)))


def _unevenness(numbers: Floats) -> float:
    """The Kolmogorov-Smirnov distance of these numbers from an even spread over their range."""
    in_order = np.sort(numbers)
    shares_of_range = (in_order - in_order[0]) / np.ptp(in_order)
    return float(np.abs(shares_of_range - np.linspace(0, 1, len(in_order))).max())


def _distinct_whole_numbers(column: ColumnType, cells: pd.Series) -> Floats | None:
    """The cells as whole numbers, or None if any is a gap, a repeat or no whole number."""
    numbers = _whole_numbers(column, cells)
    if numbers is None or len(numbers) < len(cells) or not pd.Index(numbers).is_unique:
        return None
    return numbers


def _whole_numbers(column: ColumnType, cells: pd.Series) -> Floats | None:
    """Read each cell but the gaps as a whole number, so that "A10" gives 10. Give None if any is no such number."""
    if isinstance(column, NumberColumn):
        if column.unit or column.suffix:
            return None
        numbers = column.floats(cells)
        numbers = numbers[~np.isnan(numbers)]
    else:
        digits = cells.dropna().astype(str).str.extract(r"^\D*([0-9]{1,15})\D*$")[0]  # A float holds 15 digits.
        numbers = digits.astype(float).to_numpy()
    if not np.isfinite(numbers).all() or (numbers % 1).any() or np.abs(numbers).max(initial=0) >= 2**63:
        return None
    return numbers
