"""The dates in a table that may say when each row happened, though the study was not told so."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.tables import column_of
from costopt._base.wording import Advice
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import DAY, DateColumn, NumberColumn
from costopt.data.schema.schema import Schema
from costopt.data.timeline import TimeColumn, Timeline
from costopt.validation.scheme import Validation
from costopt.validation.splits import Split, forward_splits

# Risk moves along a day of birth as it does with age. The middle 80% of adults' births span more years than this.
_MOST_YEARS = 20
_LEAST_SHARE_DATED = 0.5  # A date that most rows lack cannot be the table's time.
_CELLS_TRIED = 100  # So many cells are read first, which spares an ignored column of ids or of text the full reading.
_MOST_EARLY = 0.25  # Rows that are sorted by the day, or that arrive a little late, stay well below this share.
_UNIX_SECONDS = (1e9, 2.2e9)  # From 2001 to 2039.
_N_PERIODS = 5  # That is as many as a study has by default.


class Date(NamedTuple):
    """A column or a level of the index that may say when each row happened."""

    timeline: Timeline
    is_index: bool

    @property
    def name(self) -> str:
        return self.timeline.column.name

    @property
    def as_time(self) -> Advice:
        """How to make it the study's time."""
        option = Advice(f"time={self.name!r}", f"--time {self.name!r}")
        if self.is_index:
            return "X.reset_index() and " + option
        return option

    def periods(self) -> list[Split]:
        """Splits that train on the past of each period along this date. Rows that have no date are left out."""
        times = self.timeline.times
        n_dated = np.isfinite(times).sum()
        rows_in_order = np.argsort(times, kind="stable")[:n_dated]  # Missing times sort last.
        splits = forward_splits(self.timeline.rows(rows_in_order), _N_PERIODS)
        return [Split(rows_in_order[train], rows_in_order[held]) for train, held in splits]


def dates_in(data: Dataset, schema: Schema) -> Iterator[Date]:
    """The dates among the columns, ignored ones too, and among the levels of the index."""
    if not isinstance(data.table, pd.DataFrame):
        return
    columns = [(name, column_of(data.table, name), False) for name in schema.inputs.columns]
    index = data.table.index
    for level, level_name in enumerate(index.names):
        name = str(level_name) if level_name else "index"
        columns.append((name, pd.Series(index.get_level_values(level)), True))
    for name, cells, is_index in columns:
        feature_type = None if is_index else schema.by_name.get(name)
        with suppress(ValueError, TypeError):  # An ignored column may hold anything.
            if _are_unix_times(cells):
                numbers = NumberColumn(name)
                yield Date(Timeline(TimeColumn(numbers), numbers.floats(cells), 0.0), is_index)
                continue
            column = feature_type if isinstance(feature_type, DateColumn) else _as_dates(name, cells, data)
            if column is None:
                continue
            times = column.floats(cells)
            if _may_be_the_time(times):
                yield Date(Timeline(TimeColumn(column), times, 0.0), is_index)


def _are_unix_times(cells: pd.Series) -> bool:
    """Whether these are numbers that all fit as seconds or milliseconds since 1970, in this century's first decades."""
    if cells.dtype.kind not in "iuf" or cells.notna().mean() < _LEAST_SHARE_DATED:
        return False
    earliest, latest = _UNIX_SECONDS
    return any(earliest * unit <= cells.min() and cells.max() <= latest * unit for unit in (1, 1_000))


def _as_dates(name: str, cells: pd.Series, data: Dataset) -> DateColumn | None:
    """The cells' type if they read as dates. Numbers such as 20240131 do, though as a feature they stay numbers."""
    if cells.dtype.kind in "iuf" and not cells.min() > 1:
        return None
    step = len(cells) // _CELLS_TRIED + 1
    some_cells = cells.dropna().iloc[::step].astype(object).infer_objects()
    if not isinstance(TimeColumn.of(some_cells.to_frame(name), name, data.stated).type, DateColumn):
        return None
    column = TimeColumn.of(cells.to_frame(name), name, data.stated).type
    return column if isinstance(column, DateColumn) else None


def _may_be_the_time(times: Floats) -> bool:
    """Whether most rows have this date, and it spans too few years to be a day of birth."""
    is_mostly_there = np.isfinite(times).mean() >= _LEAST_SHARE_DATED
    if not is_mostly_there:
        return False
    middle_span = np.ptp(np.nanquantile(times, (0.1, 0.9)))
    return bool(middle_span < _MOST_YEARS * 365 * DAY)


def unsorted_rows(validation: Validation, schema: Schema) -> list[str]:
    """A caution for folds that take the rows to be in time order, if the table has dates and none bears that out."""
    counts = [(_n_early(validation, date.timeline.times), date.name) for date in dates_in(validation.data, schema)]
    if not counts:
        return []
    n_early, name = min(counts)
    if n_early <= _MOST_EARLY * len(validation.held):
        return []
    return [
        f"TimeSeriesSplit takes the rows to be in time order, but they are not sorted by {name!r}: {n_early:,} of the "
        f"{len(validation.held):,} held-out rows were judged by a model of later ones. If that column says when each "
        f"row happened, pass time={name!r} and a number for cv."
    ]


def _n_early(validation: Validation, times: Floats) -> int:
    """How many held-out rows lie before a tenth or more of their training rows."""
    n_early = 0
    for train, held in validation.splits:
        if np.isfinite(times[train]).any():
            start_of_last_tenth = np.nanquantile(times[train], 0.9)
            n_early += int(np.count_nonzero(times[held] < start_of_last_tenth))
    return n_early
