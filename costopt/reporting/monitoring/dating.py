"""When new rows happened: which column says so, each row's time even where its cell is broken, and their periods."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, Mask
from costopt._base.tables import CellError, Table, column_of
from costopt.data.periods import EVERY, covering_starts
from costopt.data.schema.column_types import DAY, DateColumn
from costopt.data.timeline import TIME, TimeColumn
from costopt.decisions.periods import spans_in_words
from costopt.model.parts import ModelParts

# A time is stray if it is so many median deviations from the median. Evenly spread times span four such deviations,
# so this is ten times their whole range.
_STRAY = 40
_NEVER_STRAY = 2 * 365 * DAY  # However short a batch is, a date within two years of it may be a true one.


def time_of(model: ModelParts, names: Collection[str], time: Any, every: Any = None) -> Any:
    """The name of the column that dates new rows, or None if they are not dated.

    It is `time`, or by default the model's own if that is among the rows' `names`. `time=False` asks for none.
    """
    name_in_training = model.option("time")
    was_tuned_in_time = name_in_training is not None and name_in_training is not False  # 0 is an array's first column.
    if time is None and was_tuned_in_time and str(name_in_training) in names:
        return str(name_in_training)
    if time is not None and time is not False:
        return time
    # If the model's own time column is absent from the rows, `every` is let pass, so that the monitor still runs.
    is_time_absent = time is None and was_tuned_in_time
    if every is not None and not is_time_absent:
        raise ValueError(EVERY + " needs " + TIME + ", the column that says when each row happened.")
    return None


def time_column(model: ModelParts, table: Table, name: Any) -> TimeColumn:
    """The reader of a table's column of times. If the column is a feature, it is read as the model reads it."""
    feature = model.schema.by_name.get(str(name))
    cells = column_of(table, name)
    if cells is not None and isinstance(feature, DateColumn):
        return TimeColumn(feature)
    if cells is not None and cells.isna().all():
        return TimeColumn(DateColumn(str(name)))
    return TimeColumn.of(table, name, _stated_type(model, name))


def _stated_type(model: ModelParts, name: Any) -> Any:
    """What the `column_types` of the model's search say of this column: a dict of its one entry, or None.

    The command line, Dask and a backtest give a search a `Stated`, the checked form of that dict. It comes back whole.
    """
    column_types = model.option("column_types")
    if not column_types:
        return None
    if not isinstance(column_types, dict):
        return column_types
    for stated_name, column_type in column_types.items():
        if str(stated_name) == str(name):
            return {stated_name: column_type}
    return None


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
        """The position of the period that each time falls in."""
        return np.searchsorted(self.starts, times, "right") - 1

    @property
    def period_names(self) -> pd.Index:
        """Each period's first moment, as a date or a number. Without times there is one period, called "all"."""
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
