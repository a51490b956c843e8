"""When each watched row happened, even where its own date is broken, and the periods that cover the rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, Mask
from costopt._base.tables import CellError
from costopt.data.periods import covering_starts
from costopt.data.schema.column_types import DAY, DateColumn
from costopt.data.timeline import TimeColumn
from costopt.decisions.periods import spans_in_words

# A time is stray if it is so many median deviations from the median, which is ten times an even spread's whole range.
_STRAY = 40
_NEVER_STRAY = 2 * 365 * DAY  # A date that is this near to the median is never stray.


@dataclass(frozen=True, eq=False)
class Dating:
    """Each row's time, and each period's first moment. A row that `is_undated` has taken its neighbour's time."""

    column: TimeColumn | None
    times: Floats
    is_undated: Mask
    starts: Floats

    @classmethod
    def without_time(cls) -> "Dating":
        return cls(None, np.empty(0), np.empty(0, bool), np.zeros(1))

    @classmethod
    def of(cls, column: TimeColumn, parts: Iterable[pd.Series], every: Any) -> "Dating":
        """Read each row's time, and cover the times with periods of the length `every`.

        `parts` are the column's cells in chunks, in the order of the rows. A row whose time is missing, unreadable or
        stray takes that of the last dated row before it, or else of the first one after it.
        """
        times = np.concatenate([_times_of(column, cells) for cells in parts])
        if not np.isfinite(times).any():
            return cls(column, np.zeros(len(times)), np.ones(len(times), bool), np.zeros(1))
        is_undated = ~np.isfinite(times) | _are_stray(column, times)
        times = pd.Series(times).mask(is_undated).ffill().bfill().to_numpy()
        return cls(column, times, is_undated, covering_starts(column, times.min(), times.max(), len(times), every))

    @property
    def has_times(self) -> bool:
        return not self.is_undated.all()

    def times_of(self, first_row: int, n_rows: int) -> Floats:
        """The times of `n_rows` rows from `first_row` on. Without a time column they are all 0."""
        if self.column is None:
            return np.zeros(n_rows)
        return self.times[first_row : first_row + n_rows]

    def periods_of(self, times: Any) -> Ints:
        return np.searchsorted(self.starts, times, "right") - 1

    @property
    def period_names(self) -> pd.Index:
        if self.column is None or not self.has_times:
            return pd.Index(["all"], name="period")
        return self.column.shown(self.starts).rename("period")

    def in_words(self, firsts: Any, lasts: Any) -> list[str]:
        """Name each span from one of `firsts` to its match in `lasts`. Without times, each is called "all rows"."""
        if self.column is None or not self.has_times:
            return ["all rows"] * len(firsts)
        return spans_in_words(pd.DataFrame({"first": self.column.shown(firsts), "last": self.column.shown(lasts)}))


def _times_of(column: TimeColumn, cells: pd.Series) -> Floats:
    """The cells' times, with a gap for any that cannot be read."""
    cells = cells.reset_index(drop=True)
    try:
        return column.type.floats(cells)
    except CellError as error:
        return column.type.floats(cells.astype(object).mask(cells.index.isin(error.cells.index)))


def _are_stray(column: TimeColumn, times: Floats) -> Mask:
    """Which times lie far from all the others, as a date of 1970 does."""
    deviations = np.abs(times - np.nanmedian(times))
    reach = _STRAY * np.nanmedian(deviations)
    if isinstance(column.type, DateColumn):
        reach = max(reach, _NEVER_STRAY)
    if not reach:
        return np.zeros(len(times), bool)
    return deviations > reach
