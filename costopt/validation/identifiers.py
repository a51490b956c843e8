"""What a column that numbers its rows or their owners looks like."""

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt.data.schema.column_types import ColumnType, NumberColumn, TextColumn

_FEWEST_ROWS = 30  # In fewer rows, values are distinct by chance.
_FEWEST_STEPS = 20  # With so many pairs one step apart, chance would have given about ten equal values too.
# An identifier has more values than any list of states or months, and few rows to each.
_FEWEST_VALUES = 60
_MOST_ROWS_EACH = 20
_FIRST_ROWS = 2_000  # These are checked first, which rules most columns out without reading the rest.


def is_counter(column: ColumnType, cells: pd.Series) -> bool:
    """Say whether the column is a running number, such as 1, 2, 3 or "A10", "A20", "A30".

    Its numbers must all be distinct, though so close together that chance would repeat about ten. In a file that is
    sorted by its label, a counter tells a great deal, and nothing of new rows.
    """
    if len(cells) < _FEWEST_ROWS or not isinstance(column, NumberColumn | TextColumn):
        return False
    for part in (cells.iloc[:_FIRST_ROWS], cells):
        numbers = _whole_numbers(column, part)
        if numbers is None or len(numbers) < len(part) or not pd.Index(numbers).is_unique:
            return False
    assert numbers is not None
    # Chance gives two equal values about half as often as it gives two that are one step apart.
    steps = np.diff(np.sort(numbers)).astype(np.int64)
    return bool(np.count_nonzero(steps == np.gcd.reduce(steps)) >= _FEWEST_STEPS)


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
    if len(distinct) <= _FEWEST_VALUES or len(numbers) > _MOST_ROWS_EACH * len(distinct):
        return False
    lowest, highest = np.quantile(distinct, [0.02, 0.98])
    if lowest >= 1e6 and highest < 10 * lowest:
        return True
    in_order = np.sort(numbers)
    # This is the Kolmogorov-Smirnov distance from an even spread. Fewer values are allowed more, for chance.
    unevenness = np.abs((in_order - in_order[0]) / np.ptp(in_order) - np.linspace(0, 1, len(in_order))).max()
    return bool(unevenness < 0.05 + 1.5 / np.sqrt(len(distinct)))


def _whole_numbers(column: ColumnType, cells: pd.Series) -> Floats | None:
    """The cells that are no gaps, as whole numbers that may stand between letters. None if any is not one."""
    if isinstance(column, NumberColumn):
        if column.unit or column.suffix:
            return None
        numbers = column.floats(cells)
        numbers = numbers[~np.isnan(numbers)]
    else:
        numbers = cells.dropna().astype(str).str.extract(r"^\D*([0-9]{1,15})\D*$")[0].astype(float).to_numpy()
    if not np.isfinite(numbers).all() or (numbers % 1).any() or np.abs(numbers).max(initial=0) >= 2**63:
        return None
    return numbers
